"""segment_pool on the CPU."""

import functools
import math

import numpy as np

from oprun.core.kernel import Step, plans
from oprun.core.tensors import Array, DType, Meta, Shape, ceil_div
from oprun.jit import LANES
from oprun.jit.reductions import ADD, MAXIMUM, MINIMUM, identity, limits
from oprun.jit.widening import WIDE, widening_launch

from ..spec import segment_count
from . import kernels
from .kernels import PANEL, STRIP, Layout, Pooling

OPERATIONS = {"SUM": ADD, "MEAN": ADD, "MAX": MAXIMUM, "MIN": MINIMUM}

PIECE_ELEMENTS = 32 * 1024
FEWEST_PIECE_ROWS = 128
"""So that the partial results of wide pieces stay small beside the input."""
ELEMENTS_AHEAD = 1024


def _plan(shape: Shape, pooltype: str, dtype: DType) -> tuple[int, Layout, Pooling]:
    """Starts with the number of pieces."""
    rows, width = shape[0], math.prod(shape[1:])
    piece = max(PIECE_ELEMENTS // max(width, 1), FEWEST_PIECE_ROWS)
    panels = max(ceil_div(width, PANEL), 1)
    stacked = max(LANES // width, 1) if width else 1
    # Narrow rows prefetch the next strip. Wide ones are far enough from their end to look along it.
    ahead = max(STRIP * width, ELEMENTS_AHEAD) if width <= PANEL // 4 else 8 * LANES
    pooling = Pooling(OPERATIONS[pooltype], pooltype == "MEAN", *limits(dtype))
    return ceil_div(rows, piece), Layout(rows, width, piece, panels, stacked, ahead), pooling


def _bytes_moved(x: Meta, out: Meta) -> int:
    """Taking the ids for int64."""
    return x.nbytes + out.nbytes + (x.shape[0] + out.shape[0]) * 8


@plans("segment_pool", checks_values=True)
def segment_pool(
    x: Meta, segment_ids: Meta, out: Meta, summed_ids: Meta | None, pooltype: str
) -> Step:
    pieces, layout, pooling = _plan(x.shape, pooltype, x.dtype)
    tasks, neutral = pieces * layout.panels, identity(pooling.operation, x.dtype)
    launch = functools.partial(widening_launch, kernels.segment_pool, tasks, _bytes_moved(x, out))
    beforehand, then = (
        launch(layout, pooling, neutral, fills, inputs=2) for fills in (True, False)
    )
    room = Meta((pieces, layout.width), WIDE[x.dtype])

    def step(x: Array, ids: Array, out: Array, counts: Array | None) -> object:
        partials = np.empty(room.shape, room.dtype)
        is_bad = pieces > 1 and beforehand(x, ids, None, None, partials)
        return is_bad or then(x, ids, out, counts, partials)

    return step


@plans("segment_pool_grad", checks_values=True)
def segment_pool_grad(
    x: Meta, segment_ids: Meta, out: Meta, out_grad: Meta, x_grad: Meta, pooltype: str
) -> Step:
    pieces, layout, pooling = _plan(x.shape, pooltype, x.dtype)
    tasks, nbytes = pieces * layout.panels, _bytes_moved(x, out)
    launch = widening_launch(kernels.segment_pool_grad, tasks, nbytes, layout, pooling, inputs=4)
    selects = pooling.operation != ADD

    def step(x: Array, ids: Array, out: Array, out_grad: Array, x_grad: Array) -> object:
        if not len(out) == len(out_grad) == segment_count(ids):
            return True
        return launch(out_grad, ids, x if selects else None, out if selects else None, x_grad)

    return step
