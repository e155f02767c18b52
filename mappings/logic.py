"""Comparisons, logical ops, and choosing by a condition."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from oprun.core.broadcast import aligned, aligned_shapes, broadcast_shape
from oprun.core.call import Call
from oprun.core.declaration import FLUID, SINCE_PHI, before, since
from oprun.core.errors import InputError
from oprun.core.known import as_array
from oprun.core.rule import Rule
from oprun.core.tensors import (
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT32,
    OPEN,
    Array,
    Shape,
    Tensor,
    differ,
    fits,
    widen,
)
from oprun.releases.rewriting import NoRewriteError, Value
from oprun.releases.rows import (
    Behaviour,
    Maybe,
    Row,
    Trigger,
    all_of,
    any_of,
    computes,
    has_empty_input,
    refuses,
    strays,
)

from .arithmetic.operands import (
    BITWISE,
    COMPARISONS,
    CONNECTIVES,
    SMALLEST_BUFFER,
    first_values,
    shapes_differ,
    without_axis,
)
from .building import Builder

RULES = (
    *(Rule(op, ignored_attrs=("force_cpu",)) for op in COMPARISONS),
    *map(Rule, (*CONNECTIVES, "logical_not", "where")),
    Rule("where_index", "nonzero"),
    *map(Rule, (*BITWISE, "bitwise_not")),
    Rule("masked_select", renames={"Y": "out"}),
)

_EQUALITIES = ("equal", "not_equal")


def _x_broadcasts(x: Tensor, y: Tensor, axis: int) -> Maybe:
    if x.ndim < y.ndim or not x.ndim:
        return False
    pairs = zip(*aligned_shapes(x.shape, y.shape, axis), strict=True)
    return any_of(
        None if OPEN in (own, other) else True
        for own, other in pairs
        if own in (1, OPEN) and other != 1
    )


def _misses_x_shaped_buffer(call: Call, x: Tensor) -> bool:
    size = call.outputs["out"].size
    return size < x.size or size > SMALLEST_BUFFER


def _trailing_shape(x: Tensor, y: Tensor) -> Shape | None:
    try:
        return broadcast_shape(x.shape, y.shape)
    except InputError:
        return None


def _axis_changes_shape(call: Call, x: Tensor, y: Tensor, axis: int) -> Maybe:
    if axis < 0 or axis == abs(x.ndim - y.ndim):
        return False
    if OPEN in x.shape + y.shape:
        return None
    return _trailing_shape(x, y) != call.outputs["out"].shape


def _axis_changes_size(call: Call, x: Tensor, y: Tensor) -> bool:
    return differ(math.prod(broadcast_shape(x.shape, y.shape)), call.outputs["out"].size)


def _within(x: Array, y: Array, axis: int, gap: float) -> Array:
    """Where the two differ, but by less than `gap`."""
    x, y = aligned(x, y, axis)
    with np.errstate(all="ignore"):
        apart = widen(np.asarray(x - y))
    return np.asarray((x != y) & (np.abs(apart.real) < gap) & (np.abs(apart.imag) < gap))


def _taken_for_equal(gap: float) -> Callable[..., Array]:
    def gives(call: Call, x: Array, y: Array, axis: int, out: Array) -> Array:
        return np.where(_within(x, y, axis, gap), call.kernel.name == "equal", out)

    return gives


def _holds_inexact(x: Tensor) -> bool:
    return x.dtype in FLOATS or x.dtype.kind == "c"


def _may_be_close(x: Tensor, y: Tensor) -> bool:
    """Not if one is known to hold only zeros, and values whose neighbours are 1e-8 away."""
    known = [held for held in map(as_array, (x, y)) if held is not None and held.itemsize <= 4]
    is_coarse = x.dtype == y.dtype and any(np.all((v == 0) | (np.abs(v) >= 0.5)) for v in known)
    return _holds_inexact(x) and not is_coarse


def _close_pair(*, with_zero: bool) -> Callable[..., bool]:
    def holds(x: Array, y: Array, axis: int) -> bool:
        has_zero = np.logical_or(*aligned(x == 0, y == 0, axis))
        return bool(np.any(_within(x, y, axis, 1e-8) & (has_zero == with_zero)))

    return holds


_CLOSE_IS_EQUAL: tuple[Behaviour, ...] = (
    computes(before("3.1.1"), "takes a gap below 1e-8 for none", gives=_taken_for_equal(1e-8)),
    computes(since("3.1.1"), "takes a gap below 1e-15 for none", gives=_taken_for_equal(1e-15)),
)
_KEEP_THE_GAP = "Take X and Y for equal where abs(x - y) < 1e-8, and after 1.8 also where x == y."


def _same_infinities(x: Array, y: Array, axis: int) -> Array:
    x, y = aligned(x, y, axis)
    return np.asarray(np.isinf(x) & (x == y))


def _counts_differ(x: Tensor, y: Tensor) -> Maybe:
    return None if OPEN in x.shape + y.shape else x.size != y.size


def _pairs_up_otherwise(x: Tensor, y: Tensor) -> Maybe:
    """Whether there are as many elements in both, in shapes that do not line up."""
    padded = (*[1] * (x.ndim - y.ndim), *y.shape)
    if len(padded) == x.ndim:
        unsure = sum(
            OPEN in pair or pair[0] != pair[1] for pair in zip(x.shape, padded, strict=True)
        )
        if not unsure or (unsure == 1 and 0 not in x.shape and OPEN in x.shape + padded):
            return False
    return None if OPEN in x.shape + y.shape else x.size == y.size


def _by_the_gap(g: Builder, call: Call, x: Value, y: Value, axis: int) -> Any:
    """The op itself then holds the answer against ones like X, so that its other rows still act."""
    if x.dtype.kind == "c":
        raise NoRewriteError("only real numbers are rewritten")
    if g.old not in FLUID and call.invoke(_axis_changes_shape) is not False:
        raise NoRewriteError("`axis` may have changed the old result's shape")
    dtype = FLOAT64 if FLOAT64 in (x.dtype, y.dtype) else FLOAT32
    one, other = g.aligned(g.cast(x, dtype), g.cast(y, dtype), axis)
    is_close = g.cast(g.op("abs", X=one - other), FLOAT64) < 1e-8
    if g.old not in FLUID:
        is_close = is_close | g.binary("==", one, other)
    ones = g.op("fill_any_like", X=one, value=1.0, dtype=INT32)
    return g.again(X=ones, Y=g.cast(is_close, INT32), axis=-1)


def _in_order(g: Builder, call: Call, x: Value, y: Value) -> Any:
    if OPEN in x.shape + y.shape and not fits(call.outputs["out"].shape, x.shape):
        raise NoRewriteError("the old shape hangs on sizes that only the run tells")
    return g.again(Y=g.reshape(y, g.shape(x)))


ROWS = (
    Row(
        id="LOGIC1",
        title="Floats that are close count as equal",
        kernels=_EQUALITIES,
        condition="two floats other than 0 differ by less than 1e-8",
        when=_may_be_close,
        when_values=_close_pair(with_zero=False),
        trigger=Trigger.VALUES,
        behaviours=_CLOSE_IS_EQUAL,
        size="true for false: in float64, 1 equals 1.000000001",
        keep_old=_KEEP_THE_GAP,
        rewrite=_by_the_gap,
    ),
    Row(
        id="LOGIC2",
        title="A tiny float counts as equal to 0",
        kernels=_EQUALITIES,
        condition="0 is compared with a float that is less than 1e-8 from it",
        when=_holds_inexact,
        when_values=_close_pair(with_zero=True),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=_CLOSE_IS_EQUAL,
        size="true for false: 0 equals 1e-9",
        keep_old=_KEEP_THE_GAP,
        rewrite=_by_the_gap,
    ),
    Row(
        id="LOGIC3",
        title="An infinity does not equal itself",
        kernels=_EQUALITIES,
        condition="X and Y hold the same infinity at one place",
        when=_holds_inexact,
        when_values=lambda x, y, axis: _same_infinities(x, y, axis).any(),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(
            computes(
                FLUID,
                "takes them to differ",
                gives=lambda x, y, axis, out: out ^ _same_infinities(x, y, axis),
            ),
        ),
        keep_old=_KEEP_THE_GAP,
        rewrite=_by_the_gap,
    ),
    Row(
        id="LOGIC4",
        title="A comparison refuses an X of lower rank",
        kernels=COMPARISONS,
        condition="X has a lower rank than Y",
        when=lambda x, y: x.ndim < y.ndim,
        behaviours=(refuses(FLUID),),
    ),
    Row(
        id="LOGIC5",
        title="A comparison has X's shape, even if X must broadcast",
        kernels=COMPARISONS,
        condition="X has size 1 on an axis where Y has not",
        when=_x_broadcasts,
        needs_unequal_sizes=True,
        behaviours=(
            strays(FLUID, "writes a result of another size", only=_misses_x_shaped_buffer),
            computes(
                FLUID,
                "returns the first values, in X's shape",
                gives=lambda x, out: first_values(out, x.shape),
                shaped=lambda x, out: out.astype(out.dtype).reshape(x.shape),
            ),
        ),
        size="[1] < [0, 1, 2] gives one value or three",
        keep_old="Flatten the result, slice off as many values as X has, and reshape them like X.",
        rewrite=lambda g, x: g.first_values(g.again(), g.shape(x)),
    ),
    Row(
        id="LOGIC6",
        title="A comparison finds its shape without axis",
        kernels=COMPARISONS,
        condition="axis is set, and lining the shapes up at their ends gives another shape or none",
        when=_axis_changes_shape,
        behaviours=(
            strays(
                ("2.6.2",),
                "may take a size of 0 for 1",
                only=lambda x, y: 0 in (*x.shape, *y.shape),
            ),
            refuses(SINCE_PHI, only=lambda x, y: _trailing_shape(x, y) is None),
            strays(SINCE_PHI, "writes a result of another size", only=_axis_changes_size),
            computes(
                SINCE_PHI,
                "returns the right values in that shape",
                shaped=lambda x, y, out: out.reshape(broadcast_shape(x.shape, y.shape)),
            ),
        ),
        keep_old="Reshape Y so that it lines up with the end of X, and set axis to -1.",
        rewrite=without_axis,
    ),
    Row(
        id="LOGIC7",
        title="The logical ops pair the elements in order",
        kernels=CONNECTIVES,
        condition="X and Y have as many elements, in shapes that do not line up",
        when=_pairs_up_otherwise,
        needs_unequal_sizes=True,
        covers_invalid=True,
        behaviours=(
            computes(FLUID, "reads Y in X's shape", given=lambda x, y: {"y": y.reshape(x.shape)}),
        ),
        size="[n, 1] with [n] gives the shape [n, 1] or [n, n]",
        keep_old="Reshape Y like X first.",
        rewrite=_in_order,
    ),
    Row(
        id="LOGIC8",
        title="The logical ops do not broadcast",
        kernels=CONNECTIVES,
        condition="X and Y differ in their numbers of elements",
        when=_counts_differ,
        needs_unequal_sizes=True,
        behaviours=(refuses(FLUID),),
    ),
    Row(
        id="LOGIC9",
        title="masked_select refuses a high rank",
        kernels=("masked_select",),
        condition="X and Mask differ in shape, and one has rank 7 or more (from 3.0, 9 or more)",
        when=lambda x, mask: max(x.ndim, mask.ndim) > 6 and shapes_differ(x, mask),
        behaviours=(
            refuses(("2.6.2",)),
            refuses(SINCE_PHI, only=lambda x, mask: max(x.ndim, mask.ndim) > 8),
        ),
    ),
    Row(
        id="LOGIC10",
        title="masked_select does not broadcast an empty tensor",
        kernels=("masked_select",),
        condition="X and Mask differ in shape, and one has no elements",
        when=lambda call, x, mask: all_of([has_empty_input(call), shapes_differ(x, mask)]),
        trigger=Trigger.EMPTY,
        behaviours=(refuses(("2.6.2",)),),
    ),
)
