"""Signatures and inference of take_along_axis, put_along_axis and their gradients."""

from oprun.core.attributes import AttrType
from oprun.core.errors import InputError
from oprun.core.kernel import Kernel
from oprun.core.tensors import FLOATS, Array, Meta, dtypes, shape_text
from oprun.core.tolerance import MOVED

from ..validation import (
    require_choice,
    require_dtype,
    require_index_dtype,
    require_like_output,
    require_rank,
    resolved_axis,
    wrap_axis,
)
from . import networks, reference, samples, ties, tolerance

DTYPES = FLOATS + dtypes("uint8 int16 int32 int64")
LINEAR = ("assign", "add", "mean")
"""The reductions whose gradient does not depend on the values."""


def infer_take(x: Meta, index: Meta, axis: int) -> dict[str, Meta]:
    axis = wrap_axis(axis, x.ndim)
    require_index_dtype("index", index)
    require_rank("index", index, x.ndim)
    for dimension, (size, most) in enumerate(zip(index.shape, x.shape, strict=True)):
        if dimension != axis and size > most:
            raise InputError(
                f"`index` ({shape_text(index.shape)}) is larger than `x` ({shape_text(x.shape)}) "
                f"in dimension {dimension}; only along `axis` may it be"
            )
    return {"out": Meta(index.shape, x.dtype)}


def infer_take_grad(x: Meta, index: Meta, out_grad: Meta, axis: int) -> dict[str, Meta]:
    require_like_output(infer_take(x, index, axis)["out"], out_grad=out_grad)
    return {"x_grad": x}


def infer_put(x: Meta, index: Meta, value: Meta, axis: int, reduce: str) -> dict[str, Meta]:
    infer_take(x, index, axis)
    require_choice("reduce", reduce, samples.REDUCTIONS)
    require_dtype("value", value, x.dtype)
    require_rank("value", value, index.ndim)
    if any(size < least for size, least in zip(value.shape, index.shape, strict=True)):
        raise InputError(
            f"`value` ({shape_text(value.shape)}) must be at least as large as "
            f"`index` ({shape_text(index.shape)}) in every dimension"
        )
    return {"out": x}


def infer_put_grad(
    x: Meta,
    index: Meta,
    value: Meta | None,
    out: Meta | None,
    out_grad: Meta,
    axis: int,
    reduce: str,
) -> dict[str, Meta]:
    value_grad = value or Meta(index.shape, x.dtype)
    forward = infer_put(x, index, value_grad, axis, reduce)
    require_like_output(forward["out"], out=out, out_grad=out_grad)
    if reduce not in LINEAR and (value is None or out is None):
        raise InputError(f"the gradient of `reduce` {reduce} needs the inputs `value` and `out`")
    return {"x_grad": x, "value_grad": value_grad}


def check_index(x: Array, index: Array, axis: int) -> None:
    size = x.shape[axis]
    for entry in (int(index.min()), int(index.max())) if index.size else ():
        if not -size <= entry < size:
            raise InputError(
                f"`index` holds {entry}, outside [{-size}, {size}) for dimension {axis} of `x`"
            )


TAKE = Kernel(
    name="take_along_axis",
    resolve=resolved_axis,
    inputs=("x", "index"),
    attrs={"axis": AttrType.INT},
    dtypes=DTYPES,
    reference=reference.take_along_axis,
    infer=infer_take,
    check_values=check_index,
    tolerance=MOVED,
    sample=samples.take,
    workloads=samples.TAKE_WORKLOADS,
    layers=networks.TAKE_LAYERS,
    workload_inputs=samples.take_inputs,
)
PUT = Kernel(
    name="put_along_axis",
    resolve=resolved_axis,
    inputs=("x", "index", "value"),
    attrs={"axis": AttrType.INT, "reduce": AttrType.STRING, "include_self": AttrType.BOOL},
    dtypes=DTYPES,
    reference=reference.put_along_axis,
    ties=ties.put_along_axis,
    infer=infer_put,
    check_values=check_index,
    tolerance=tolerance.put,
    sample=samples.put,
    workloads=samples.PUT_WORKLOADS,
    layers=networks.PUT_LAYERS,
    workload_inputs=samples.put_inputs,
)

KERNELS = (
    TAKE,
    TAKE.gradient(
        inputs=("x", "index", "out_grad"),
        outputs=("x_grad",),
        reference=reference.take_along_axis_grad,
        infer=infer_take_grad,
        tolerance=tolerance.take_grad,
        unread=lambda: ("x",),
    ),
    PUT,
    PUT.gradient(
        inputs=("x", "index", "value", "out", "out_grad"),
        optional=("value", "out"),
        outputs=("x_grad", "value_grad"),
        reference=reference.put_along_axis_grad,
        ties=ties.put_along_axis_grad,
        infer=infer_put_grad,
        tolerance=tolerance.put_grad,
        unread=lambda reduce: ("x", "value", "out") if reduce in LINEAR else (),
    ),
)
