"""Where the releases' norms refuse a call, misread it, or give other shapes."""

import math
from typing import Any

import numpy as np

from oprun.core.call import Call
from oprun.core.declaration import BEFORE_3, FLUID, RELEASES, SINCE_3, SINCE_PHI, since
from oprun.core.tensors import OPEN, Array, Meta, Tensor, ceil_div
from oprun.core.tolerance import Tolerance
from oprun.releases.rewriting import NoRewriteError, Value, same_form
from oprun.releases.rows import (
    Behaviour,
    Effect,
    Maybe,
    Row,
    Trigger,
    any_of,
    computes,
    refuses,
    strays,
)

from ..building import Builder
from .reduced import channel_axis, in_one_pass, own_bounds, terms, uses_batch

_STATISTICS = ("mean", "variance")


def _equals(size: int, value: int) -> Maybe:
    return None if size is OPEN else size == value


def _is_empty(*sizes: int) -> Maybe:
    return any_of(_equals(size, 0) for size in sizes)


def _unnormalised(x: Array, mean: Array, variance: Array) -> dict[str, Array]:
    saved = dict.fromkeys(("saved_mean", "saved_variance"), np.zeros_like(mean))
    return {"out": x, "mean_out": mean, "variance_out": variance} | saved


def _has_other_planes(call: Call, x: Tensor) -> Maybe:
    """Whether the first two spatial axes are not the whole of a channel."""
    unread = x.shape[4:] if channel_axis(call) == 1 else x.shape[3:-1]
    return x.ndim < 4 or any_of(None if size is OPEN else size != 1 for size in unread)


def _has_uneven_groups(call: Call, x: Tensor, groups: int) -> bool:
    count = x.shape[channel_axis(call)]
    return 0 < groups < count and count % groups > 0 and call.with_args(groups=1).refusal is None


def _runs_out_of_channels(call: Call, x: Tensor, groups: int) -> bool:
    count = x.shape[channel_axis(call)]
    return ceil_div(count, groups) * (groups - 1) >= count


def _each_group(call: Call) -> list[Call]:
    """Each takes the rounded-up share of the channels, as long as any are left."""
    axis = channel_axis(call)
    channels = np.arange(call.x.shape[axis])
    share = ceil_div(len(channels), call["groups"])
    return [
        call.with_args(
            x=call.x.take(own, axis),
            groups=1,
            **{name: call[name][own] for name in ("scale", "bias") if name in call},
        )
        for own in np.split(channels, channels[share::share])
    ]


def _joined(call: Call, parts: list[dict[str, Any]]) -> dict[str, Array]:
    axes = {"out": channel_axis(call), "mean": 1, "variance": 1}
    return {name: np.concatenate([x[name] for x in parts], axis) for name, axis in axes.items()}


def _uneven_tolerance(call: Call) -> dict[str, Tolerance]:
    bounds = map(own_bounds, _each_group(call))
    errors = [{name: bound.error for name, bound in each.items()} for each in bounds]
    return {name: Tolerance(error) for name, error in _joined(call, errors).items()}


def _has_empty_images(x: Tensor) -> Maybe:
    if x.shape[0] == 0:
        return False
    return _is_empty(*x.shape[1:]) and (None if x.shape[0] is OPEN else True)


def _zero_statistics(call: Call) -> dict[str, Any]:
    return {name: np.zeros(meta.shape, meta.dtype) for name, meta in call.outputs.items()}


def _only_infers(call: Call) -> bool:
    """Whether Paddle takes its kernel for inference alone."""
    others = call["use_global_stats"], call["trainable_statistics"], call.hint("fuse_with_relu")
    return call["is_test"] and not any(others)


def _is_batch_norm(call: Call) -> bool:
    return call.kernel.name == "batch_norm"


def _with_momentum_attribute(g: Builder, momentum: float) -> Any:
    if momentum is OPEN:
        raise NoRewriteError("only the run tells its momentum")
    return g.again(MomentumTensor=None, momentum=momentum)


def _last_group_apart(g: Builder, call: Call, x: Value, groups: int) -> dict[str, Value]:
    axis = channel_axis(call)
    count = x.shape[axis]
    cut = ceil_div(count, groups) * (groups - 1)

    def part(start: int, end: int, groups: int) -> Any:
        own = {n: g.slice(v, axis if n == "X" else 0, start, end) for n, v in g.inputs.items()}
        return g.again(None, groups=groups, **own)

    parts = part(0, cut, groups - 1), part(cut, count, 1)
    axes = {"out": axis, "mean": 1, "variance": 1}
    return {n: g.op("concat", X=[each[n] for each in parts], axis=at) for n, at in axes.items()}


