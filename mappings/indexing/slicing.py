"""Where releases differ on slice, strided_slice and set_value, apart from their bounds."""

from typing import Any

from oprun.core import attributes
from oprun.core.call import Call
from oprun.core.declaration import BEFORE_3, FLUID, RELEASES, SINCE_3, SINCE_PHI, before, since
from oprun.core.tensors import OPEN
from oprun.releases.rewriting import NoRewriteError, same_form
from oprun.releases.rows import (
    Behaviour,
    Effect,
    Maybe,
    Row,
    Trigger,
    computes,
    refuses,
    strays,
)

from ..building import Builder
from ..shapes.conditions import (
    has_zero,
    holder,
    holds_int64_in,
    is_built,
    lists_a_scalar,
    tensors_in,
    without,
)
from .bounds import lacks_placeholders, reaches_the_kernel

_BOUNDS = ("starts", "ends", "strides")


def _is(kernel: str) -> Any:
    return lambda call: call.kernel.name == kernel


def _without_negative_axes(call: Call) -> dict[str, Any]:
    """Taking all of an axis is as good as passing over it."""
    pairs = list(zip(call["axes"], call["starts"], call["ends"], strict=True))
    return {
        "starts": tuple(0 if axis < 0 else start for axis, start, _ in pairs),
        "ends": tuple(2**31 - 1 if axis < 0 else end for axis, _, end in pairs),
    }


def _with_whole_axes_named(g: Builder, call: Call) -> Any:
    if call.kernel.name != "slice" or _is_held(call):
        raise NoRewriteError("its bounds are held in tensors")
    return g.again(
        axes=[axis % call.x.ndim for axis in call["axes"]], **_without_negative_axes(call)
    )


def _doubly_held(call: Call) -> list[str]:
    """The slots of whole tensors beside which a list is given."""
    slots = [f"{name.title()}Tensor" for name in _BOUNDS]
    return [slot for slot in slots if tensors_in(call, slot) and tensors_in(call, f"{slot}List")]


def _is_held(call: Call) -> bool:
    return any(holder(call, name) for name in _BOUNDS)


def _flagged_axes(call: Call) -> list[int]:
    """Those of the result whose length shape inference leaves to the kernel."""
    pairs = zip(call["axes"], call["infer_flags"], strict=False)
    return [axis for axis, flag in pairs if flag == -1 and axis not in call["decrease_axis"]]


def _is_empty_beside_a_flag(call: Call) -> Maybe:
    flagged, shape = _flagged_axes(call), call.outputs["out"].shape
    if call["decrease_axis"] or not flagged:
        return False
    return has_zero(size for axis, size in enumerate(shape) if axis not in flagged)


def _reads_missing_flag(call: Call) -> bool:
    if call["infer_flags"] or not call["axes"] or not is_built(call):
        return False
    return call.kernel.name == "strided_slice" or (-1, 0) in zip(
        call["starts"], call["ends"], strict=True
    )


def _flags_hide_a_tensor(call: Call) -> bool:
    """Whether a bound is flagged as known, though the attribute does not have it."""
    flags = (*call["infer_flags"], *[1] * len(call["axes"]))
    return is_built(call) and any(
        flag != -1 and tuple(call.attrs.get(name, ())[at : at + 1]) != (bound,) != (OPEN,)
        for name in _BOUNDS
        if holder(call, name)
        for at, (bound, flag) in enumerate(zip(call[name], flags, strict=False))
    )


def _drops_beside_zero(call: Call) -> Maybe:
    return bool(call["decrease_axis"]) and has_zero(call.outputs["out"].shape)


def _names(call: Call, names: str) -> bool:
    return str(attributes.DTYPE_CODES.get(call.hint("dtype"))) in names.split()


_NAMED_ON_ALL = "bool int32 int64 float16 float32 float64 complex64 complex128"

