"""Every window of a pool as a row of one table, in the order in which Paddle visits its cells."""

import math
from typing import NamedTuple

import numpy as np

from oprun.core.call import Call
from oprun.core.errors import InputError, UnsupportedError
from oprun.core.limits import require_memory
from oprun.core.tensors import Array, Meta, Shape
from oprun.releases.imitation import Faults

from . import windows
from .windows import Axis

MOST_CELLS = 1 << 26
"""In all the windows of one plane."""


class Table(NamedTuple):
    shape: Shape
    """Of one plane of the output."""
    cells: Array
    """Offsets into a plane of the input, as (window, cell). Short windows are filled with 0."""
    real: Array
    """Which of those are not filling."""
    divisors: Array


def window_table(call: Call, faults: Faults) -> Table:
    if not windows.has_windows(call):
        raise InputError("the attributes describe no windows for this input")
    axes = windows.axes(call)
    shape = tuple(axis.windows for axis in axes)
    if min(shape) < (0 if "P10" in faults or call["adaptive"] else 1):
        raise InputError("a window does not fit the input")
    require_memory({"out": Meta((*call.x.shape[:2], *shape), call.x.dtype)})
    spans = [_spans(call, axis, faults) for axis in axes]
    widths = [int((ends - starts).max(initial=1)) for starts, ends, _ in spans]
    if math.prod([*shape, *widths]) > MOST_CELLS:
        raise UnsupportedError(f"the windows hold more than the {MOST_CELLS:,} cells of the model")

    cells, real, divisors = np.zeros((1, 1), np.int64), np.ones((1, 1), bool), np.ones(1, np.int64)
    for axis, (starts, ends, counts), width in zip(axes, spans, widths, strict=True):
        along = starts[:, None] + np.arange(width)
        cells = _crossed(np.add, cells * axis.length, along)
        real = _crossed(np.logical_and, real, along < ends[:, None])
        divisors = np.outer(divisors, counts).ravel()
    return Table(shape, np.where(real, cells, 0), real, divisors)


def _crossed(combine: np.ufunc, outer: Array, inner: Array) -> Array:
    product: Array = combine(outer[:, None, :, None], inner[None, :, None, :])
    return product.reshape(len(outer) * len(inner), outer.shape[1] * inner.shape[1])


def _spans(call: Call, axis: Axis, faults: Faults) -> tuple[Array, Array, Array]:
    """Where each window's input cells start and end, and its factor of the divisor."""
    if call["adaptive"] and "P3" not in faults and "P9" not in faults:
        starts, ends = axis.adaptive_edges(in_float32="P13" in faults)
        return starts, np.minimum(ends, axis.length), ends - starts
    starts, ends = axis.sliding_edges()
    first, last = np.maximum(starts, 0), np.minimum(ends, axis.length)
    if call.get("exclusive", True):
        return first, last, last - first if "P7a" in faults else np.maximum(last - first, 0)
    return first, last, _counts_with_padding(axis, faults)


def _counts_with_padding(axis: Axis, faults: Faults) -> Array:
    starts, ends = axis.sliding_edges()
    near_for_far = ("P2a" if axis.after > axis.before else "P2b") in faults
    counts = np.minimum(ends, axis.length + (axis.before if near_for_far else axis.after)) - starts
    if "P1" in faults or "P15" in faults:
        counts[ends > axis.length + max(axis.before, axis.after)] = axis.size
    beyond = starts >= axis.length + axis.after
    if "P7b" not in faults:
        counts[beyond] = 0
    elif faults.release == "1.8.5":
        counts[beyond] = axis.size
    return np.asarray(counts)