ROWS = (
    Row(
        id="NORM1",
        title="layer_norm flattens its statistics",
        kernels=("layer_norm",),
        condition="`begin_norm_axis` is above 1",
        when=lambda begin_norm_axis: begin_norm_axis > 1,
        behaviours=(
            computes(
                FLUID,
                "returns Mean and Variance as vectors",
                shaped=lambda mean, variance: {
                    "mean": mean.reshape((mean.size,)),
                    "variance": variance.reshape((mean.size,)),
                },
                outputs=_STATISTICS,
            ),
        ),
        size="Y is the same.",
        keep_old="Reshape Mean and Variance to [-1].",
        rewrite=same_form,
    ),
    Row(
        id="NORM2",
        title="Batch statistics need a ReserveSpace output",
        kernels=("batch_norm",),
        condition="a saved op uses batch statistics, and has no ReserveSpace",
        when=lambda call: (
            uses_batch(call) and "ReserveSpace" not in (call.writes or ["ReserveSpace"])
        ),
        behaviours=(refuses(SINCE_PHI),),
        keep_old="Give the op a ReserveSpace output, which nothing needs to read.",
        rewrite=same_form,
    ),
    Row(
        id="NORM3",
        title="batch_norm ignores MomentumTensor",
        kernels=("batch_norm",),
        condition="it uses batch statistics, and MomentumTensor is given",
        when=lambda call: uses_batch(call) and "MomentumTensor" in call.inputs,
        behaviours=(
            refuses(
                FLUID,
                "raises an error unless the tensor is float32",
                only=lambda call: (
                    call.inputs.get("MomentumTensor", call.x).dtype != np.float32
                    and terms(call) != 1
                ),
            ),
            computes(
                SINCE_PHI,
                "takes the attribute `momentum`",
                given=lambda call: {"momentum": call.signature.typed_attrs(call.attrs)["momentum"]},
                outputs=("mean_out", "variance_out"),
            ),
        ),
        size="Only the running statistics change.",
        keep_old="Write the tensor's value into `momentum`.",
        rewrite=_with_momentum_attribute,
    ),
    Row(
        id="NORM4",
        title="batch_norm at inference cannot do without Scale or Bias",
        kernels=("batch_norm",),
        condition="`is_test` is the only flag that is set, and Scale or Bias is left out",
        when=lambda call, scale, bias: _only_infers(call) and (scale is None or bias is None),
        behaviours=(strays(SINCE_PHI, "reads another tensor in its place, or crashes"),),
        keep_old="Give both: a Scale of ones, or a Bias of zeros.",
    ),
    Row(
        id="NORM5",
        title="batch_norm passes a batch of one value through",
        kernels=("batch_norm",),
        condition="it uses batch statistics, and each channel has one value",
        when=lambda call: uses_batch(call) and _equals(terms(call), 1),
        behaviours=(
            computes(
                RELEASES, "returns X, and leaves the running statistics alone", gives=_unnormalised
            ),
        ),
    ),
    Row(
        id="NORM6",
        title="CPU builds have no sync_batch_norm",
        kernels=("sync_batch_norm",),
        condition="always",
        behaviours=(Behaviour(RELEASES, Effect.LACKS, "has no such op"),),
        keep_old="Use `batch_norm`, which has the same slots and attributes, and at inference the "
        "same result.",
    ),
    Row(
        id="NORM7",
        title="group_norm reads two spatial axes, whatever the rank",
        kernels=("group_norm",),
        condition="X has a rank below 4, or further spatial axes that are longer than 1",
        when=_has_other_planes,
        behaviours=(strays(FLUID, "leaves most of Y unwritten"),),
        covers_invalid=True,
        keep_old="There is nothing to keep: the old result was garbage.",
    ),
    Row(
        id="NORM8",
        title="group_norm takes groups that do not divide the channels",
        kernels=("group_norm",),
        condition="`groups` does not divide the channels",
        when=_has_uneven_groups,
        trigger=Trigger.INVALID,
        behaviours=(
            strays(
                FLUID,
                "leaves the statistics of groups that get no channel undefined",
                only=_runs_out_of_channels,
            ),
            computes(
                FLUID,
                "makes the last group smaller",
                gives=lambda call: _joined(
                    call, [in_one_pass(part, lanes=1) for part in _each_group(call)]
                ),
                shaped=lambda x, groups: (
                    {"out": Meta.of(x)}
                    | dict.fromkeys(_STATISTICS, Meta((x.shape[0], groups), x.dtype))
                ),
                tolerance=_uneven_tolerance,
            ),
        ),
        keep_old="Slice off the last group's channels, and normalise the two parts apart.",
        rewrite=_last_group_apart,
    ),
    Row(
        id="NORM9",
        title="A large epsilon is refused",
        kernels=("instance_norm", "group_norm"),
        condition="`epsilon` is above 0.001 for instance_norm, or above 1 for group_norm",
        when=lambda call, epsilon: epsilon > (1 if "groups" in call else float(np.float32(0.001))),
        behaviours=(refuses(FLUID),),
    ),
    Row(
        id="NORM10",
        title="p_norm takes only a positive, finite order",
        kernels=("p_norm",),
        condition="`porder` is 0, negative or infinite",
        when=lambda porder: not 0 < porder < math.inf,
        behaviours=(refuses(FLUID),),
    ),
    Row(
        id="NORM11",
        title="lrn takes no 0 for k, alpha or beta",
        kernels=("lrn",),
        condition="one of them is 0",
        when=lambda k, alpha, beta: 0 in (k, alpha, beta),
        behaviours=(refuses(BEFORE_3),),
    ),
    Row(
        id="NORM12",
        title="norm leaves out Norm at inference",
        kernels=("norm",),
        condition="`is_test` is true",
        when=lambda is_test: is_test,
        behaviours=(Behaviour(SINCE_PHI, Effect.OMITS, "writes only Out", outputs=("norm",)),),
        keep_old="Clear `is_test`.",
        about=("is_test",),
        rewrite=lambda g: g.again(is_test=False),
    ),
    Row(
        id="NORM13",
        title="An empty batch divides by zero",
        kernels=("batch_norm", "instance_norm", "affine_channel"),
        condition="X has no samples or no channels",
        when=lambda call, x: _is_empty(x.shape[0], x.shape[channel_axis(call)]),
        trigger=Trigger.EMPTY,
        behaviours=(
            Behaviour(FLUID, Effect.CRASHES, "crashes"),
            Behaviour(
                SINCE_PHI,
                Effect.CRASHES,
                "crashes in affine_channel",
                lambda call: call.kernel.name == "affine_channel",
            ),
        ),
    ),
    Row(
        id="NORM14",
        title="An empty tensor is refused",
        kernels=("batch_norm", "instance_norm", "p_norm"),
        condition="X has no elements",
        when=lambda x: _is_empty(*x.shape),
        trigger=Trigger.EMPTY,
        behaviours=(
            refuses(("2.6.2",)),
            refuses(("3.0.0",), only=lambda call: call.kernel.name != "p_norm"),
            refuses(since("3.1.1"), only=_is_batch_norm),
        ),
        no_rewrite="It would take a branch around the op for empty tensors, and a rewrite has no "
        "branches.",
    ),
    Row(
        id="NORM15",
        title="The statistics of no values are 0, or unwritten",
        kernels=("group_norm", "instance_norm", "layer_norm", "p_norm"),
        condition="what is normalised together has no elements",
        when=lambda call: _is_empty(terms(call)),
        trigger=Trigger.EMPTY,
        behaviours=(
            strays(
                since("3.1.1"),
                "leaves those of layer_norm unwritten",
                only=lambda call: call.kernel.name == "layer_norm",
            ),
            computes(since("3.1.1"), "returns 0", gives=_zero_statistics),
            computes(
                SINCE_3, "returns 0", only=lambda call: "porder" in call, gives=_zero_statistics
            ),
        ),
        no_rewrite="It would take a branch around the op for empty tensors, and a rewrite has no "
        "branches.",
    ),
    Row(
        id="NORM24",
        title="lrn of empty images crashes",
        kernels=("lrn",),
        condition="X has samples, but they have no elements",
        when=_has_empty_images,
        trigger=Trigger.EMPTY,
        behaviours=(
            Behaviour(
                RELEASES,
                Effect.CRASHES,
                "crashes if only the channels are missing",
                lambda call, x: x.shape[channel_axis(call)] == 0 and x.shape.count(0) == 1,
            ),
            Behaviour(
                SINCE_PHI, Effect.CRASHES, "crashes in NHWC", lambda call: channel_axis(call) == 3
            ),
        ),
        no_rewrite="It would take a branch around the op for empty tensors, and a rewrite has no "
        "branches.",
    ),
)
