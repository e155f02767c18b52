"""Where releases differ on the ops that take indices."""

import numpy as np

from oprun.core.call import Call
from oprun.core.declaration import FLUID, between
from oprun.core.tensors import OPEN, is_natural
from oprun.releases.rows import Behaviour, Effect, Maybe, Row, Trigger, refuses, strays

from ..shapes.conditions import all_of, has_zero

_BEFORE_3_1 = between("2.6.2", "3.0.0")


def _index_rank_is_new(call: Call) -> bool:
    rank = call["index"].ndim
    return bool(
        {"gather": rank == 0, "gather_nd": rank == 1, "scatter": rank != 1}[call.kernel.name]
    )


def _passes_the_end(call: Call) -> bool:
    x, index = call.x, call["index"]
    sizes = x.shape[: index.shape[-1]] if call.kernel.name == "gather_nd" else len(x)
    return bool(np.any((index >= sizes) | (index < np.negative(sizes))))


def _stays_in_count(call: Call) -> bool:
    """2.6 compares a row's number with the number of elements."""
    index = call["index"]
    is_known = call.kernel.name == "gather" and call.knows("index")
    return is_known and bool(np.all((index >= 0) & (index < call.x.size)))


def _gathers_across_nothing(call: Call) -> Maybe:
    return all_of([None if call["axis"] is OPEN else call["axis"] != 0, has_zero(call.x.shape)])


ROWS = (
    Row(
        id="IDX21",
        title="A negative index does not count from the end",
        kernels=("gather", "gather_nd", "scatter", "index_select"),
        condition="an index is negative",
        when=lambda index: not is_natural(index),
        when_values=lambda index: np.any(index < 0),
        trigger=Trigger.VALUES,
        behaviours=(
            strays(
                FLUID,
                "uses memory before the place that is meant",
                only=lambda call: call.kernel.name != "index_select",
            ),
            refuses((*FLUID, "2.6.2")),
        ),
    ),
    Row(
        id="IDX22",
        title="An index outside the axis is not checked",
        kernels=("gather", "gather_nd", "scatter"),
        condition="an index lies outside its axis",
        when=lambda call: call.get("axis", 0) == 0,
        when_values=_passes_the_end,
        trigger=Trigger.INVALID,
        behaviours=(
            strays(FLUID, "uses memory at that place"),
            strays(("2.6.2",), "reads memory at that place", only=_stays_in_count),
        ),
    ),
    Row(
        id="IDX23",
        title="Some ranks of an index are refused",
        kernels=("gather", "gather_nd", "scatter"),
        condition="the index is a scalar for gather, a vector for gather_nd, or no vector for scatter",
        when=_index_rank_is_new,
        behaviours=(refuses(FLUID),),
    ),
    Row(
        id="IDX24",
        title="gather does not wrap a negative axis",
        kernels=("gather",),
        condition="the axis is negative",
        when=lambda axis: None if axis is OPEN else axis < 0,
        behaviours=(strays(("2.6.2",), "reads a size from outside the shape"),),
    ),
    Row(
        id="IDX25",
        title="gather returns nothing for an empty tensor",
        kernels=("gather",),
        condition="X has no elements, and the axis is not 0",
        when=_gathers_across_nothing,
        trigger=Trigger.EMPTY,
        behaviours=(Behaviour(_BEFORE_3_1, Effect.RETURNS_NOTHING, "leaves Out without content"),),
    ),
    Row(
        id="IDX26",
        title="index_select refuses an empty index",
        kernels=("index_select",),
        condition="Index has no elements",
        when=lambda index: has_zero(index.shape),
        trigger=Trigger.EMPTY,
        behaviours=(refuses(_BEFORE_3_1),),
    ),
    Row(
        id="IDX27",
        title="gather_nd leaves its result unfilled for an empty vector",
        kernels=("gather_nd",),
        condition="Index has the shape [0]",
        when=lambda index: index.ndim == 1 and has_zero(index.shape),
        trigger=Trigger.EMPTY,
        behaviours=(strays(_BEFORE_3_1, "returns memory that it has not filled"),),
    ),
)
