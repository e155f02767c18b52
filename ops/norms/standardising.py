"""The norms that take off a mean, divide by a deviation, and then scale and shift."""

import math
from typing import Any

import numpy as np

from oprun.core.call import Call
from oprun.core.errors import InputError
from oprun.core.kernel import kernel
from oprun.core.tensors import FLOATS, Array, Meta, Shape, accumulator, differ
from oprun.core.tolerance import MOVED, Tolerance, rounding_error, sums

from ..validation import require_choice, require_dtype, require_shape
from . import samples
from .moments import Moments, errors, moments

_LAYOUTS = ("NCHW", "NHWC")
_BATCH_OUTPUTS = (
    *("out", "mean_out", "variance_out"),
    *("saved_mean", "saved_variance", "reserve_space"),
)


def _channel_axis(layout: str) -> int:
    return 1 if layout.upper() == "NCHW" else -1


def _along_channels(x: Array, layout: str) -> Shape:
    """The shape in which a value for each channel broadcasts against `x`."""
    return (-1, *[1] * (x.ndim - 2)) if _channel_axis(layout) == 1 else (-1,)


def _affine(x: Array, scale: Array | None, bias: Array | None, shape: Shape) -> Array:
    scaled = x if scale is None else x * scale.reshape(shape)
    return scaled if bias is None else scaled + bias.reshape(shape)


def _affine_tolerance(call: Call, error: Array, shape: Shape) -> Tolerance:
    """From the error of the standardised values."""
    wide = call.widened()
    scale, bias = (None if wide[name] is None else np.abs(wide[name]) for name in ("scale", "bias"))
    shift = None if bias is None else rounding_error(call.dtype, 2, bias)
    return Tolerance(_affine(error, scale, shift, shape))


def _require_rank(x: Meta, most: int = 9) -> None:
    if not 2 <= x.ndim <= most:
        raise InputError(f"`x` must have a rank from 2 to {most}, not {x.ndim}")


def _require_epsilon(epsilon: float, most: float = math.inf) -> None:
    if not 0 <= epsilon <= np.float32(most):
        raise InputError(f"`epsilon` must lie in [0, {most:g}], not {epsilon:g}")


def _require_weights(x: Meta, count: int, **weights: Meta | None) -> None:
    """Beside data of a half type, they may be float32."""
    for name, meta in weights.items():
        if meta is not None:
            require_shape(name, meta, (count,))
            if meta.dtype != accumulator(x.dtype):
                require_dtype(name, meta, x.dtype)


def _channels(x: Meta, layout: str, layouts: tuple[str, ...] = _LAYOUTS) -> int:
    if layout.upper() not in map(str.upper, layouts):
        require_choice("data_layout", layout, layouts)
    return x.shape[_channel_axis(layout)]


def _uses_batch(is_test: bool, use_global_stats: bool, trainable_statistics: bool) -> bool:
    return (trainable_statistics or not is_test) and not use_global_stats


def _but_channels(x: Array, layout: str) -> tuple[int, ...]:
    return tuple(axis for axis in range(x.ndim) if axis != _channel_axis(layout) % x.ndim)


def _infer_batch_norm(
    x: Meta,
    mean: Meta,
    variance: Meta,
    scale: Meta | None,
    bias: Meta | None,
    epsilon: float,
    data_layout: str,
    call: Call,
) -> dict[str, Meta]:
    _require_rank(x, 5)
    _require_epsilon(epsilon, 0.001)
    count = _channels(x, data_layout)
    _require_weights(x, count, mean=mean, variance=variance, scale=scale, bias=bias)
    outputs = {"out": x, "mean_out": mean, "variance_out": variance}
    if not call.invoke(_uses_batch):
        return outputs
    if call.kernel.name == "sync_batch_norm":
        raise InputError("batch statistics span several devices; set `is_test`")
    saved = Meta((count,), accumulator(x.dtype))
    return outputs | {"saved_mean": saved, "saved_variance": saved}


