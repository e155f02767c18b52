"""segment_pool on the CPU."""

import functools
import math

import numpy as np

from oprun.jit import LANES
from oprun.jit.reductions import ADD, MAXIMUM, MINIMUM, identity, limits
from oprun.jit.widening import WIDE, WideningLaunch
from oprun.kernel import BadValuesError, implements
from oprun.tensors import Array, DType, Shape

from . import cpu_kernels as kernels
from .cpu_kernels import PANEL, STRIP, Layout, Pooling

OPERATIONS = {"SUM": ADD, "MEAN": ADD, "MAX": MAXIMUM, "MIN": MINIMUM}

PIECE_ELEMENTS = 32 * 1024
FEWEST_PIECE_ROWS = 128
"""So that the partial results of wide pieces stay small beside the input."""
ELEMENTS_AHEAD = 1024


def _plan(shape: Shape, pooltype: str, dtype: DType) -> tuple[int, Layout, Pooling]:
    """Starts with the number of pieces."""
    rows, width = shape[0], math.prod(shape[1:])
    piece = max(PIECE_ELEMENTS // max(width, 1), FEWEST_PIECE_ROWS)
    panels = max(-(-width // PANEL), 1)
    stacked = max(LANES // width, 1) if width else 1
    # Narrow rows prefetch the next strip. Wide ones are far enough from their end to look along it.
    ahead = max(STRIP * width, ELEMENTS_AHEAD) if width <= PANEL // 4 else 8 * LANES
    pooling = Pooling(OPERATIONS[pooltype], pooltype == "MEAN", *limits(dtype))
    return -(-rows // piece), Layout(rows, width, piece, panels, stacked, ahead), pooling


def _bytes_moved(layout: Layout, segments: int, dtype: DType) -> int:
    return (layout.rows + segments) * layout.width * dtype.itemsize + (layout.rows + segments) * 8


@functools.lru_cache(maxsize=64)
def _prepare(
    shape: Shape, segments: int, pooltype: str, dtype: DType
) -> tuple[int, Layout, WideningLaunch, WideningLaunch]:
    pieces, layout, pooling = _plan(shape, pooltype, dtype)
    neutral, nbytes = identity(pooling.operation, dtype), _bytes_moved(layout, segments, dtype)
    launch = functools.partial(WideningLaunch, kernels.segment_pool, pieces * layout.panels, nbytes)
    beforehand = launch(layout, pooling, neutral, True)
    return pieces, layout, beforehand, launch(layout, pooling, neutral, False)


@implements("segment_pool", checks_values=True)
def segment_pool(
    x: Array, segment_ids: Array, out: Array, summed_ids: Array | None, pooltype: str
) -> None:
    pieces, layout, beforehand, launch = _prepare(x.shape, len(out), pooltype, x.dtype)
    partials = np.empty((pieces, layout.width), WIDE[x.dtype])
    if pieces > 1 and beforehand((x, segment_ids), None, None, partials):
        raise BadValuesError
    if launch((x, segment_ids), out, summed_ids, partials):
        raise BadValuesError


@functools.lru_cache(maxsize=64)
def _prepare_grad(shape: Shape, segments: int, pooltype: str, dtype: DType) -> WideningLaunch:
    pieces, layout, pooling = _plan(shape, pooltype, dtype)
    tasks, nbytes = pieces * layout.panels, _bytes_moved(layout, segments, dtype)
    return WideningLaunch(kernels.segment_pool_grad, tasks, nbytes, layout, pooling)


@implements("segment_pool_grad")
def segment_pool_grad(
    x: Array, segment_ids: Array, out: Array, out_grad: Array, x_grad: Array, pooltype: str
) -> None:
    forward = (None, None) if OPERATIONS[pooltype] == ADD else (x, out)
    _prepare_grad(x.shape, len(out), pooltype, x.dtype)((out_grad, segment_ids, *forward), x_grad)
