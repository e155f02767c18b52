"""Signatures and inference of maxout and its gradient."""

from oprun.core.attributes import AttrType
from oprun.core.errors import InputError
from oprun.core.kernel import Kernel
from oprun.core.tensors import FLOATS, Meta
from oprun.core.tolerance import SELECTED

from ..validation import require_like_output, require_rank
from . import reference, samples, ties


def infer(x: Meta, groups: int, axis: int) -> dict[str, Meta]:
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


def infer_grad(x: Meta, out: Meta, out_grad: Meta, groups: int, axis: int) -> dict[str, Meta]:
    require_like_output(infer(x, groups, axis)["out"], out=out, out_grad=out_grad)
    return {"x_grad": x}


MAXOUT = Kernel(
    name="maxout",
    inputs=("x",),
    attrs={"groups": AttrType.INT, "axis": AttrType.INT},
    dtypes=FLOATS,
    reference=reference.maxout,
    infer=infer,
    misread=lambda axis: {"axis": 3 if axis == 1 else 1},
    tolerance=SELECTED,
    sample=samples.maxout,
    workloads=samples.WORKLOADS,
)

KERNELS = (
    MAXOUT,
    MAXOUT.gradient(
        inputs=("x", "out", "out_grad"),
        outputs=("x_grad",),
        reference=reference.maxout_grad,
        ties=ties.maxout_grad,
        infer=infer_grad,
        tolerance=SELECTED,
    ),
)
