"""Slopes of an op by central differences, and how far a gradient may lie from them."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

import ml_dtypes
import numpy as np

from oprun.core.call import Call
from oprun.core.errors import UnsupportedError
from oprun.core.slots import flatten, gather, slot_of
from oprun.core.tensors import HALVES, Array, DType, accumulator, widen

FLOAT64 = np.dtype(np.float64)
STEP = 1e-6
RELATIVE_ERROR = 1e-6
"""Allowed on each slope. Differences at `STEP` are good to about 1e-9."""
ROUNDINGS = 32
"""Of each output that moves, which the division by `STEP` magnifies."""
KINK = 1e-4
"""Where the slopes on the two sides differ by this share, there is no derivative to check."""
GRADIENT_ROUNDINGS = 32
HALF_ROUNDINGS = 2
"""Of the terms of a gradient, if no spec bounds its error."""

Function: TypeAlias = Callable[[Mapping[str, Array]], Array]
"""From the inputs that have moved to the op's first output, flat and in float64."""


class Slopes(NamedTuple):
    """Of the outputs weighted by the upstream gradient, along one direction."""

    central: float
    bend: float
    """How far the slopes on the two sides differ."""
    noise: float
    terms: float
    """The size of what a kernel adds up to get this slope, some of which may cancel."""

    @property
    def is_kink(self) -> bool:
        return not self.bend <= KINK * abs(self.central) + 4 * self.noise


def first_output(call: Call) -> list[str]:
    """The legacy names of its tensors: several, if it is a list."""
    slot = call.signature.outputs[0]
    return [name for name in call.signature.to_legacy(call.outputs) if slot_of(name) == slot]


def joined(tensors: Mapping[str, Array], names: list[str]) -> Array:
    return np.concatenate([np.ravel(tensors[name]) for name in names])


def of_reference(call: Call) -> Function:
    """In float64, whatever the call's dtype."""
    signature, names = call.signature, first_output(call)
    exact = call.replace(inputs={name: widen(x) for name, x in call.inputs.items()})
    call = call if exact.refusal else exact
    wide = flatten(call.widened())

    def function(moved: Mapping[str, Array]) -> Array:
        if not call.has_work:
            return np.zeros(0)
        found = call.unrounded(**gather(wide | signature.to_kernel(moved)))
        outputs = signature.to_legacy({name: found[name] for name in call.outputs})
        if (values := joined(outputs, names)).dtype != FLOAT64:
            raise UnsupportedError("the call rounds its output too coarsely for a difference")
        return values

    return function


class Differences:
    """Of `function` at the call's inputs, over the outputs that are `defined`."""

    def __init__(self, call: Call, function: Function, upstream: Array, defined: Array) -> None:
        self._call, self._function, self._defined = call, function, defined
        self._weights, self._here = widen(upstream)[defined], function({})[defined]

    def along(self, varied: str, direction: Array) -> Slopes:
        x, here, weights = widen(self._call.inputs[varied]), self._here, self._weights
        ahead, behind = (
            self._function({varied: np.asarray(x + step * direction)})[self._defined]
            for step in (STEP, -STEP)
        )
        with np.errstate(all="ignore"):
            rise, fall = weights @ (ahead - here) / STEP, weights @ (here - behind) / STEP
            moves = ahead != behind
            moved = np.abs(weights * here)[moves]
            noise = ROUNDINGS * np.finfo(FLOAT64).eps * moved.sum() / STEP
            terms = np.abs(weights) @ np.abs(ahead - behind) / (2 * STEP)
            # Where the true slope is 0, a kernel may still subtract two terms of about this size.
            terms += max(moved.max(initial=0), np.abs(weights).max(initial=0))
        return Slopes((rise + fall) / 2, abs(rise - fall), noise, terms)


def rounding_allowed(dtype: DType, terms: Array) -> Array:
    """For a gradient that is computed in `dtype`, at each of its slopes."""
    share = GRADIENT_ROUNDINGS * float(np.finfo(accumulator(dtype)).eps)
    if dtype in HALVES:
        share += HALF_ROUNDINGS * float(ml_dtypes.finfo(dtype).eps)
    return np.asarray(share * (terms + terms.max(initial=0)))
