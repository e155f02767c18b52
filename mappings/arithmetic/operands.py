"""Where the releases differ on the shapes and dtypes of two operands, whatever the op."""

import math
from typing import Any

import numpy as np

from oprun.core.broadcast import aligned_shapes, by_rank, overhang
from oprun.core.call import Call
from oprun.core.declaration import BEFORE_3, FLUID, RELEASES, SINCE_PHI, before, since
from oprun.core.slots import flatten
from oprun.core.tensors import OPEN, Array, Shape, Tensor, differ, fits
from oprun.releases.rewriting import NoRewriteError, Value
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

from ..building import Builder
from .rules import KERNELS

ELEMENTWISE = tuple(KERNELS.values())
COMPARISONS = ("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal")
CONNECTIVES = ("logical_and", "logical_or", "logical_xor")
BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor")
SMALLEST_BUFFER = 4000
"""1.8.5 gives no tensor fewer bytes, so that a kernel can write that far and do no harm."""


def shapes_differ(x: Tensor, y: Tensor) -> Maybe:
    return True if not fits(x.shape, y.shape) else None if OPEN in x.shape + y.shape else False


def _broadcasts_empty(call: Call, x: Tensor, y: Tensor) -> Maybe:
    return all_of([has_empty_input(call), shapes_differ(x, y)])


def _infers_by_broadcasting(call: Call, x: Tensor, y: Tensor) -> bool:
    return call.kernel.name in ELEMENTWISE and not (x.ndim == y.ndim and call["axis"] > 0)


def _reads_empty_operand(call: Call, x: Tensor, y: Tensor) -> bool:
    """3.0.0 gets by if the shorter shape is a run of the longer, or if the op looks first."""
    if call.kernel.name in ("add", "subtract", "multiply", "divide"):
        return False
    shapes = aligned_shapes(x.shape, y.shape, call.get("axis", -1))
    longer, padded = shapes if x.ndim >= y.ndim else shapes[::-1]
    shorter = by_rank(x.shape, y.shape)[1]
    start = len(longer) - len(shorter) if call.get("axis", -1) == -1 else call["axis"]
    end = max((at + 1 for at, size in enumerate(padded) if size != 1), default=0)
    return longer[start:end] != padded[start:end]


def _overhangs(x: Tensor, y: Tensor, axis: int) -> Maybe:
    extra = overhang(x.shape, y.shape, axis)
    return all_of([extra > 0 and set(y.shape[-extra:]) <= {1, OPEN}, shapes_differ(x, y)])


