"""Signatures and inference of transpose and its gradient."""

from oprun.core.attributes import AttrType
from oprun.core.errors import InputError
from oprun.core.kernel import Kernel
from oprun.core.tensors import ALL_DTYPES, Meta, Shape
from oprun.core.tolerance import MOVED

from ..validation import resolved_axis
from . import networks, reference, samples


def permutation(axis: Shape, rank: int) -> Shape:
    """`axis` without negative entries."""
    wrapped = tuple(entry + rank if entry < 0 else entry for entry in axis)
    if sorted(wrapped) != list(range(rank)):
        raise InputError(f"`axis` must name each of the {rank} dimensions once, not {list(axis)}")
    return wrapped


def inverse_permutation(axis: Shape, rank: int) -> Shape:
    return tuple(map(permutation(axis, rank).index, range(rank)))


def infer(x: Meta, axis: Shape) -> dict[str, Meta]:
    return {"out": Meta(tuple(x.shape[d] for d in permutation(axis, x.ndim)), x.dtype)}


def infer_grad(out_grad: Meta, axis: Shape) -> dict[str, Meta]:
    return {"x_grad": infer(out_grad, inverse_permutation(axis, out_grad.ndim))["out"]}


TRANSPOSE = Kernel(
    name="transpose",
    resolve=resolved_axis,
    inputs=("x",),
    attrs={"axis": AttrType.INTS},
    dtypes=ALL_DTYPES,
    reference=reference.transpose,
    infer=infer,
    tolerance=MOVED,
    sample=samples.transpose,
    workloads=samples.WORKLOADS,
    layers=networks.LAYERS,
)

KERNELS = (
    TRANSPOSE,
    TRANSPOSE.gradient(
        inputs=("out_grad",),
        outputs=("x_grad",),
        reference=reference.transpose_grad,
        infer=infer_grad,
        tolerance=MOVED,
    ),
)
