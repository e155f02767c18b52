"""take_along_axis and put_along_axis, which 1.8.5 does not have."""

import itertools
from collections.abc import Sequence

import numpy as np

from oprun.core.call import Call
from oprun.core.declaration import SINCE_3, SINCE_PHI, between, since
from oprun.core.tensors import FLOATS, HALVES, INDICES, OPEN, Shape
from oprun.releases.rows import Behaviour, Effect, Maybe, Row, Trigger, any_of, computes, strays

from .rewrites import by_flat_addresses

PUT, PUT_GRAD = "put_along_axis", "put_along_axis_grad"
KERNELS = ("take_along_axis", "take_along_axis_grad", PUT, PUT_GRAD)
TRUNCATING = between("2.6.2", "3.2.2")
"""The releases whose integer mean rounds toward zero."""
_KEEP_THE_ADDRESSES = "Flatten the tensors, and compute the addresses as the old release did."


def _malformed(call: Call) -> bool:
    x, index, axis = call.x, call["index"], call["axis"]
    value = index if call.get("value") is None else call["value"]
    if axis is None:
        return False
    if not (-x.ndim <= axis < x.ndim == index.ndim == value.ndim) or index.dtype not in INDICES:
        return True
    if x.shape[axis] == 0 and index.size:
        return True
    axis %= x.ndim
    limits = [*zip(index.shape, value.shape, strict=True)]
    limits += [pair for d, pair in enumerate(zip(index.shape, x.shape, strict=True)) if d != axis]
    return any(size > most != OPEN for size, most in limits)


def _well_formed(call: Call) -> bool:
    return call["axis"] is not None and not _malformed(call)


def _differ(one: Sequence[int], other: Sequence[int]) -> Maybe:
    return any_of(None if OPEN in (a, b) else a != b for a, b in zip(one, other, strict=True))


def _index_is_smaller(call: Call) -> Maybe:
    if not _well_formed(call):
        return False
    axis, index = call["axis"] % call.x.ndim, call["index"].shape

    def strides_differ(shape: Shape, side: range) -> Maybe:
        # A size enters a stride only once an earlier one on its side of the axis is above 1.
        later = list(itertools.dropwhile(lambda d: index[d] == 1, side))[1:]
        return _differ([shape[d] for d in later], [index[d] for d in later])

    shapes = [call[name].shape for name in ("x", "value") if name in call]
    sides = range(axis), range(axis + 1, len(index))
    return any_of(strides_differ(shape, side) for shape in shapes for side in sides)


def _value_is_larger(call: Call) -> Maybe:
    # Sizes that are open in both are taken to be the same, as the batch is.
    index = call["index"].shape
    value = call["value"].shape if "value" in call else index
    return _well_formed(call) and value != index and _differ(value, index)


def _out_of_range(call: Call) -> bool:
    index, size = call["index"], call.x.shape[call["axis"]]
    return bool(np.any((index >= size) | (index < -size)))


def _reduces(call: Call, *kinds: str) -> bool:
    return call["reduce"] in kinds


_IN_PUT_GRAD = Behaviour(
    SINCE_3,
    Effect.MISPLACES,
    "does so only in the gradient of put_along_axis",
    only=lambda call: call.kernel.name == PUT_GRAD,
)