def _spoils_the_heap(x: Tensor, y: Tensor, axis: int, width: int) -> bool:
    """Inference copies the sizes past the end of an array. malloc may have left room there."""
    rank = max(x.ndim, y.ndim)
    room = max(24, (rank * width + 7) // 16 * 16 + 8)
    return (rank + overhang(x.shape, y.shape, axis)) * width > room


def _shifted_pairs(x: Tensor, y: Tensor, axis: int) -> list[tuple[int, int]]:
    """At one rank, inference moves X and not Y."""
    return list(zip((*[1] * min(axis, x.ndim), *x.shape), y.shape, strict=False))


def _shifted_sizes_clash(x: Tensor, y: Tensor, axis: int) -> bool:
    return any(differ(*pair) and min(pair) > 1 for pair in _shifted_pairs(x, y, axis))


def _shifted_shape(x: Tensor, y: Tensor, axis: int) -> Shape:
    return tuple(other if one == 1 else one for one, other in _shifted_pairs(x, y, axis))


def _misses_its_buffer(x: Tensor, y: Tensor, axis: int) -> bool:
    size = math.prod(_shifted_shape(x, y, axis))
    return x.size == 0 or size > x.size or (size < x.size and x.nbytes > SMALLEST_BUFFER)


def first_values(out: Array, shape: Shape) -> Array:
    return out.ravel()[: math.prod(shape)].reshape(shape)


def _has_odd_complex(call: Call) -> bool:
    sizes = [np.abs(x) for x in flatten(call.tensors).values()]
    return not all(np.all((size > 1e-15) & (size < 1e15)) for size in sizes)


def without_axis(g: Builder, x: Value, y: Value, axis: int) -> Any:
    x, y = g.aligned(x, y, axis)
    return g.again(X=x, Y=y, axis=-1)


def _in_shifted_shape(g: Builder, x: Value, y: Value, axis: int) -> Value:
    if OPEN in x.shape + y.shape:
        raise NoRewriteError("the old shape hangs on sizes that only the run tells")
    return g.first_values(without_axis(g, x, y, axis), _shifted_shape(x.meta, y.meta, axis))


ROWS = (
    Row(
        id="ARITH10",
        title="An operand that overhangs the other, at the same rank",
        kernels=ELEMENTWISE,
        condition="X and Y have one rank, and axis puts Y's last axes, all of size 1, past X's end",
        when=lambda x, y, axis: x.ndim == y.ndim and _overhangs(x, y, axis),
        behaviours=(
            refuses(SINCE_PHI),
            strays(
                FLUID,
                "damages the heap",
                only=lambda x, y, axis: _spoils_the_heap(x, y, axis, 4),
            ),
            refuses(FLUID, only=_shifted_sizes_clash),
            strays(FLUID, "writes a result of another size", only=_misses_its_buffer),
            computes(
                FLUID,
                "shifts X by axis to find the shape, and fills it with the first values",
                gives=lambda x, y, axis, out: first_values(out, _shifted_shape(x, y, axis)),
                shaped=lambda x, y, axis, out: out.astype(out.dtype).reshape(
                    _shifted_shape(x, y, axis)
                ),
            ),
        ),
        size="[2, 3, 4] with [3, 1, 1] at axis 1 gives the shape [3, 2, 3], or an error",
        keep_old="Drop Y's overhanging axes, set axis to -1, and put the first values of the "
        "result in the old shape.",
        rewrite=_in_shifted_shape,
    ),
    Row(
        id="ARITH11",
        title="An operand of lower rank that overhangs the other damages the heap",
        kernels=ELEMENTWISE,
        condition="axis puts the last axes of the shorter operand, all of size 1, past the end",
        when=lambda x, y, axis: x.ndim != y.ndim and overhang(x.shape, y.shape, axis) > 0,
        behaviours=(
            strays(
                before("3.1.1"),
                "writes past the end of an array of sizes, and may abort",
                only=lambda x, y, axis: _spoils_the_heap(x, y, axis, 4),
            ),
            strays(
                since("3.1.1"),
                "writes past the end of an array of sizes, and may abort",
                only=lambda x, y, axis: _spoils_the_heap(x, y, axis, 8),
            ),
        ),
        explanation="The sizes became twice as wide in 3.1, so that [2, 3, 4] with [4, 1] at "
        "axis 2 works before it and aborts from then on.",
        keep_old="Drop the overhanging axes of the shorter operand, and set axis to -1.",
        rewrite=without_axis,
    ),
    Row(
        id="ARITH12",
        title="A scalar does not broadcast",
        kernels=(*ELEMENTWISE, *COMPARISONS, *CONNECTIVES),
        condition="one operand has rank 0 and the other has not, and axis is -1",
        when=lambda x, y, axis=-1: axis == -1 and (x.ndim == 0) != (y.ndim == 0),
        behaviours=(refuses(FLUID),),
    ),
    Row(
        id="ARITH13",
        title="An axis below -1 is refused even where it plays no part",
        kernels=(*ELEMENTWISE, *COMPARISONS),
        condition="X and Y have one shape, and axis is below -1",
        when=lambda axis: axis < -1,
        behaviours=(refuses(FLUID),),
    ),
    Row(
        id="ARITH14",
        title="An empty tensor does not broadcast",
        kernels=(*ELEMENTWISE, *COMPARISONS, *CONNECTIVES, *BITWISE),
        condition="X and Y differ in shape, and one has no elements",
        when=_broadcasts_empty,
        trigger=Trigger.EMPTY,
        behaviours=(
            refuses(FLUID, only=_infers_by_broadcasting),
            strays(
                ("2.6.2",),
                "may make up a result for a comparison with `axis`",
                only=lambda call: call.kernel.name in COMPARISONS and call["axis"] >= 0,
            ),
            refuses(("2.6.2",)),
            refuses(("3.0.0",), only=_reads_empty_operand),
        ),
        no_rewrite="It would take a branch around the op for empty tensors, and a rewrite has no "
        "branches.",
    ),
    Row(
        id="ARITH15",
        title="Floats of two widths are not promoted",
        kernels=(*ELEMENTWISE, *COMPARISONS, *CONNECTIVES, "where"),
        condition="X and Y differ in dtype",
        when=lambda x, y: x.dtype != y.dtype,
        behaviours=(refuses(BEFORE_3),),
        explanation="From 3.0 on, the executor casts the narrower one.",
    ),
    Row(
        id="ARITH16",
        title="Complex arithmetic at 0, infinities and extreme sizes",
        kernels=(
            *("divide", "multiply", "remainder", "elementwise_pow", "scale"),
            *("exp", "log", "sqrt", "square", "pow", "reciprocal", "sign", "sin", "cos"),
        ),
        condition="a complex operand holds NaN, or a size outside 1e-15 to 1e15",
        when=lambda call: call.dtype.kind == "c",
        when_values=_has_odd_complex,
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(
            Behaviour(RELEASES, Effect.UNMODELLED, "has its own mix of NaN and infinities"),
        ),
    ),
)
