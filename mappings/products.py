"""Matrix products."""

import math
from typing import Any

import numpy as np

from oprun.core.call import Call
from oprun.core.declaration import BEFORE_3, FLUID, RELEASES, SINCE_3, SINCE_PHI, since
from oprun.core.rule import Rule
from oprun.core.tensors import FLOAT32, OPEN, Array, Meta, Shape, Tensor, differ
from oprun.core.tolerance import Tolerance, rounding_error
from oprun.releases.rewriting import NoRewriteError, Value, same_form
from oprun.releases.rows import (
    Behaviour,
    Effect,
    Maybe,
    Row,
    Trigger,
    computes,
    has_empty_input,
    refuses,
    strays,
)

from .building import Builder
from .shapes.conditions import has_zero

RULES = (
    Rule("mul", "matmul_with_flatten"),
    Rule("matmul", "legacy_matmul", ignored_attrs=("fused_reshape_Out", "fused_transpose_Out")),
    Rule("matmul_v2", "matmul", renames={"trans_x": "transpose_x", "trans_y": "transpose_y"}),
    Rule("bmm"),
)

LEGACY = ("legacy_matmul",)


def _unflagged_vectors(x: Tensor, y: Tensor) -> dict[str, bool]:
    return {f"transpose_{name}": False for name, each in (("x", x), ("y", y)) if each.ndim == 1}


def _multiplies(x: Tensor, y: Tensor) -> bool:
    """With an empty input, Paddle 3 returns early, in the shape that the old inference gave."""
    return 0 not in (*x.shape, *y.shape)


def _aligned_batches(x: Tensor, y: Tensor) -> list[tuple[int, int]]:
    rank = max(x.ndim, y.ndim)
    return list(zip(*(((1,) * rank + t.shape)[-rank:-2] for t in (x, y)), strict=True))


def _regroups(x: Tensor, y: Tensor) -> Maybe:
    """Whether batches of the same count have different shapes, or `y` has more axes."""
    if min(x.ndim, y.ndim) < 3:
        return False
    pairs = _aligned_batches(x, y)
    if y.ndim > x.ndim or any(differ(*pair) for pair in pairs):
        return True
    # Equal counts leave no choice to the one size that is open.
    return None if sum(OPEN in pair for pair in pairs) > 1 or _may_hide(pairs) else False


def _may_hide(pairs: list[tuple[int, int]]) -> bool:
    return (0, 0) in pairs and any(OPEN in pair for pair in pairs)


def _clash(x: Tensor, y: Tensor) -> bool:
    return any(differ(*pair) and 1 not in pair for pair in _aligned_batches(x, y))


def _broadcast(x: Tensor, y: Tensor) -> dict[str, Tensor]:
    batch = [b if a == 1 or (a is OPEN and b != 1) else a for a, b in _aligned_batches(x, y)]

    def spread(operand: Tensor) -> Tensor:
        shape = (*batch, *operand.shape[-2:])
        if isinstance(operand, Meta):
            return Meta(shape, operand.dtype)
        return np.broadcast_to(operand, shape)

    return {"x": spread(x), "y": spread(y)}


def _has_no_matrices(x: Tensor, y: Tensor) -> bool:
    return 0 in (*x.shape[:-2], *y.shape[:-2])


def _loops_over_batch(x: Tensor, y: Tensor, transpose_x: bool) -> bool:
    return y.ndim > 2 or x.ndim > (2 if transpose_x else 3)


def _without_batch(call: Call, x: Tensor, y: Tensor) -> Meta:
    out = call.outputs["out"]
    return Meta(out.shape[max(x.ndim, y.ndim) - 2 :], out.dtype)


def _joined_shape(x: Tensor, y: Tensor, transpose_x: bool, transpose_y: bool) -> Shape:
    """All of the sizes of `x` but the last, and then all of `y`'s but the first."""
    left, right = (
        (*t.shape[:-2], *t.shape[-2:][::-1]) if flag else t.shape
        for t, flag in ((x, transpose_x), (y, transpose_y))
    )
    return (*left[:-1], *right[1:])


def _leaves_stray_memory(call: Call, x: Tensor, y: Tensor) -> bool:
    """Swapping the last two sizes of a vector reaches outside its shape."""
    flags_a_vector = any(call[flag] for flag in _unflagged_vectors(x, y))
    return flags_a_vector or 0 not in call.invoke(_joined_shape)


_EMPTY_ON_3_0 = (
    strays(("3.0.0",), "leaves the output unwritten", only=_leaves_stray_memory),
    computes(
        ("3.0.0",),
        "joins the two shapes as if there were no batch",
        shaped=lambda call, out: out.reshape(call.invoke(_joined_shape)),
        only=lambda call: call.invoke(_joined_shape) != call.outputs["out"].shape,
    ),
)


