"""Which values a norm takes together, and group_norm's way of summing them."""

import math

import numpy as np

from oprun.core.call import Call
from oprun.core.tensors import Array
from oprun.core.tolerance import Tolerance

from ..c_arithmetic import running_sum


def channel_axis(call: Call) -> int:
    if "data_format" in call:
        return 3 if call["data_format"].upper() == "NHWC" else 1
    return 1 if call.get("data_layout", "NCHW").upper() == "NCHW" else call.x.ndim - 1


def uses_batch(call: Call) -> bool:
    return (call["trainable_statistics"] or not call["is_test"]) and not call["use_global_stats"]


def reduced_axes(call: Call) -> tuple[int, ...]:
    """For group_norm, they hold all the groups."""
    axes = tuple(range(call.x.ndim))
    match call.kernel.name:
        case "batch_norm":
            return tuple(axis for axis in axes if axis != channel_axis(call) and uses_batch(call))
        case "layer_norm":
            return axes[call["begin_norm_axis"] :]
        case "group_norm":
            return axes[1:]
        case "instance_norm":
            return axes[2:]
    return axes if call.get("asvector") else (axes[call["axis"]],)


def terms(call: Call) -> int:
    """How many values go into one statistic."""
    count: int = math.prod(call.x.shape[axis] for axis in reduced_axes(call))
    return count // int(call.get("groups", 1))


def own_bounds(call: Call) -> dict[str, Tolerance]:
    """The op's tolerance, by output."""
    assert callable(call.kernel.tolerance)
    return call.kernel.by_output(call.invoke(call.kernel.tolerance))


def _sum_in_lanes(values: Array, lanes: int) -> Array:
    """Over the last two axes: each channel's lanes, and then its last few values one by one."""
    whole = values.shape[-1] // lanes * lanes if lanes > 1 else 0
    blocks = values[..., :whole].reshape(*values.shape[:-1], whole // lanes, lanes)
    totals = running_sum(blocks.swapaxes(-1, -2), values.dtype)
    parts = np.concatenate([totals, values[..., whole:]], -1)
    return running_sum(parts.reshape(*values.shape[:2], math.prod(parts.shape[2:])), values.dtype)


def in_one_pass(call: Call, lanes: int, least: float = -math.inf) -> dict[str, Array]:
    """group_norm with E[x²] - E[x]² for the variance, which is kept from falling below `least`."""
    x = np.moveaxis(call.x, channel_axis(call), 1)
    grouped = x.reshape(
        len(x), call["groups"], x.shape[1] // call["groups"], math.prod(x.shape[2:])
    )
    mean = _sum_in_lanes(grouped, lanes) / terms(call)
    variance = np.maximum(_sum_in_lanes(grouped**2, lanes) / terms(call) - mean**2, least)
    inverse = 1 / np.sqrt(variance + call["epsilon"])
    out = (grouped - mean[..., None, None]) * inverse[..., None, None]
    out = np.moveaxis(out.reshape(x.shape), 1, -1)
    out = out * call["scale"] if "scale" in call else out
    out = out + call["bias"] if "bias" in call else out
    return {"out": np.moveaxis(out, -1, channel_axis(call)), "mean": mean, "variance": variance}
