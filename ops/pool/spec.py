"""Signatures and inference of the pools, with and without an index, maxout and their gradients."""

import math
from functools import partial
from typing import Any

from oprun.core.attributes import AttrType
from oprun.core.errors import InputError
from oprun.core.kernel import Kernel
from oprun.core.tensors import FLOATS, INT32, Array, Meta
from oprun.core.tolerance import SELECTED

from ..validation import require_choice, require_like_output, require_rank, resolved_axis
from ..windows import LAYOUTS, resolve_windows
from . import networks, reference, samples, ties, tolerance

ATTRS = {
    "kernel_size": AttrType.INTS,
    "strides": AttrType.INTS,
    "paddings": AttrType.INTS,
    "ceil_mode": AttrType.BOOL,
    "exclusive": AttrType.BOOL,
    "data_format": AttrType.STRING,
    "pooling_type": AttrType.STRING,
    "global_pooling": AttrType.BOOL,
    "adaptive": AttrType.BOOL,
    "padding_algorithm": AttrType.STRING,
}
INDEX_ATTRS = {
    name: ATTRS[name]
    for name in ("kernel_size", "strides", "paddings", "global_pooling", "adaptive", "ceil_mode")
}


def infer(rank: int, x: Meta, pooling_type: str, **attrs: Any) -> dict[str, Meta]:
    require_rank("x", x, rank + 2)
    require_choice("pooling_type", pooling_type, ("max", "avg"))
    return {"out": Meta(resolve_windows(x.shape, **attrs).out_shape, x.dtype)}


def infer_grad(rank: int, x: Meta, out: Meta, out_grad: Meta, **attrs: Any) -> dict[str, Meta]:
    require_like_output(infer(rank, x, **attrs)["out"], out=out, out_grad=out_grad)
    return {"x_grad": x}


def infer_double_grad(x: Meta, **attrs: Any) -> dict[str, Meta]:
    outputs = infer(2, x, **attrs)
    if attrs["pooling_type"] != "avg":
        raise InputError("the double grad exists only for `pooling_type` avg")
    return outputs


def resolve(x: Array, **attrs: Any) -> dict[str, Any]:
    """Two paddings for each axis, and a global window as a sliding one."""
    attrs.pop("pooling_type", None)
    windows = resolve_windows(x.shape, **attrs)
    axes = windows.axes
    resolved = {
        "kernel_size": [axis.out_length if windows.adaptive else axis.size for axis in axes],
        "strides": [axis.stride or 1 for axis in axes],
        "paddings": [pad for axis in axes for pad in (axis.pad_before, axis.pad_after)],
        "padding_algorithm": "EXPLICIT",
        "global_pooling": False,
        "data_format": LAYOUTS[len(axes)][windows.channels_last],
    }
    return {name: value for name, value in resolved.items() if name in attrs}


def _pool(rank: int) -> tuple[Kernel, Kernel]:
    forward = Kernel(
        name=f"pool{rank}d",
        inputs=("x",),
        attrs=ATTRS,
        dtypes=FLOATS,
        infer=partial(infer, rank),
        reference=reference.pool,
        tolerance=tolerance.pool,
        resolve=resolve,
        sample=partial(samples.pool, rank),
        workloads=samples.WORKLOADS[f"pool{rank}d"],
        layers=networks.LAYERS[f"pool{rank}d"],
    )
    return forward, forward.gradient(
        inputs=("x", "out", "out_grad"),
        outputs=("x_grad",),
        infer=partial(infer_grad, rank),
        reference=reference.pool_grad,
        ties=ties.pool_grad,
        tolerance=tolerance.pool_grad,
        unread=lambda pooling_type: ("x", "out") if pooling_type == "avg" else (),
    )


POOL2D, POOL2D_GRAD = _pool(2)
DOUBLE_GRAD = POOL2D.gradient(
    name="pool2d_double_grad", gradient_of=POOL2D_GRAD.name, infer=infer_double_grad
)