def _batch_norm_tolerance(
    call: Call, momentum: float, epsilon: float, data_layout: str
) -> dict[str, Tolerance]:
    wide = call.widened()
    x, shape = wide["x"], _along_channels(wide["x"], data_layout)
    if not call.invoke(_uses_batch):
        size = np.abs(x) + np.abs(wide["mean"]).reshape(shape)
        size /= np.sqrt(wide["variance"] + epsilon).reshape(shape)
        out = _affine_tolerance(call, rounding_error(call.dtype, 4, size), shape)
        return {"out": out, "mean_out": MOVED, "variance_out": MOVED}
    found = errors(x, _but_channels(x, data_layout), epsilon, call.dtype)

    def running(old: Array, error: Array) -> Tolerance:
        kept = rounding_error(call.dtype, 2, np.abs(old * momentum))
        return Tolerance(kept + 2 * abs(1 - momentum) * error.ravel())

    return {
        "out": _affine_tolerance(call, found.standardised, shape),
        "mean_out": running(wide["mean"], found.mean),
        "variance_out": running(wide["variance"], found.variance),
        "saved_mean": Tolerance(found.mean.ravel()),
        "saved_variance": Tolerance(found.inverse_deviation.ravel()),
    }


_BATCH_NORM: dict[str, Any] = {
    "infer": _infer_batch_norm,
    "outputs": _BATCH_OUTPUTS,
    "sizes": ("momentum",),
    "dtypes": FLOATS,
    "tolerance": _batch_norm_tolerance,
}


@kernel("sync_batch_norm", sample=samples.sync_batch_norm, **_BATCH_NORM)
@kernel(sample=samples.batch_norm, **_BATCH_NORM)
def batch_norm(
    x: Array,
    mean: Array,
    variance: Array,
    scale: Array | None,
    bias: Array | None,
    is_test: bool,
    momentum: float,
    epsilon: float,
    data_layout: str,
    use_global_stats: bool,
    trainable_statistics: bool,
) -> dict[str, Array]:
    shape = _along_channels(x, data_layout)
    if not _uses_batch(is_test, use_global_stats, trainable_statistics):
        stored = Moments(mean.reshape(shape), variance.reshape(shape))
        out = _affine(stored.standardise(x, epsilon), scale, bias, shape)
        return {"out": out, "mean_out": mean, "variance_out": variance}
    batch = moments(x, _but_channels(x, data_layout))
    return {
        "out": _affine(batch.standardise(x, epsilon), scale, bias, shape),
        "mean_out": momentum * mean + (1 - momentum) * batch.mean.ravel(),
        "variance_out": momentum * variance + (1 - momentum) * batch.variance.ravel(),
        "saved_mean": batch.mean.ravel(),
        "saved_variance": batch.inverse_deviation(epsilon).ravel(),
    }


def _statistics(x: Meta, shape: Shape, *names: str) -> dict[str, Meta]:
    return {"out": x} | dict.fromkeys(names, Meta(shape, accumulator(x.dtype)))


def _infer_layer_norm(
    x: Meta, scale: Meta | None, bias: Meta | None, epsilon: float, begin_norm_axis: int
) -> dict[str, Meta]:
    _require_rank(x)
    _require_epsilon(epsilon, 0.001)
    if not 0 < begin_norm_axis < x.ndim:
        raise InputError(f"`begin_norm_axis` must lie in [1, {x.ndim}), not {begin_norm_axis}")
    _require_weights(x, math.prod(x.shape[begin_norm_axis:]), scale=scale, bias=bias)
    return _statistics(x, x.shape[:begin_norm_axis], "mean", "variance")


def _layer_norm_tolerance(call: Call, epsilon: float, begin_norm_axis: int) -> dict[str, Tolerance]:
    x = call.widened()["x"]
    found = errors(x, tuple(range(begin_norm_axis, x.ndim)), epsilon, call.dtype)
    return {
        "out": _affine_tolerance(call, found.standardised, x.shape[begin_norm_axis:]),
        "mean": Tolerance(found.mean.reshape(x.shape[:begin_norm_axis])),
        "variance": Tolerance(found.variance.reshape(x.shape[:begin_norm_axis])),
    }


@kernel(
    infer=_infer_layer_norm,
    outputs=("out", "mean", "variance"),
    dtypes=FLOATS,
    tolerance=_layer_norm_tolerance,
    sample=samples.layer_norm,
)
def layer_norm(
    x: Array, scale: Array | None, bias: Array | None, epsilon: float, begin_norm_axis: int
) -> dict[str, Array]:
    rows = moments(x, tuple(range(begin_norm_axis, x.ndim)))
    return {
        "out": _affine(rows.standardise(x, epsilon), scale, bias, x.shape[begin_norm_axis:]),
        "mean": rows.mean.reshape(x.shape[:begin_norm_axis]),
        "variance": rows.variance.reshape(x.shape[:begin_norm_axis]),
    }


