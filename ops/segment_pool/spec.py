"""Signatures and inference of segment_pool and its gradient."""

import numpy as np

from oprun.core.attributes import AttrType
from oprun.core.errors import InputError
from oprun.core.kernel import Kernel
from oprun.core.tensors import OPEN, Array, Meta, dtypes, fits, shape_text

from ..validation import require_choice, require_dtype, require_index_dtype, require_like_output
from . import networks, reference, samples, tolerance


def infer(x: Meta, segment_ids: Meta, pooltype: str) -> dict[str, Meta]:
    require_choice("pooltype", pooltype, samples.POOLTYPES)
    require_index_dtype("segment_ids", segment_ids)
    if x.ndim == 0:
        raise InputError("`x` has rank 0, and so no rows")
    if not fits(segment_ids.shape[:1], x.shape[:1]) or set(segment_ids.shape[1:]) - {1, OPEN}:
        raise InputError(
            f"`segment_ids` must hold one id for each of the {x.shape[0]} rows of `x`, "
            f"but is {shape_text(segment_ids.shape)}"
        )
    outputs = {"out": Meta((OPEN, *x.shape[1:]), x.dtype)}
    if pooltype == "MEAN":
        outputs["summed_ids"] = Meta((OPEN, 1), x.dtype)
    return outputs


def infer_grad(
    x: Meta, segment_ids: Meta, out: Meta, summed_ids: Meta | None, out_grad: Meta, pooltype: str
) -> dict[str, Meta]:
    require_like_output(infer(x, segment_ids, pooltype)["out"], out=out, out_grad=out_grad)
    if summed_ids is not None:
        require_dtype("summed_ids", summed_ids, x.dtype)
    return {"x_grad": x}


def segment_count(segment_ids: Array) -> int:
    return int(segment_ids.item(-1)) + 1 if segment_ids.size else 0


def check_ids(segment_ids: Array) -> None:
    ids = segment_ids.ravel()
    falls = ids[1:] < ids[:-1]
    if np.count_nonzero(falls):
        row = int(falls.argmax()) + 1
        raise InputError(
            f"`segment_ids` must not decrease, but row {row} has {ids[row]} after {ids[row - 1]}"
        )
    if ids.size and ids.item(0) < 0:
        raise InputError(f"`segment_ids` must not be negative, but holds {ids[0]}")


def check_ids_and_rows(x: Array, segment_ids: Array, out: Array, out_grad: Array) -> None:
    check_ids(segment_ids)
    count = segment_count(segment_ids)
    if not len(out) == len(out_grad) == count:
        require_like_output(
            Meta((count, *x.shape[1:]), x.dtype),
            out=Meta(out.shape, out.dtype),
            out_grad=Meta(out_grad.shape, out_grad.dtype),
        )


def unread_by_grad(pooltype: str) -> tuple[str, ...]:
    return ("summed_ids",) if pooltype in ("MAX", "MIN") else ("summed_ids", "x", "out")


SEGMENT_POOL = Kernel(
    name="segment_pool",
    inputs=("x", "segment_ids"),
    attrs={"pooltype": AttrType.STRING},
    outputs=("out", "summed_ids"),
    dtypes=dtypes("float16 bfloat16 float32 float64 int32 int64"),
    reference=reference.segment_pool,
    infer=infer,
    check_values=check_ids,
    open_size=segment_count,
    tolerance=tolerance.segment_pool,
    sample=samples.segment_pool,
    workloads=samples.WORKLOADS,
    layers=networks.LAYERS,
    workload_inputs=samples.workload_inputs,
)

KERNELS = (
    SEGMENT_POOL,
    SEGMENT_POOL.gradient(
        inputs=("x", "segment_ids", "out", "summed_ids", "out_grad"),
        optional=("summed_ids",),
        outputs=("x_grad",),
        reference=reference.segment_pool_grad,
        infer=infer_grad,
        check_values=check_ids_and_rows,
        tolerance=tolerance.segment_pool_grad,
        unread=unread_by_grad,
    ),
)
