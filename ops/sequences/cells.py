"""What the recurrent ops share: activations, a tolerance and generated tensors."""

import math
from collections.abc import Callable

import numpy as np

from oprun.core.call import Call
from oprun.core.slots import flatten, gather
from oprun.core.tensors import FLOATS, Array, DType, Shape
from oprun.core.tolerance import Tolerance, rounding_error
from oprun.sampling import Draw
from oprun.sampling.values import MODERATE


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def relu(x: Array) -> Array:
    """In a cell, NaN gives 0."""
    return np.where(x > 0, x, 0.0)


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "sigmoid": lambda x: sigmoid(np.clip(x, -40, 13)),
    "tanh": np.tanh,
    "relu": relu,
    "identity": lambda x: x,
}
"""Those that `lstm` and `gru` may name. Their sigmoid stops 2e-6 short of 1."""

_NUDGE, _NUDGED_RUNS, _ROUNDINGS = 2.0**-30, 3, 8


def recurrent_tolerance(call: Call) -> dict[str, Tolerance]:
    """A few roundings of every input, as far as this call's steps are seen to amplify them.

    A bound from the weights' norms would grow with every step, and soon let anything pass. An
    activation errs by a rounding of 1, however small its result.
    """
    rng, true = np.random.default_rng(0), call.unrounded()
    floats = {name: x for name, x in flatten(call.widened()).items() if x.dtype in FLOATS}
    sizes = {name: np.fmax(np.abs(true[name]), 1) for name in call.outputs}
    for _ in range(_NUDGED_RUNS):
        nudged = {
            name: x + _NUDGE * np.nan_to_num(np.abs(x) + 1, posinf=0) * rng.normal(size=x.shape)
            for name, x in floats.items()
        }
        moved = call.unrounded(**gather(nudged))
        for name in sizes:
            gain = np.nan_to_num(np.abs(moved[name] - true[name]) / _NUDGE, posinf=0)
            sizes[name] = np.fmax(sizes[name], gain.max(axis=-1, keepdims=True, initial=0))
    return {name: Tolerance(rounding_error(call.dtype, _ROUNDINGS, x)) for name, x in sizes.items()}


def drawn_width(draw: Draw) -> int:
    """Kernels have other code for widths of 8 and more, and for multiples of 8."""
    most = min(math.isqrt(draw.budget // 2), 130)
    return draw.pick("wide", (8, 8, 9, 16)) if 8 <= most < 20 else draw.length(most)


def drawn_weights(draw: Draw, shape: Shape, dtype: DType, width: int) -> Array:
    """Small enough that the state neither explodes nor turns chaotic."""
    return np.asarray(draw.rng.normal(0, 0.5 / math.sqrt(width), shape)).astype(dtype)


def drawn_steps(draw: Draw, shape: Shape, dtype: DType, *, saturating: bool) -> Array:
    x = draw.values(shape, dtype, MODERATE)
    return (x * 10).astype(dtype) if saturating and draw.flag("saturate", 5) else x