ROWS = (
    Row(
        id="T2",
        title="A negative index is not wrapped",
        kernels=KERNELS,
        condition="Index holds a negative entry",
        when=_well_formed,
        when_values=lambda call: bool(np.any(call["index"] < 0)),
        trigger=Trigger.VALUES,
        behaviours=(
            Behaviour(("2.6.2",), Effect.MISPLACES, "reaches the elements before the line"),
            _IN_PUT_GRAD,
        ),
        explanation="From the first line that is outside the tensor. oprun counts from the end.",
        rewrite=by_flat_addresses,
        keep_old=_KEEP_THE_ADDRESSES,
    ),
    Row(
        id="T3",
        title="An index out of range is not refused",
        kernels=KERNELS,
        condition="Index holds an entry outside the axis",
        when=_well_formed,
        when_values=_out_of_range,
        trigger=Trigger.INVALID,
        behaviours=(
            Behaviour(("2.6.2",), Effect.MISPLACES, "reaches into other lines"),
            _IN_PUT_GRAD,
        ),
        explanation="From the last line that is outside the tensor. oprun refuses it.",
        rewrite=by_flat_addresses,
        keep_old=_KEEP_THE_ADDRESSES,
    ),
    Row(
        id="T4",
        title="Input is addressed with the sizes of Index",
        kernels=KERNELS,
        condition="Index is smaller than Input or Value in an inner dimension other than the axis",
        when=_index_is_smaller,
        behaviours=(computes(between("2.6.2", "3.2.2"), "reads and writes the wrong elements"),),
        explanation="In 3.3.1, PyTorch and oprun, such an Index covers the corner of Input.",
        size="Whole elements change places.",
        rewrite=by_flat_addresses,
        keep_old=_KEEP_THE_ADDRESSES,
    ),
    Row(
        id="T5",
        title="Shapes and dtypes that do not fit are not refused",
        kernels=KERNELS,
        condition="Index is not an integer tensor, is of another rank or is too large; Value is "
        "too small; the axis is empty or does not exist",
        when=_malformed,
        trigger=Trigger.INVALID,
        behaviours=(strays(SINCE_PHI, "checks few of these"),),
        explanation="What comes back is stray memory or an accident of the loops.",
    ),
    Row(
        id="T6",
        title="Some dtypes have no CPU kernel",
        kernels=KERNELS,
        condition="int16, float16 or bfloat16",
        when=lambda call: call.x.dtype in HALVES or call.x.dtype == np.int16,
        behaviours=(
            Behaviour(
                SINCE_PHI, Effect.LACKS, "lacks the half types", lambda call: call.x.dtype in HALVES
            ),
            Behaviour(("2.6.2",), Effect.LACKS, "lacks int16 too"),
        ),
        explanation="oprun has them all, so that a GPU result has something to be compared with.",
    ),
    Row(
        id="T7",
        title="The gradient of Value has the shape of Index",
        kernels=(PUT_GRAD,),
        condition="Value is larger than Index",
        when=_value_is_larger,
        behaviours=(computes(SINCE_PHI, "returns that shape, and may misread Value"),),
        explanation="In oprun it has the shape of Value, with zeros where Value is not read.",
    ),
    Row(
        id="T8",
        title="The gradient of a product divides Result by each factor",
        kernels=(PUT_GRAD,),
        condition="`mul`, with a factor of 0 or a Result that wrapped, overflowed or underflowed",
        when=lambda call: _reduces(call, "mul", "multiply"),
        when_values=lambda call: "out" in call,
        trigger=Trigger.VALUES,
        behaviours=(computes(SINCE_PHI, "returns NaN or 0, and crashes on an integer 0"),),
        explanation="oprun and PyTorch multiply the other factors, which is the true derivative.",
    ),
    Row(
        id="T9",
        title="An excluded Input still shares the gradient of an extreme",
        kernels=(PUT_GRAD,),
        condition="`amax` or `amin` with `Include_self` false, where Input equals Result",
        when=lambda call: _reduces(call, "amax", "amin") and not call["include_self"],
        when_values=lambda call: "out" in call,
        trigger=Trigger.VALUES,
        behaviours=(computes(SINCE_PHI, "counts Input among the ties"),),
        explanation="Its share is lost, as in PyTorch. oprun shares among the terms alone.",
        size="A lone winner gets half of its gradient.",
    ),
    Row(
        id="T10",
        title="An integer mean rounds another way, or its count wraps",
        kernels=(PUT, PUT_GRAD),
        condition="`mean` of integers, with a negative sum or more terms than the dtype can count",
        when=lambda call: _reduces(call, "mean") and call.x.dtype not in FLOATS,
        when_values=lambda call: call["index"].size > 0,
        trigger=Trigger.VALUES,
        behaviours=(
            computes(TRUNCATING, "rounds toward zero, and wraps the count"),
            computes(since("3.3.1"), "rounds down, and wraps the count"),
        ),
        explanation="oprun rounds down, and divides by the true count. A count that wraps to 0, "
        "as 256 does in uint8, crashes Paddle.",
        size="A negative mean is lower by 1 in 3.3.1.",
        no_rewrite="The op no longer rounds toward zero, and gives no sums or counts to do it "
        "with.",
    ),
    Row(
        id="T12",
        title="Overwritten values get a gradient in PyTorch",
        kernels=(PUT_GRAD,),
        condition="`assign`, with a repeated target",
        when=lambda call: _reduces(call, "assign"),
        when_values=lambda call: call["index"].size > 1,
        trigger=Trigger.TORCH,
        explanation="The measured releases and oprun give it to the last write alone. Going by its "
        "source, Paddle did as PyTorch does before it had `Include_self`.",
    ),
    Row(
        id="T13",
        title="Repeated targets may race on the GPU",
        kernels=(PUT,),
        condition="`mean`, or `Include_self` false, with a repeated target",
        when=lambda call: _reduces(call, "mean") or not call["include_self"],
        trigger=Trigger.GPU,
        explanation="In the source of one development revision, only a barrier within each block "
        "keeps the steps in order.",
    ),
    Row(
        id="T32",
        title="The gradient's original three inputs are no longer enough",
        kernels=(PUT_GRAD,),
        condition="Value or Result is not given",
        when=lambda call: not ("value" in call and "out" in call),
        behaviours=(Behaviour(SINCE_PHI, Effect.CRASHES, "crashes", spared=True),),
        explanation="oprun takes that form for `assign`, `add` and `mean`, which need neither. Its "
        "`paddle` devices pass zeros in their place.",
        keep_old="Give the op Value and Result. For those three, zeros of the right shape will do.",
    ),
)