def _product_of(call: Call, x: Array, y: Array) -> Array:
    return np.asarray(call.invoke(call.kernel.reference, x=x, y=y))


def _magnitude(call: Call, x: Array, y: Array) -> Array:
    return _product_of(call, np.abs(x.astype(float)), np.abs(y.astype(float)))


def _through_float32(call: Call, x: Array, y: Array) -> Array:
    rounded, limits = _product_of(call, x.astype(FLOAT32), y.astype(FLOAT32)), np.iinfo(x.dtype)
    return np.where(np.abs(rounded) < -float(limits.min), rounded.astype(x.dtype), limits.min)


def _float32_error(call: Call, x: Array, y: Array) -> Tolerance:
    """Where rounding decides whether the sum overflows, either result may come."""
    error = rounding_error(FLOAT32, 4 + 2 * math.sqrt(max(x.shape[-2:])), _magnitude(call, x, y))
    size = np.abs(_product_of(call, x.astype(float), y.astype(float)))
    return Tolerance(np.where(np.abs(size + np.iinfo(x.dtype).min) < error, np.inf, error))


def _as_matrices(g: Builder, x: Value, y: Value, transpose_x: bool, transpose_y: bool) -> Any:
    out = g.again(
        X=g.unsqueeze(x, 0) if x.ndim == 1 else x, Y=g.unsqueeze(y, 1) if y.ndim == 1 else y
    )
    sides = ((out.ndim - 2, x, transpose_x), (out.ndim - 1, y, transpose_y))
    sizes = {axis: each.shape[0] if flag else 1 for axis, each, flag in sides if each.ndim == 1}
    if OPEN in sizes.values():
        raise NoRewriteError("the old rank hangs on the length of a vector")
    dropped = [axis for axis, size in sizes.items() if size == 1]
    return g.squeeze(out, *dropped) if dropped else out


def _paired_in_order(g: Builder, x: Value, y: Value) -> Any:
    batch = [g.size(x, axis) for axis in range(x.ndim - 2)]
    return g.again(Y=g.reshape(y, [*batch, g.size(y, -2), g.size(y, -1)]))


def _head_by_head(g: Builder, call: Call, x: Value, y: Value, head_number: int) -> Any:
    inner = x.ndim - 1 - call["transpose_x"]
    depth, columns = (y.ndim - 2, y.ndim - 1)[:: -1 if call["transpose_y"] else 1]
    if min(x.ndim, y.ndim) < 2 or OPEN in (x.shape[inner], y.shape[depth], y.shape[columns]):
        raise NoRewriteError("its heads are not matrices of known sizes")

    def head(whole: Value, axis: int, number: int) -> Value:
        width = whole.shape[axis] // head_number
        return g.slice(whole, axis, number * width, (number + 1) * width)

    shared = depth if y.shape[depth] == x.shape[inner] else columns
    heads = [
        g.again(X=head(x, inner, number), Y=head(y, shared, number), head_number=1)
        for number in range(head_number)
    ]
    return g.op("concat", X=heads, axis=heads[0].ndim - 1)


