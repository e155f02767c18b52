"""segment_pool on the CPU."""

import math

import numpy as np

from oprun.core.kernel import Step, plans
from oprun.core.tensors import FLOAT32, Array, DType, Meta, Shape, accumulator, ceil_div
from oprun.jit import LANES, Const, Launch, machine
from oprun.jit.reductions import ADD, MAXIMUM, MINIMUM, identity, limits
from oprun.jit.widening import LARGE_BYTES, WIDE, seen_as, widening_launch

from ..spec import segment_count
from .backward import hand_back
from .borders import MOST_PIECE_ROWS, PANEL, Layout
from .forward import FRAGMENTS, STRIP, Pooling, join_fragments, pool_pieces

OPERATIONS = {"SUM": ADD, "MEAN": ADD, "MAX": MAXIMUM, "MIN": MINIMUM}

PIECE_ELEMENTS = 32 * 1024
FEWEST_PIECE_ROWS = 256
"""So that the fragments of wide pieces stay few and small beside the input."""
ELEMENTS_AHEAD = 1024


def _layout(shape: Shape) -> tuple[int, Layout]:
    """Starts with the number of pieces."""
    rows, width = shape[0], math.prod(shape[1:])
    most = min(max(PIECE_ELEMENTS // max(width, 1), FEWEST_PIECE_ROWS), MOST_PIECE_ROWS)
    piece = ceil_div(rows, ceil_div(rows, most)) if rows else 1
    # Narrow rows prefetch the next strip. Wide ones are far enough from their end to look along it.
    ahead = max(STRIP * width, ELEMENTS_AHEAD) if width <= PANEL else 8 * LANES
    return ceil_div(rows, piece), Layout(rows, width, piece, max(ceil_div(width, PANEL), 1), ahead)


def _bytes_moved(x: Meta, out: Meta) -> int:
    """Taking the ids for int64."""
    return x.nbytes + out.nbytes + (x.shape[0] + out.shape[0]) * 8


def _lanes(size: int, dtype: DType, nbytes: int) -> Const:
    """For `size` elements, in up to four registers. Only a large call is worth its own kernel."""
    register = machine.register_bytes() // accumulator(dtype).itemsize
    fitting = min(max(1 << (size - 1).bit_length(), register), 4 * register)
    return Const(LANES if nbytes < LARGE_BYTES else fitting)


@plans("segment_pool", checks_values=True)
def segment_pool(
    x: Meta, segment_ids: Meta, out: Meta, summed_ids: Meta | None, pooltype: str
) -> Step:
    (pieces, layout), nbytes = _layout(x.shape), _bytes_moved(x, out)
    tasks, operation = pieces * layout.panels, OPERATIONS[pooltype]
    neutral, is_large = identity(operation, x.dtype), nbytes >= LARGE_BYTES
    pooling = Pooling(pooltype == "MEAN", *limits(x.dtype), doubts=False)
    most = _lanes(STRIP * layout.width, x.dtype, nbytes)
    narrow = layout.width if is_large and 2 * layout.width <= most else 0
    lanes = most if narrow else _lanes(layout.width, x.dtype, nbytes)
    folded = Const(1 << (narrow - 1).bit_length()) if narrow else lanes
    how = (Const(operation) if is_large else operation, lanes, Const(narrow), folded)

    def pool_in(dtype: DType, pooling: Pooling) -> Step:
        arguments = (layout, pooling, dtype.type(neutral), *how)
        return widening_launch(pool_pieces, tasks, nbytes, *arguments, inputs=2)

    own = accumulator(seen_as(x.dtype, nbytes))
    doubts = own == FLOAT32 and operation == ADD
    quickly, safely = pool_in(own, pooling._replace(doubts=doubts)), pool_in(WIDE[own], pooling)
    room = Meta((pieces, FRAGMENTS, layout.width), WIDE[x.dtype])
    join = Launch(join_fragments, tasks, 4 * room.nbytes, layout, pooling, neutral, operation)

    def step(x: Array, ids: Array, out: Array, counts: Array | None) -> bool:
        tensors = (x, ids, out, counts, fragments := np.empty(room.shape, room.dtype))
        if quickly(*tensors) and (not doubts or safely(*tensors)):
            return True
        return pieces > 1 and join(ids, fragments, out, out if counts is None else counts)

    return step


@plans("segment_pool_grad", checks_values=True)
def segment_pool_grad(
    x: Meta, segment_ids: Meta, out: Meta, out_grad: Meta, x_grad: Meta, pooltype: str
) -> Step:
    (pieces, layout), nbytes = _layout(x.shape), _bytes_moved(x, out)
    selects = OPERATIONS[pooltype] != ADD
    how = (layout, pooltype == "MEAN", selects, _lanes(layout.width, x.dtype, nbytes))
    launch = widening_launch(hand_back, pieces * layout.panels, nbytes, *how, inputs=4)

    def step(x: Array, ids: Array, out: Array, out_grad: Array, x_grad: Array) -> object:
        if not len(out) == len(out_grad) == segment_count(ids):
            return True
        return launch(out_grad, ids, x if selects else None, out if selects else None, x_grad)

    return step