def infer_with_index(rank: int, x: Meta, **attrs: Any) -> dict[str, Meta]:
    require_rank("x", x, rank + 2)
    if len(attrs["paddings"]) != rank:
        raise InputError(f"`paddings` must have {rank} entries, not {list(attrs['paddings'])}")
    if math.prod(x.shape[2:]) >= 2**31:
        raise InputError("a plane of `x` has more cells than the int32 `mask` can number")
    shape = resolve_windows(x.shape, **attrs).out_shape
    return {"out": Meta(shape, x.dtype), "mask": Meta(shape, INT32)}


def infer_with_index_grad(
    rank: int, x: Meta, mask: Meta, out_grad: Meta, **attrs: Any
) -> dict[str, Meta]:
    forward = infer_with_index(rank, x, **attrs)
    require_like_output(forward["mask"], mask=mask)
    require_like_output(forward["out"], out_grad=out_grad)
    return {"x_grad": x}


def check_mask(x: Array, mask: Array) -> None:
    cells = math.prod(x.shape[2:])
    for entry in (mask.min(initial=0), mask.max(initial=0)):
        if not -1 <= entry < cells:
            raise InputError(f"`mask` holds {entry}, but must lie in [-1, {cells}) for this plane")


def _pool_with_index(rank: int) -> tuple[Kernel, Kernel]:
    forward = Kernel(
        name=f"max_pool{rank}d_with_index",
        inputs=("x",),
        attrs=INDEX_ATTRS,
        outputs=("out", "mask"),
        dtypes=FLOATS,
        reference=reference.max_pool_with_index,
        ties=ties.max_pool_with_index,
        resolve=resolve,
        infer=partial(infer_with_index, rank),
        tolerance=SELECTED,
        sample=partial(samples.max_pool_with_index, rank),
        workloads=samples.WORKLOADS[f"max_pool{rank}d_with_index"],
        layers=networks.LAYERS[f"max_pool{rank}d_with_index"],
    )
    return forward, forward.gradient(
        inputs=("x", "mask", "out_grad"),
        outputs=("x_grad",),
        infer=partial(infer_with_index_grad, rank),
        reference=reference.max_pool_with_index_grad,
        check_values=check_mask,
        unread=lambda: ("x",),
        tolerance=tolerance.max_pool_with_index_grad,
    )


def infer_maxout(x: Meta, groups: int, axis: int) -> dict[str, Meta]:
    require_rank("x", x, 4)
    if axis not in (1, 3, -1):
        raise InputError(f"`axis` must be 1, 3 or -1, not {axis}")
    if groups < 2:
        raise InputError(f"`groups` must be at least 2, not {groups}")
    if x.shape[axis] % groups > 0:
        raise InputError(f"`groups` ({groups}) must divide the {x.shape[axis]} channels of `x`")
    shape = list(x.shape)
    shape[axis] //= groups
    return {"out": Meta(tuple(shape), x.dtype)}


def infer_maxout_grad(
    x: Meta, out: Meta, out_grad: Meta, groups: int, axis: int
) -> dict[str, Meta]:
    require_like_output(infer_maxout(x, groups, axis)["out"], out=out, out_grad=out_grad)
    return {"x_grad": x}


MAXOUT = Kernel(
    name="maxout",
    inputs=("x",),
    attrs={"groups": AttrType.INT, "axis": AttrType.INT},
    dtypes=FLOATS,
    reference=reference.maxout,
    infer=infer_maxout,
    resolve=resolved_axis,
    misread=lambda axis: {"axis": 3 if axis == 1 else 1},
    tolerance=SELECTED,
    sample=samples.maxout,
    workloads=samples.WORKLOADS["maxout"],
    layers=networks.LAYERS["maxout"],
)

KERNELS = (
    POOL2D,
    POOL2D_GRAD,
    DOUBLE_GRAD,
    *_pool(3),
    *_pool_with_index(2),
    *_pool_with_index(3),
    MAXOUT,
    MAXOUT.gradient(
        inputs=("x", "out", "out_grad"),
        outputs=("x_grad",),
        reference=reference.maxout_grad,
        ties=ties.maxout_grad,
        infer=infer_maxout_grad,
        tolerance=SELECTED,
    ),
)
