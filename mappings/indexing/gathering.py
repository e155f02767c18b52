"""Where releases differ on the ops that take indices."""

from typing import Any

import numpy as np

from oprun.core.call import Call
from oprun.core.declaration import BEFORE_3, FLUID, between, since
from oprun.core.tensors import OPEN, Shape, is_natural
from oprun.releases.rewriting import Graph, NoRewriteError
from oprun.releases.rows import (
    Behaviour,
    Effect,
    Maybe,
    Row,
    Trigger,
    all_of,
    computes,
    has_empty_input,
    refuses,
    strays,
)

from ..shapes.conditions import has_zero, holder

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


def _looks_at_the_index(call: Call) -> bool:
    return 0 not in call.x.shape or call.kernel.name in ("scatter", "index_select")


def _gathers_across_nothing(call: Call) -> Maybe:
    return all_of([None if call["axis"] is OPEN else call["axis"] != 0, has_zero(call.x.shape)])


def _holds_axis_for_nothing(call: Call) -> Maybe:
    axis = call["axis"]
    is_held = bool(holder(call, "axis"))
    return all_of([is_held, None if axis is OPEN else axis != 0, has_empty_input(call)])


def _shape_of_rows(call: Call) -> Shape:
    return (*call["index"].shape[:1], *call.x.shape[1:])


def _with_axis_written(g: Graph, axis: int) -> Any:
    if axis is OPEN:
        raise NoRewriteError("only the run tells its axis")
    return g.again(Axis=None, axis=axis)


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
            refuses(BEFORE_3, only=_looks_at_the_index),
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
        condition="gather's index is a scalar, gather_nd's a vector, or scatter's no vector",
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
        no_rewrite="It would take a branch around the op for empty tensors.",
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
    Row(
        id="IDX29",
        title="gather passes over the input Axis if there is nothing to gather",
        kernels=("gather",),
        condition="Axis holds another axis than 0, and X or Index has no elements",
        when=_holds_axis_for_nothing,
        trigger=Trigger.EMPTY,
        behaviours=(
            computes(
                since("3.1.1"),
                "gives the shape for axis 0",
                only=lambda call: 0 in _shape_of_rows(call),
                shaped=lambda call, out: out.reshape(_shape_of_rows(call)),
            ),
            Behaviour(since("3.1.1"), Effect.RETURNS_NOTHING, "leaves Out without content"),
        ),
        keep_old="Give the axis as the attribute.",
        rewrite=_with_axis_written,
    ),
    Row(
        id="IDX30",
        title="gather_nd with no coordinates refuses a high rank",
        kernels=("gather_nd",),
        condition="the last axis of Index has length 0, and the result has rank 8 or more",
        when=lambda x, index: x.ndim + index.ndim > 8 and has_zero(index.shape[-1:]),
        trigger=Trigger.EMPTY,
        behaviours=(refuses(since("3.1.1"), only=lambda call: call.has_work),),
        no_rewrite="It would take a branch around the op for empty tensors.",
    ),
)