ROWS = (
    Row(
        id="IDX1",
        title="slice gives a scalar where it gave shape [1]",
        kernels=("slice",),
        condition="every axis is in `decrease_axis`",
        when=lambda x, decrease_axis: len(set(decrease_axis)) == x.ndim,
        behaviours=(computes(FLUID, "gives shape [1]", shaped=lambda out: out.reshape((1,))),),
        explanation="`shape(x)[0]` is saved so. concat refuses a scalar, and stack refuses one "
        "beside shape [1].",
        size="The value is the same.",
        changed_in="2.5",
        keep_old="Follow it with a reshape2 to [1].",
        rewrite=same_form,
    ),
    Row(
        id="IDX10",
        title="A slice does not wrap a negative axis",
        kernels=("slice", "strided_slice", "set_value"),
        condition="one of `axes` is negative",
        when=lambda axes: any(axis < 0 for axis in axes),
        behaviours=(
            strays(
                SINCE_3,
                "writes outside its list of offsets, and mostly crashes",
                only=lambda call: call.kernel.name == "slice" and call.x.ndim == 3,
            ),
            strays(
                FLUID,
                "writes outside its list of offsets",
                only=lambda call: call.kernel.name == "slice" and call.x.ndim == 1,
            ),
            computes(
                RELEASES, "takes all of that axis", only=_is("slice"), given=_without_negative_axes
            ),
            refuses(SINCE_PHI, only=_is("strided_slice")),
            strays(RELEASES, "reads and writes outside its list of sizes"),
        ),
        keep_old="Count the axis from the front, and take all of it.",
        rewrite=_with_whole_axes_named,
    ),
    Row(
        id="IDX11",
        title="A slice refuses a high rank",
        kernels=("slice", "strided_slice", "set_value"),
        condition="Input has rank 7 or more",
        when=lambda x: x.ndim > 6,
        behaviours=(refuses(RELEASES),),
    ),
    Row(
        id="IDX12",
        title="Bounds in an int64 tensor, or in a list of scalars, are refused",
        kernels=("slice", "strided_slice"),
        condition="a bound is held in int64, or in a tensor of a list that is not of shape [1]",
        when=lambda call: holds_int64_in(call) or lists_a_scalar(call),
        behaviours=(refuses(FLUID, only=reaches_the_kernel),),
    ),
    Row(
        id="IDX13",
        title="strided_slice obeys the list before the tensor",
        kernels=("strided_slice",),
        condition="the same bounds are given both in one tensor and in a list",
        when=lambda call: bool(_doubly_held(call)),
        behaviours=(
            computes(
                FLUID,
                "obeys the list",
                given=lambda call: without(call, *_doubly_held(call)).settings,
            ),
        ),
        keep_old="Remove the single tensor.",
        rewrite=lambda g, call: g.again(**dict.fromkeys(_doubly_held(call))),
    ),
    Row(
        id="IDX14",
        title="slice leaves a flagged size open if no tensor holds a bound",
        kernels=("slice",),
        condition="an infer flag is -1, and all bounds are attributes",
        when=lambda call: -1 in call["infer_flags"] and not _is_held(call),
        behaviours=(
            refuses(FLUID, only=lambda call: len(_flagged_axes(call)) % 2),
            strays(FLUID, "copies to a tensor whose sizes are -1", only=_flagged_axes),
        ),
    ),
    Row(
        id="IDX15",
        title="A slice reads infer flags that are not there",
        kernels=("strided_slice", "slice"),
        condition="`infer_flags` is empty; for slice, a range is -1:0 too",
        when=_reads_missing_flag,
        behaviours=(Behaviour(RELEASES, Effect.CRASHES, "crashes"),),
        explanation="Paddle's Python layers always write them.",
    ),
    Row(
        id="IDX16",
        title="A slice trusts the attribute for a bound that is not flagged",
        kernels=("slice", "strided_slice"),
        condition="a tensor holds a bound whose flag is not -1, and the attribute differs",
        when=_flags_hide_a_tensor,
        behaviours=(
            strays(RELEASES, "sizes the result from the attribute, or from beyond its end"),
        ),
        explanation="Paddle's Python layers flag each bound that a tensor holds.",
    ),
    Row(
        id="IDX17",
        title="slice loses track of an empty axis",
        kernels=("slice",),
        condition="Input has no elements",
        when=lambda x: has_zero(x.shape),
        trigger=Trigger.EMPTY,
        behaviours=(Behaviour(FLUID, Effect.UNMODELLED, "mostly crashes or raises an error"),),
    ),
    Row(
        id="IDX18",
        title="strided_slice drops empty axes along with the decreased ones",
        kernels=("strided_slice",),
        condition="`decrease_axis` is given, and the result has no elements",
        when=_drops_beside_zero,
        trigger=Trigger.EMPTY,
        behaviours=(strays(RELEASES, "gives a tensor that has elements but no memory"),),
    ),
    Row(
        id="IDX19",
        title="set_value refuses an empty value",
        kernels=("set_value",),
        condition="the value has no elements",
        when=lambda value, shape: has_zero(shape if value is None else value.shape),
        trigger=Trigger.EMPTY,
        behaviours=(
            refuses(before("3.1.1")),
            refuses(SINCE_PHI, only=lambda x: has_zero(x.shape) is False),
        ),
    ),
    Row(
        id="IDX20",
        title="set_value refuses some dtypes in its attribute",
        kernels=("set_value",),
        condition="`dtype` names int8, uint8, int16, bfloat16 or nothing",
        when=lambda call: not _names(call, _NAMED_ON_ALL),
        behaviours=(
            refuses(BEFORE_3),
            refuses(SINCE_3, only=lambda call: not _names(call, "bfloat16")),
        ),
    ),
    Row(
        id="IDX28",
        title="strided_slice leaves a size of -1 in an empty result",
        kernels=("strided_slice",),
        condition="an axis has the infer flag -1, and another has length 0",
        when=_is_empty_beside_a_flag,
        trigger=Trigger.EMPTY,
        behaviours=(refuses(since("3.1.1"), "gives a tensor that cannot be read"),),
        no_rewrite="The later releases cannot give that empty tensor from this op.",
    ),
    Row(
        id="IDX31",
        title="strided_slice reads the attribute beside a list of bounds",
        kernels=("strided_slice",),
        condition="the op is being built with bounds in a list, and their attribute is empty",
        when=lacks_placeholders,
        behaviours=(Behaviour(FLUID, Effect.CRASHES, "crashes"),),
        explanation="Paddle's Python layers fill the attribute with -1.",
    ),
)
