"""Signatures and inference of max_pool2d_with_index, max_pool3d_with_index and their gradients."""

import math
from functools import partial
from typing import Any

import numpy as np

from oprun.core.attributes import AttrType
from oprun.core.errors import InputError
from oprun.core.kernel import Kernel
from oprun.core.tensors import FLOATS, Array, Meta, widen
from oprun.core.tolerance import SELECTED, Tolerance, summed

from ..validation import require_like_output, require_rank
from ..windows import resolve_windows
from . import reference, samples, ties

ATTRS = {
    "kernel_size": AttrType.INTS,
    "strides": AttrType.INTS,
    "paddings": AttrType.INTS,
    "global_pooling": AttrType.BOOL,
    "adaptive": AttrType.BOOL,
    "ceil_mode": AttrType.BOOL,
}
MASK_DTYPE = np.dtype(np.int32)


def infer(rank: int, x: Meta, **attrs: Any) -> dict[str, Meta]:
    require_rank("x", x, rank + 2)
    if len(attrs["paddings"]) != rank:
        raise InputError(f"`paddings` must have {rank} entries, not {list(attrs['paddings'])}")
    if math.prod(x.shape[2:]) >= 2**31:
        raise InputError("a plane of `x` has more cells than the int32 `mask` can number")
    shape = resolve_windows(x.shape, **attrs).out_shape
    return {"out": Meta(shape, x.dtype), "mask": Meta(shape, MASK_DTYPE)}


def infer_grad(rank: int, x: Meta, mask: Meta, out_grad: Meta, **attrs: Any) -> dict[str, Meta]:
    forward = infer(rank, x, **attrs)
    require_like_output(forward["mask"], mask=mask)
    require_like_output(forward["out"], out_grad=out_grad)
    return {"x_grad": x}


def check_mask(x: Array, mask: Array) -> None:
    cells = math.prod(x.shape[2:])
    for entry in (mask.min(initial=0), mask.max(initial=0)):
        if not -1 <= entry < cells:
            raise InputError(f"`mask` holds {entry}, but must lie in [-1, {cells}) for this plane")


def grad_tolerance(x: Array, mask: Array, out_grad: Array) -> dict[str, Tolerance]:
    terms = reference.max_pool_with_index_grad(x, mask, np.ones(mask.shape))
    magnitude = reference.max_pool_with_index_grad(x, mask, np.abs(widen(out_grad)))
    return {"x_grad": summed(x.dtype, terms, magnitude)}


def _pool_with_index(rank: int) -> tuple[Kernel, Kernel]:
    forward = Kernel(
        name=f"max_pool{rank}d_with_index",
        inputs=("x",),
        attrs=ATTRS,
        outputs=("out", "mask"),
        dtypes=FLOATS,
        reference=reference.max_pool_with_index,
        ties=ties.max_pool_with_index,
        infer=partial(infer, rank),
        tolerance=SELECTED,
        sample=partial(samples.max_pool_with_index, rank),
        workloads=samples.WORKLOADS[rank],
    )
    return forward, forward.gradient(
        inputs=("x", "mask", "out_grad"),
        outputs=("x_grad",),
        infer=partial(infer_grad, rank),
        reference=reference.max_pool_with_index_grad,
        check_values=check_mask,
        unread=lambda: ("x",),
        tolerance=grad_tolerance,
    )


KERNELS = (*_pool_with_index(2), *_pool_with_index(3))
