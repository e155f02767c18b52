"""Softmax and its logarithm."""

import numpy as np

from oprun.core.call import Call
from oprun.core.kernel import kernel
from oprun.core.tensors import FLOATS, Array, Meta, accumulator
from oprun.core.tolerance import Tolerance, rounding_error

from ..validation import wrap_axis
from . import samples


def _infer(x: Meta, axis: int) -> Meta:
    wrap_axis(axis, max(x.ndim, 1))
    return x


def _shifted(x: Array, axis: int) -> Array:
    return np.asarray(x - x.max(axis, keepdims=True))


def _log_error(call: Call) -> Array:
    """The absolute error of log_softmax, which is the relative error of softmax."""
    x, axis = call.widened()["x"], call["axis"]
    terms = np.atleast_1d(x).shape[axis]
    return rounding_error(call.dtype, 1, 6 + np.sqrt(terms) + np.abs(log_softmax(x, axis)))


def _softmax_tolerance(call: Call) -> Tolerance:
    underflow = float(np.finfo(accumulator(call.dtype)).smallest_normal)
    return Tolerance(_log_error(call) * np.nan_to_num(call.unrounded()["out"]) + underflow)


@kernel(infer=_infer, dtypes=FLOATS, tolerance=_softmax_tolerance, sample=samples.softmax)
def softmax(x: Array, axis: int) -> Array:
    powers = np.exp(_shifted(x, axis))
    return np.asarray(powers / powers.sum(axis, keepdims=True))


@kernel(
    infer=_infer,
    dtypes=FLOATS,
    tolerance=lambda call: Tolerance(_log_error(call)),
    sample=samples.softmax,
)
def log_softmax(x: Array, axis: int) -> Array:
    shifted = _shifted(x, axis)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)))