ROWS = (
    Row(
        id="PROD1",
        title="The product of two vectors has shape [1]",
        kernels=LEGACY,
        condition="`X` and `Y` are vectors, and the result is one number",
        when=lambda x, y, call: x.ndim == y.ndim == 1 and not call.outputs["out"].ndim,
        behaviours=(computes(FLUID, "returns shape [1]", shaped=lambda out: out.reshape((1,))),),
        size="The shape only.",
        changed_in="2.5",
        keep_old="Reshape the result to [1].",
        rewrite=same_form,
    ),
    Row(
        id="PROD2",
        title="A vector is no longer transposed",
        kernels=LEGACY,
        condition="`transpose_X` or `transpose_Y` is set for an input of rank 1",
        when=lambda x, y, call: any(call[flag] for flag in _unflagged_vectors(x, y)),
        covers_invalid=True,
        behaviours=(
            computes(
                SINCE_3,
                "ignores the flag, and raises an error if the sizes then clash",
                only=_multiplies,
                given=_unflagged_vectors,
            ),
        ),
        explanation="From 3.0 on, matmul is matmul_v2 times `alpha`.",
        size="With both set, [1, 2] and [3, 4] give 11 in place of [[3, 4], [6, 8]].",
        keep_old="Reshape a vector `X` to [1, n], and a vector `Y` to [n, 1].",
        rewrite=_as_matrices,
    ),
    Row(
        id="PROD3",
        title="Batches of different shapes are broadcast, not paired in order",
        kernels=LEGACY,
        condition="`X` and `Y` have batches of equal counts and different shapes",
        when=_regroups,
        behaviours=(
            refuses(SINCE_3, "raises an error, as they do not broadcast", only=_clash),
            computes(SINCE_3, "broadcasts them", given=_broadcast),
        ),
        size="Batches of 3x1 and 1x3 give 9 products in place of 3.",
        keep_old="Reshape `Y` so that its batch has the shape of `X`'s.",
        rewrite=_paired_in_order,
    ),
    Row(
        id="PROD4",
        title="`head_number` is ignored",
        kernels=LEGACY,
        condition="`head_number` is not 1",
        when=lambda head_number: head_number != 1,
        covers_invalid=True,
        about=("head_number",),
        behaviours=(
            computes(
                SINCE_3,
                "multiplies the whole matrices, or raises an error if they do not fit",
                only=_multiplies,
                given=lambda: {"head_number": 1},
            ),
        ),
        size="The heads' products are added up, not joined.",
        keep_old="Split `X` and `Y` into heads, multiply each pair, and concat on the last axis.",
        rewrite=_head_by_head,
    ),
    Row(
        id="PROD5",
        title="An `alpha` close to 1 is ignored",
        kernels=LEGACY,
        condition="`alpha` is within 1e-6 of 1, and is not 1",
        when=lambda alpha: 0 < abs(alpha - 1) <= 1e-6,
        trigger=Trigger.ROUNDING,
        behaviours=(computes(SINCE_3, "takes it as 1", given=lambda: {"alpha": 1.0}),),
        size="A relative error of up to 1e-6.",
        keep_old="Apply `alpha` with a scale op.",
    ),
    Row(
        id="PROD6",
        title="An `alpha` of 0 hides NaN and infinities",
        kernels=LEGACY,
        condition="`alpha` is 0, and an input is not finite",
        when=lambda alpha: alpha == 0,
        when_values=lambda x, y: not (np.isfinite(x).all() and np.isfinite(y).all()),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(computes(BEFORE_3, "returns zeros", gives=lambda out: np.zeros_like(out)),),
        size="0 becomes NaN.",
        keep_old="Apply fill_any_like, with a value of 0, to the result.",
        rewrite=lambda g: g.full_like(g.again(), 0),
    ),
    Row(
        id="PROD7",
        title="matmul fails on some empty tensors",
        kernels=LEGACY,
        condition="an input has no elements",
        when=has_empty_input,
        trigger=Trigger.EMPTY,
        behaviours=(
            *_EMPTY_ON_3_0,
            strays(BEFORE_3, "crashes, or returns one unwritten matrix", only=_has_no_matrices),
            refuses(("2.6.2",), only=_loops_over_batch),
            computes(
                since("3.1.1"),
                "returns one matrix of zeros for a batch of none",
                only=_has_no_matrices,
                gives=lambda call: np.zeros(*call.invoke(_without_batch)[:2]),
                shaped=_without_batch,
            ),
        ),
        no_rewrite="It would take a branch around the op for empty tensors, and a rewrite has no "
        "branches. matmul_v2 is right from 3.1 on.",
    ),
    Row(
        id="PROD8",
        title="matmul_v2 fails on empty tensors",
        kernels=("matmul",),
        condition="an input has no elements",
        when=has_empty_input,
        trigger=Trigger.EMPTY,
        behaviours=(refuses(("2.6.2",)), *_EMPTY_ON_3_0),
        no_rewrite="The old result's shape was an accident, and the later one is right.",
    ),
    Row(
        id="PROD9",
        title="Integers are multiplied in float32",
        kernels=("matmul",),
        condition="integers whose products add up to more than 2^24",
        when=lambda x: x.dtype.kind == "i",
        when_values=lambda call, x, y: np.any(_magnitude(call, x, y) > 2**24),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(
            computes(
                SINCE_PHI,
                "rounds them, and gives the lowest integer for a sum that does not fit",
                gives=_through_float32,
                tolerance=_float32_error,
            ),
        ),
        size="16,777,217 times 1 gives 16,777,216.",
    ),
    Row(
        id="PROD10",
        title="bmm fails on some empty tensors",
        kernels=("bmm",),
        condition="the batch is empty, or `X` has no columns",
        when=lambda x: has_zero(x.shape[::2]),
        trigger=Trigger.EMPTY,
        behaviours=(
            Behaviour(FLUID, Effect.CRASHES, "crashes", only=lambda x: x.shape[0] == 0),
            strays(
                SINCE_PHI,
                "leaves the output unwritten, where it should be zeros",
                only=lambda call: call.has_work,
            ),
        ),
        keep_old="Use matmul_v2, which is right from 3.1 on.",
        rewrite=lambda g, x, y: g.op("matmul_v2", X=x, Y=y),
    ),
    Row(
        id="PROD11",
        title="mul refuses an empty `Y`",
        kernels=("matmul_with_flatten",),
        condition="`Y` has no elements",
        when=lambda y: has_zero(y.shape),
        trigger=Trigger.EMPTY,
        behaviours=(refuses(RELEASES),),
    ),
)
