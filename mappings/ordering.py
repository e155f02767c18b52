"""arg_max, arg_min, argsort and the top k."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from oprun.core.call import Call
from oprun.core.declaration import BEFORE_3, FLUID, RELEASES, SINCE_3, SINCE_PHI, between, since
from oprun.core.rule import Rule
from oprun.core.tensors import FLOATS, INDICES, INT64, OPEN, Array, widen
from oprun.releases.imitation import NoResultError
from oprun.releases.rewriting import Value
from oprun.releases.rows import (
    Behaviour,
    Effect,
    Maybe,
    Row,
    Trigger,
    computes,
    has_empty_input,
    holds_int64,
    refuses,
    strays,
)

from . import cpp_sorting
from .building import Builder
from .cpp_sorting import Leads

RULES = (
    Rule("arg_max", "argmax", held={"axis": ("axis",)}),
    Rule("arg_min", "argmin", held={"axis": ("axis",)}),
    Rule("argsort"),
    Rule("top_k", "topk_v1", held={"k": ("K",)}),
    Rule("top_k_v2", "topk", held={"k": ("K",)}),
)
WINNERS = ("argmax", "argmin")

_MOST_SORTED = 100_000
"""In a larger tensor the order among ties stays oprun's, since Paddle's is slow to follow."""

Arrange: TypeAlias = Callable[[Call, list[int], Leads], list[int]]


def _limit(call: Call) -> Any:
    """What the search for a winner starts from."""
    highest = np.finfo(call.dtype).max
    return -highest if call.kernel.name == "argmax" else highest


def _loses_to_start(call: Call, x: Array) -> Array:
    beats = np.greater if call.kernel.name == "argmax" else np.less
    return np.asarray(~beats(x, _limit(call)))


def _descends(call: Call) -> bool:
    return bool(call.get("descending", call.get("largest", True)))


def _lines(call: Call) -> Array:
    return widen(np.atleast_1d(call.x)).swapaxes(call.get("axis", -1), -1)


def _has_a_choice(call: Call) -> Maybe:
    if call.get("stable") or call.get("k") == 0 or not call.x.ndim:
        return False
    length = call.x.shape[call.get("axis", -1)]
    least = 16 if call.kernel.name == "argsort" else 1
    return None if OPEN in (length, call.get("k")) else length > least


def _has_ties(call: Call) -> bool:
    """Among those that are chosen, or with the first that is not."""
    ordered = np.sort(_lines(call))[..., :: -1 if _descends(call) else 1]
    near = ordered[..., : call.get("k", ordered.shape[-1]) + 1]
    earlier, later = near[..., :-1], near[..., 1:]
    return bool(np.any((earlier == later) | (np.isnan(earlier) & np.isnan(later))))


def _leads(values: list[float], *, descends: bool, ranks_nan: bool) -> Leads:
    def exceeds(a: int, b: int) -> bool:
        one, other = values[a], values[b]
        return one > other or (ranks_nan and one != one and other == other)

    return exceeds if descends else lambda a, b: exceeds(b, a)


def _arranged(arrange: Arrange, call: Call, *, ranks_nan: bool = True) -> dict[str, Array]:
    lines, axis = _lines(call), call.get("axis", -1)
    if lines.size > _MOST_SORTED and not ranks_nan:
        raise NoResultError("ORD8", Effect.UNMODELLED)
    if lines.size > _MOST_SORTED or not call.has_work or not call.x.ndim:
        return {}
    length, comparing = lines.shape[-1], partial(_leads, descends=_descends(call))
    orders = [
        arrange(call, list(range(length)), comparing(values, ranks_nan=ranks_nan))
        for values in lines.reshape(-1, length).tolist()
    ]
    indices = np.array(orders, INT64).reshape(lines.shape)[..., : call.get("k")].swapaxes(axis, -1)
    return {"out": np.take_along_axis(call.x, indices, axis), "indices": indices}


def _by_quicksort(call: Call, order: list[int], leads: Leads) -> list[int]:
    return cpp_sorting.sort(order, leads)


def _by_heap(call: Call, order: list[int], leads: Leads) -> list[int]:
    return cpp_sorting.partial_sort(order, call["k"], leads)


def _by_selection(call: Call, order: list[int], leads: Leads) -> list[int]:
    k = call["k"]
    if 64 * k < len(order):
        return _by_heap(call, order, leads)
    order = cpp_sorting.nth_element(order, k - 1, leads)
    if call.get("sorted", True):
        order[: k - 1] = cpp_sorting.sort(order[: k - 1], leads)
    return order


def _attribute_k(call: Call) -> int:
    return int(call.attrs.get("k", 1))


def _fluid_refuses_k(call: Call) -> bool:
    if not call.x.ndim or holds_int64(call):
        return True
    return bool(_attribute_k(call) < 1 or _attribute_k(call) > call.x.shape[-1])


_IN_SELECTIONS_ORDER = "picks and orders them as `std::nth_element` happens to"


def _on_a_longer_axis(g: Builder, x: Value, k: int) -> Any:
    """The heap takes a later value only if it is larger, so what is appended never gets in."""
    lowest = -np.inf if x.dtype in FLOATS else np.iinfo(x.dtype).min
    column = g.full_like(g.slice(x, x.ndim - 1, 0, 1), lowest)
    repeats, ones = 64 * (g.inputs["K"] if k is OPEN else k), [1] * (x.ndim - 1)
    if k is OPEN:
        losers = g.op(
            "tile",
            X=column,
            repeat_times_tensor=g.sizes([*ones, repeats]),
            repeat_times=[*ones, -1],
        )
    else:
        losers = g.op("tile", X=column, repeat_times=[*ones, repeats])
    return g.again(X=g.op("concat", X=[x, losers], axis=x.ndim - 1))


def _takes_none_of_nothing(call: Call) -> bool:
    """K is 0, and 3.0.0 cannot tell the number of lines by a last axis that has a length."""
    if call.kernel.name != "topk" or "K" not in call.inputs:
        return False
    return call["axis"] not in (-1, call.x.ndim - 1) or call.x.shape[-1] == 0


ROWS = (
    Row(
        id="ORD1",
        title="NaN never wins arg_max or arg_min",
        kernels=WINNERS,
        condition="NaN, or the infinity that loses",
        when=lambda x: x.dtype in FLOATS[2:],
        when_values=lambda call, x: _loses_to_start(call, x).any(),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(
            computes(
                RELEASES,
                "takes either for the worst finite value",
                given=lambda call, x: {"x": np.where(_loses_to_start(call, x), _limit(call), x)},
            ),
        ),
        explanation="oprun gives the place of the first NaN, as NumPy and PyTorch do.",
    ),
    Row(
        id="ORD2",
        title="arg_max and arg_min take few ranks",
        kernels=WINNERS,
        condition="a rank of 0 or above 6",
        when=lambda x: not 1 <= x.ndim <= 6,
        behaviours=(
            refuses(FLUID),
            refuses(
                SINCE_PHI, only=lambda x, flatten: x.ndim > 6 and not (flatten or 0 in x.shape)
            ),
            strays(
                SINCE_PHI,
                "holds a stray length against int32 for a scalar, and may raise an error",
                only=lambda x, flatten, dtype: not (x.ndim or flatten) and dtype == np.int32,
            ),
            computes(
                SINCE_PHI,
                "gives a scalar the shape [1] under `keepdims`",
                only=lambda x, flatten, keepdims: not x.ndim and keepdims and not flatten,
                shaped=lambda out: out.reshape((1,)),
            ),
            refuses(
                SINCE_PHI,
                "raises an error for a scalar if `axis` is a tensor",
                only=lambda call, x, flatten: not (x.ndim or flatten) and "axis" in call.inputs,
            ),
        ),
    ),
    Row(
        id="ORD3",
        title="Early arg_max and arg_min give any dtype",
        kernels=WINNERS,
        condition="`dtype` is neither int32 nor int64",
        when=lambda dtype: dtype is not None and dtype not in INDICES,
        trigger=Trigger.INVALID,
        about=("dtype",),
        behaviours=(
            computes(
                FLUID,
                "casts the positions to it",
                given=lambda: {"dtype": INT64},
                shaped=lambda call, out: out.astype(
                    call.signature.typed_attrs(call.attrs)["dtype"]
                ),
            ),
        ),
        explanation="Left out, `dtype` means int64 on every release.",
        keep_old="Ask for int64, and cast the output.",
        rewrite=lambda g: g.again(dtype=INT64),
    ),
    Row(
        id="ORD4",
        title="Some releases cannot rank an empty tensor",
        kernels=(*WINNERS, "topk", "topk_v1"),
        condition="the input has no elements",
        when=has_empty_input,
        trigger=Trigger.EMPTY,
        behaviours=(
            refuses(between("2.6.2", "3.0.0"), only=lambda call: call.kernel.name in WINNERS),
            refuses(("2.6.2",), only=lambda call: call.kernel.name == "topk" and call["k"]),
            refuses(("3.0.0",), only=lambda call: call.get("k")),
            Behaviour(("3.0.0",), Effect.CRASHES, "divides by zero", only=_takes_none_of_nothing),
            refuses(since("3.1.1"), only=lambda call: "K" in call.inputs),
        ),
        no_rewrite="It would take a branch around the op for empty tensors, and a rewrite has no "
        "branches.",
    ),
    Row(
        id="ORD5",
        title="Early argsort takes fewer ranks",
        kernels=("argsort",),
        condition="a scalar, or a rank above 6 with another axis than the last",
        when=lambda x, axis: not x.ndim or (x.ndim > 6 and axis not in (-1, x.ndim - 1)),
        behaviours=(refuses(FLUID),),
    ),
    Row(
        id="ORD6",
        title="Equal values come in no fixed order",
        kernels=("argsort", "topk"),
        condition="equal values in top_k_v2, or among more than 16 in an argsort without `stable`",
        when=_has_a_choice,
        when_values=_has_ties,
        trigger=Trigger.VALUES,
        behaviours=(
            computes(
                RELEASES,
                "orders them as `std::sort` happens to",
                only=lambda call: call.kernel.name == "argsort",
                gives=partial(_arranged, _by_quicksort),
                outputs=("indices",),
            ),
            computes(
                SINCE_PHI,
                _IN_SELECTIONS_ORDER,
                gives=partial(_arranged, _by_selection),
                outputs=("indices",),
            ),
        ),
        explanation="oprun puts the first of equals first.",
    ),
    Row(
        id="ORD7",
        title="top_k picks other winners among equal values",
        kernels=("topk_v1",),
        condition="one of the `k` largest values occurs twice",
        when=_has_a_choice,
        when_values=_has_ties,
        trigger=Trigger.VALUES,
        behaviours=(
            computes(
                BEFORE_3,
                "picks and orders them as `std::partial_sort` happens to",
                gives=partial(_arranged, _by_heap),
                outputs=("indices",),
            ),
            computes(
                SINCE_3,
                "picks and orders them as `std::partial_sort` happens to",
                only=lambda x, k: x.ndim and 64 * k < x.shape[-1],
                gives=partial(_arranged, _by_heap),
                outputs=("indices",),
            ),
            computes(
                SINCE_3,
                _IN_SELECTIONS_ORDER,
                gives=partial(_arranged, _by_selection),
                outputs=("indices",),
            ),
        ),
        explanation="Nothing changed where the axis is more than 64 times as long as `k`.",
        size="The top 2 of [1, 0, 1, 0, 1] are at [2, 0] before 3.0, and at [2, 4] from then on.",
        keep_old="Append 64 * `k` times -inf to the axis, so that the old algorithm is chosen.",
        rewrite=_on_a_longer_axis,
    ),
    Row(
        id="ORD8",
        title="NaN once disturbed a sort",
        kernels=("argsort", "topk_v1"),
        condition="the input holds NaN",
        when=lambda x: x.dtype in FLOATS,
        when_values=lambda x: np.isnan(x).any(),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(
            computes(
                FLUID,
                "takes NaN as equal to every value, and so leaves others out of order",
                only=lambda call: call.kernel.name == "argsort",
                gives=partial(_arranged, _by_quicksort, ranks_nan=False),
            ),
            computes(
                BEFORE_3,
                "takes NaN as equal to every value, and so misses larger ones",
                only=lambda call: call.kernel.name == "topk_v1",
                gives=partial(_arranged, _by_heap, ranks_nan=False),
            ),
        ),
        size="The top 2 of [1, NaN, 0, 2] were [1, NaN], and now are [NaN, 2].",
        no_rewrite="The old order was an accident of the sort's steps. The later one is right.",
    ),
    Row(
        id="ORD9",
        title="Without `sorted`, the top k come in no fixed order",
        kernels=("topk",),
        condition="`sorted` is false, and `k` is above 2",
        when=lambda k, sorted: not sorted and (None if k is OPEN else k > 2),
        behaviours=(
            computes(SINCE_PHI, _IN_SELECTIONS_ORDER, gives=partial(_arranged, _by_selection)),
        ),
        explanation="oprun sorts them all the same.",
    ),
    Row(
        id="ORD10",
        title="Early top_k takes fewer calls",
        kernels=("topk_v1",),
        condition="a scalar, an int64 `K`, or an attribute `k` that is out of range beside `K`",
        when=_fluid_refuses_k,
        behaviours=(refuses(BEFORE_3),),
    ),
    Row(
        id="ORD11",
        title="Only a tensor can ask for the top 0",
        kernels=("topk", "topk_v1"),
        condition="`k` is 0, and there is no `K`",
        when=lambda call, k: k == 0 and "K" not in call.inputs,
        behaviours=(refuses(RELEASES),),
    ),
)