def _infer_group_norm(
    x: Meta, scale: Meta | None, bias: Meta | None, epsilon: float, groups: int, data_layout: str
) -> dict[str, Meta]:
    _require_rank(x)
    _require_epsilon(epsilon)
    count = _channels(x, data_layout)
    if groups < 1 or count < groups or differ(count % groups, 0):
        raise InputError(f"`groups` must divide the {count} channels, and {groups} does not")
    _require_weights(x, count, scale=scale, bias=bias)
    return _statistics(x, (x.shape[0], groups), "mean", "variance")


def _grouped(x: Array, groups: int, layout: str) -> tuple[Array, tuple[int, ...]]:
    """With an axis for the groups, and the axes that lie within a group."""
    if _channel_axis(layout) == 1:
        return x.reshape(len(x), groups, math.prod(x.shape[1:]) // groups), (2,)
    return x.reshape(len(x), math.prod(x.shape[1:-1]), groups, x.shape[-1] // groups), (1, 3)


def _group_norm_tolerance(
    call: Call, epsilon: float, groups: int, data_layout: str
) -> dict[str, Tolerance]:
    x = call.widened()["x"]
    found = errors(*_grouped(x, groups, data_layout), epsilon, call.dtype)
    shape = _along_channels(x, data_layout)
    return {
        "out": _affine_tolerance(call, found.standardised.reshape(x.shape), shape),
        "mean": Tolerance(found.mean.reshape(-1, groups)),
        "variance": Tolerance(found.variance.reshape(-1, groups)),
    }


@kernel(
    infer=_infer_group_norm,
    outputs=("out", "mean", "variance"),
    dtypes=FLOATS,
    tolerance=_group_norm_tolerance,
    sample=samples.group_norm,
)
def group_norm(
    x: Array, scale: Array | None, bias: Array | None, epsilon: float, groups: int, data_layout: str
) -> dict[str, Array]:
    grouped, axes = _grouped(x, groups, data_layout)
    each = moments(grouped, axes)
    standardised = each.standardise(grouped, epsilon).reshape(x.shape)
    return {
        "out": _affine(standardised, scale, bias, _along_channels(x, data_layout)),
        "mean": each.mean.reshape(-1, groups),
        "variance": each.variance.reshape(-1, groups),
    }


def _infer_instance_norm(
    x: Meta, scale: Meta | None, bias: Meta | None, epsilon: float
) -> dict[str, Meta]:
    _require_rank(x, 5)
    _require_epsilon(epsilon)
    _require_weights(x, x.shape[1], scale=scale, bias=bias)
    return _statistics(x, (x.shape[0] * x.shape[1],), "saved_mean", "saved_variance")


def _instance_norm_tolerance(call: Call, epsilon: float) -> dict[str, Tolerance]:
    x = call.widened()["x"]
    found = errors(x, tuple(range(2, x.ndim)), epsilon, call.dtype)
    return {
        "out": _affine_tolerance(call, found.standardised, _along_channels(x, "NCHW")),
        "saved_mean": Tolerance(found.mean.ravel()),
        "saved_variance": Tolerance(found.inverse_deviation.ravel()),
    }


@kernel(
    infer=_infer_instance_norm,
    outputs=("out", "saved_mean", "saved_variance"),
    dtypes=FLOATS,
    tolerance=_instance_norm_tolerance,
    sample=samples.instance_norm,
)
def instance_norm(
    x: Array, scale: Array | None, bias: Array | None, epsilon: float
) -> dict[str, Array]:
    planes = moments(x, tuple(range(2, x.ndim)))
    return {
        "out": _affine(planes.standardise(x, epsilon), scale, bias, _along_channels(x, "NCHW")),
        "saved_mean": planes.mean.ravel(),
        "saved_variance": planes.inverse_deviation(epsilon).ravel(),
    }


def _infer_affine_channel(x: Meta, scale: Meta, bias: Meta, data_layout: str) -> Meta:
    _require_rank(x)
    count = _channels(x, data_layout, (*_LAYOUTS, "AnyLayout"))
    _require_weights(x, count, scale=scale, bias=bias)
    return x


@kernel(
    infer=_infer_affine_channel,
    dtypes=FLOATS,
    tolerance=sums(lambda: 2),
    sample=samples.affine_channel,
)
def affine_channel(x: Array, scale: Array, bias: Array, data_layout: str) -> Array:
    """AnyLayout, the default, is channels last."""
    return _affine(x, scale, bias, _along_channels(x, data_layout))
