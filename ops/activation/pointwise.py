"""Activations that work on each element alone."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from oprun.core.call import Call
from oprun.core.errors import InputError
from oprun.core.kernel import kernel
from oprun.core.tensors import FLOATS, Array, Meta, accumulator, differ, dtypes, shape_text
from oprun.core.tolerance import SELECTED, Tolerance, elementwise, rounding_error

from ..error_function import erf
from ..validation import require_choice, require_dtype, require_rank
from . import samples
from .samples import pointwise

WITH_COMPLEX = FLOATS + dtypes("complex64 complex128")
"""Where a formula compares complex numbers, it goes by their real parts."""
_UNDERFLOW = 1024
"""So many of the smallest normal number may be lost: x times an exp(x) that has underflowed."""


def _curve(roundings: float, floor: Callable[..., Any] = lambda: 0.0) -> Callable[..., Any]:
    """Like `elementwise`, for a formula with exp in it."""

    def tolerance(call: Call) -> Tolerance:
        size = np.abs(call.unrounded()["out"])
        size = np.fmax(size, np.abs(call.invoke(floor, **call.widened())))
        if call.dtype.kind == "c":  # near a pole, the error grows as the square
            size = (1 + size) ** 2 * (1 + np.abs(call.x))
        lost = _UNDERFLOW * float(np.finfo(accumulator(call.dtype)).smallest_normal)
        return Tolerance(rounding_error(call.dtype, roundings, size) + lost)

    return tolerance


def _logistic(x: Array) -> Array:
    return np.asarray(np.where(x.real < 0, np.exp(x) / (1 + np.exp(x)), 1 / (1 + np.exp(-x))))


def _clipped(x: Array, low: float, high: float) -> Array:
    raised = np.where(x.real < low, low, x)
    return np.where(raised.real > high, high, raised)


@kernel(dtypes=FLOATS, tolerance=SELECTED, sample=pointwise())
def relu(x: Array) -> Array:
    return np.where(x < 0, 0, x)


@kernel(dtypes=FLOATS, tolerance=SELECTED, sample=pointwise(threshold=(6.0, 2.0, 0.1, 20.0, -1.0)))
def relu6(x: Array, threshold: float) -> Array:
    return _clipped(x, 0, threshold)


@kernel(
    dtypes=FLOATS,
    tolerance=SELECTED,
    sample=pointwise(t_min=(0.0, -1.0, 0.1, 3.0, -math.inf), t_max=(24.0, 1.0, -0.3, math.inf)),
)
def hardtanh(x: Array, t_min: float, t_max: float) -> Array:
    return _clipped(x, t_min, t_max)


@kernel(
    dtypes=FLOATS,
    tolerance=SELECTED,
    sample=pointwise(threshold=(1.0, 0.0, 0.1, -2.0, 6.0), value=(0.0, 0.0, 0.1, -3.0)),
    widens=True,
)
def thresholded_relu(x: Array, threshold: float, value: float) -> Array:
    return np.where(x <= threshold, value, x)


@kernel(
    dtypes=FLOATS,
    tolerance=elementwise(1),
    sample=pointwise(alpha=(0.02, 0.2, 0.0, 1.0, 1.5, -0.5, -2.0)),
)
def leaky_relu(x: Array, alpha: float) -> Array:
    return np.where(x < 0, alpha * x, x)


@kernel(dtypes=FLOATS, tolerance=_curve(6, lambda x: x), sample=pointwise())
def tanh_shrink(x: Array) -> Array:
    return np.asarray(x - np.tanh(x))


@kernel(dtypes=WITH_COMPLEX, tolerance=_curve(3), sample=pointwise())
def softsign(x: Array) -> Array:
    return np.asarray(x / (1 + np.abs(x)))


def _infer_prelu(x: Meta, alpha: Meta, data_format: str, mode: str) -> Meta:
    require_choice("mode", mode, ("all", "channel", "element"))
    require_dtype("alpha", alpha, x.dtype)
    least = {"all": 0, "element": 1, "channel": 2}[mode]
    if x.ndim < least:
        raise InputError(f"`x` must have rank {least} or more with `mode` {mode}, not {x.ndim}")
    given, needed = alpha.size, 1
    if mode == "channel":
        require_choice("data_format", data_format, ("NCHW", "NHWC"))
        needed = x.shape[1 if data_format == "NCHW" else -1]
    elif mode == "element":
        require_rank("alpha", alpha, x.ndim)
        given = 0 if alpha.shape[0] == 0 else math.prod(alpha.shape[1:])
        needed = math.prod(x.shape[1:])
    if differ(given, needed):
        raise InputError(
            f"`alpha` must hold {needed} slopes with `mode` {mode} and `x` "
            f"{shape_text(x.shape)}, but it is {shape_text(alpha.shape)}"
        )
    return x


@kernel(infer=_infer_prelu, dtypes=FLOATS, tolerance=elementwise(1), sample=samples.prelu)
def prelu(x: Array, alpha: Array, data_format: str, mode: str) -> Array:
    if mode == "element":
        slopes = alpha[0].reshape(x.shape[1:])
    elif mode == "channel":
        slopes = alpha.reshape(-1, *[1] * (x.ndim - 2 if data_format == "NCHW" else 0))
    else:
        slopes = alpha.reshape(())
    return np.where(x > 0, x, slopes * x)


@kernel(
    dtypes=FLOATS,
    tolerance=_curve(4, lambda x, alpha: alpha * (x <= 0)),
    sample=pointwise(alpha=(1.0, 0.3, 2.0, 0.0, -1.0)),
)
def elu(x: Array, alpha: float) -> Array:
    return np.where(x < 0, alpha * np.expm1(x), x)


@kernel(
    dtypes=FLOATS,
    tolerance=_curve(4, lambda x, scale, alpha: scale * alpha * (x <= 0)),
    sample=pointwise(scale=(1.050701, 1.5, 0.5, -2.0), alpha=(1.6732632, 0.75, 0.0, -1.0)),
)
def selu(x: Array, scale: float, alpha: float) -> Array:
    return scale * elu(x, alpha)


@kernel(
    dtypes=FLOATS,
    tolerance=_curve(4, lambda x: np.maximum(x, -10)),
    sample=pointwise(approximate=(False, True, True)),
)
def gelu(x: Array, approximate: bool) -> Array:
    if approximate:
        return np.asarray(
            x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x)))
        )
    return np.asarray(x / 2 * (1 + erf(x / math.sqrt(2))))


@kernel(dtypes=WITH_COMPLEX, tolerance=_curve(4), sample=pointwise())
def sigmoid(x: Array) -> Array:
    return _logistic(x)


@kernel(dtypes=WITH_COMPLEX, tolerance=_curve(6), sample=pointwise())
def tanh(x: Array) -> Array:
    return np.asarray(np.tanh(x))


@kernel(dtypes=WITH_COMPLEX, tolerance=_curve(5), sample=pointwise())
def silu(x: Array) -> Array:
    return np.asarray(x * _logistic(x))


def _swish_floor(x: Array, beta: float) -> Array:
    """exp magnifies the rounding of beta * x."""
    return np.asarray(swish(x, beta) * np.minimum(beta * x, 0) / 8 * (beta != 1))


@kernel(
    dtypes=FLOATS,
    tolerance=_curve(6, _swish_floor),
    sample=pointwise(beta=(1.0, 2.0, 1.702, 0.5, 0.0, -1.0)),
)
def swish(x: Array, beta: float) -> Array:
    return np.asarray(x * _logistic(beta * x))


@kernel(
    dtypes=WITH_COMPLEX,
    tolerance=_curve(4, lambda beta: 1 / (beta or 1)),
    sample=pointwise(beta=(1.0, 2.0, 0.3, -1.0, 0.0), threshold=(20.0, 3.0, 0.0, -1.0, 1e3)),
)
def softplus(x: Array, beta: float, threshold: float) -> Array:
    scaled = beta * x
    curve = np.log(1 + np.exp(scaled)) if x.dtype.kind == "c" else np.logaddexp(0, scaled)
    return np.where(scaled.real > threshold, x, curve / beta)


@kernel(
    dtypes=FLOATS,
    tolerance=_curve(6, lambda x: np.maximum(x, -40) / 3),
    sample=pointwise(threshold=(20.0, 1.0, 5.0, 10.0, 40.0, 0.0, -1.0)),
)
def mish(x: Array, threshold: float) -> Array:
    """Beyond a positive threshold, on either side, softplus gives way to its asymptote."""
    limit = threshold if threshold > 0 else math.inf
    soft = np.select([x > limit, x < -limit], [x, np.exp(x)], np.logaddexp(0, x))
    return np.asarray(x * np.tanh(soft))


@kernel(
    dtypes=FLOATS,
    tolerance=elementwise(2, lambda offset: offset),
    sample=pointwise(slope=(0.2, 1 / 6, 1.0, 0.0, -0.5), offset=(0.5, 0.4, 0.0, -1.0, 2.0)),
)
def hardsigmoid(x: Array, slope: float, offset: float) -> Array:
    return _clipped(slope * x + offset, 0, 1)


@kernel(
    dtypes=WITH_COMPLEX,
    tolerance=_curve(3),
    sample=pointwise(
        threshold=(6.0, 6.0, 4.0, 0.1), scale=(6.0, 6.0, 5.0, -0.5), offset=(3.0, 3.0, 2.0, 0.0)
    ),
)
def hardswish(x: Array, threshold: float, scale: float, offset: float) -> Array:
    return np.asarray(x * (_clipped(x + offset, 0, threshold) / scale))


def _infer_dropout(x: Meta, p: float, is_test: bool, mode: str) -> Meta:
    require_choice("mode", mode, ("downgrade_in_infer", "upscale_in_train"))
    if p < 0 or p > 1 or math.isnan(p):
        raise InputError(f"`p` must lie in [0, 1], not {p:g}")
    if not is_test and p not in (0, 1):
        raise InputError("in training, dropout is random and has no right answer; set `is_test`")
    return x


@kernel(
    infer=_infer_dropout,
    sizes=("p",),
    dtypes=FLOATS,
    tolerance=elementwise(1),
    sample=pointwise(
        p=(0.5, 0.1, 0.3, 0.0, 1.0),
        is_test=(True,),
        mode=("downgrade_in_infer", "upscale_in_train", "upscale_in_train"),
    ),
)
def dropout(x: Array, p: float, is_test: bool, mode: str) -> Array:
    """The share that is kept is a float32, as `p` is. In training, it is all or nothing."""
    if not is_test:
        return np.zeros_like(x) if p else x
    return x if mode == "upscale_in_train" else x * float(1 - np.float32(p))
