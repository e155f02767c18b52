"""Where releases differ on tensors with no elements."""

from oprun.core.call import Call
from oprun.core.declaration import BEFORE_3, FLUID, SINCE_3, SINCE_PHI, before, between, since
from oprun.core.tensors import OPEN, Shape, Tensor
from oprun.releases.rows import (
    Behaviour,
    Effect,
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

from .conditions import has_zero

_CRASHES = Behaviour(FLUID, Effect.CRASHES, "divides by zero")
_FEW = 10
"""Fewer parts than this are copied along axis 0 by a routine of its own."""


def _infers_beside_zero(x: Tensor, shape: Shape) -> bool:
    """Whether -1 stands beside a size that is 0 after copying."""
    return -1 in shape and any(shape[at : at + 1] == (0,) == (n,) for at, n in enumerate(x.shape))


def _has_parts_without_elements(call: Call) -> Maybe:
    return any_of(has_zero(part.shape) for part in call.outputs.values())


def _splits_by_zero(call: Call) -> Maybe:
    if call["axis"] is OPEN:
        return None
    if call.kernel.name == "split" and call["axis"] == 0 and len(call.outputs) < _FEW:
        return _has_parts_without_elements(call)
    return has_zero(call.x.shape[: call["axis"]])


def _rest_is_empty(call: Call) -> Maybe:
    if OPEN in (call["axis"], *call["sections"]):
        return None
    if -1 not in call["sections"]:
        return False
    return has_zero([call.outputs[f"out.{call['sections'].index(-1)}"].shape[call["axis"]]])


def _asks_for_zero(call: Call) -> Maybe:
    if call.kernel.name != "expand_as":
        return has_zero(*call.settings.values())
    return has_zero(call["y"].shape if "y" in call else call["target_shape"])


def _misses_empty_y(call: Call) -> Maybe:
    if "y" not in call:
        return False
    pairs = zip(call["y"].shape, call["target_shape"], strict=True)
    is_other = any_of(None if size is OPEN else size != written for size, written in pairs)
    return all_of([has_empty_input(call), is_other])


ROWS = (
    Row(
        id="SHAPE16",
        title="Each release reshapes an empty tensor in its own way",
        kernels=("reshape",),
        condition="X has no elements",
        when=lambda x: has_zero(x.shape),
        trigger=Trigger.EMPTY,
        behaviours=(
            refuses(BEFORE_3, only=lambda x, shape: 0 in shape[x.ndim :]),
            refuses(FLUID, only=lambda shape: -1 in shape),
            refuses(("2.6.2",), only=_infers_beside_zero),
            Behaviour(
                ("2.6.2",),
                Effect.RETURNS_NOTHING,
                "leaves Out without content",
                lambda call: call.refusal is None,
            ),
            refuses(SINCE_3, only=lambda shape: -1 in shape and 0 in shape),
            computes(
                SINCE_3,
                "takes 0 as a size, and copies none",
                only=lambda shape: 0 in shape,
                given=lambda x, shape: {"x": x.reshape((0,) * len(shape))},
            ),
        ),
        size="[0, 4] to the shape [0, 0] is [0, 4] on 1.8, and [0, 0] from 3.0.",
        no_rewrite="It would take a branch around the op for empty tensors.",
    ),
    Row(
        id="SHAPE17",
        title="concat fails if all its inputs are empty",
        kernels=("concat",),
        condition="no tensor of X has elements",
        when=lambda x: all_of(has_zero(part.shape) for part in x),
        trigger=Trigger.EMPTY,
        behaviours=(
            refuses(FLUID),
            Behaviour(
                between("2.6.2", "3.0.0"),
                Effect.CRASHES,
                "crashes",
                lambda x, axis: axis % x[0].ndim != 0 or len(x) >= _FEW,
            ),
        ),
    ),
    Row(
        id="SHAPE18",
        title="stack refuses empty tensors",
        kernels=("stack",),
        condition="the tensors have no elements",
        when=has_empty_input,
        trigger=Trigger.EMPTY,
        behaviours=(refuses(("2.6.2",)),),
        no_rewrite="It would take a branch around the op for empty tensors.",
    ),
    Row(
        id="SHAPE19",
        title="split refuses a rest of length 0",
        kernels=("split",),
        condition="the other sections leave nothing for the one that is -1",
        when=_rest_is_empty,
        trigger=Trigger.EMPTY,
        behaviours=(
            refuses(SINCE_PHI, only=lambda x, axis: x.shape[axis] != 0),
            refuses(FLUID, only=lambda axis: axis >= 0),
        ),
    ),
    Row(
        id="SHAPE20",
        title="split, unstack and unbind crash on empty parts",
        kernels=("split", "unstack", "unbind"),
        condition="a size before the axis is 0, or a split along axis 0 has an empty part",
        when=_splits_by_zero,
        trigger=Trigger.EMPTY,
        behaviours=(_CRASHES,),
    ),
    Row(
        id="SHAPE21",
        title="roll crashes on an empty axis",
        kernels=("roll",),
        condition="an axis that is rolled has length 0",
        when=lambda x, axis: has_zero(x.shape[each] for each in axis),
        trigger=Trigger.EMPTY,
        behaviours=(_CRASHES,),
    ),
    Row(
        id="SHAPE22",
        title="A count or size of 0 is refused",
        kernels=("legacy_expand", "expand", "expand_as", "tile"),
        condition="the counts, or the shape that is asked for, hold 0",
        when=_asks_for_zero,
        trigger=Trigger.EMPTY,
        behaviours=(
            refuses(BEFORE_3),
            refuses(before("3.1.1"), only=lambda call: call.kernel.name in ("expand_as", "tile")),
        ),
        no_rewrite="It would take a branch around the op for empty tensors.",
    ),
    Row(
        id="SHAPE23",
        title="expand_as_v2 passes over an empty Y",
        kernels=("expand_as",),
        condition="Y has no elements, and `target_shape` is not its shape",
        when=_misses_empty_y,
        trigger=Trigger.EMPTY,
        behaviours=(
            refuses(
                since("3.1.1"), only=lambda target_shape: -1 in target_shape and all(target_shape)
            ),
            strays(since("3.1.1"), "gives a tensor of `target_shape` that it has not filled"),
        ),
        no_rewrite="It would take a branch around the op for empty tensors.",
    ),
)
