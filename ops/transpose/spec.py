"""Signatures and inference of transpose and its gradient."""

from oprun.errors import InputError
from oprun.kernel import AttrType, Kernel
from oprun.sampling import Draw, Sample, Workload
from oprun.tensors import ALL_DTYPES, MAX_RANK, DType, Meta, Shape
from oprun.tolerance import MOVED, always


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


def sample(draw: Draw, dtype: DType) -> Sample:
    rank = draw.integer(2, 4) if draw.chance(0.7) else draw.integer(0, MAX_RANK)
    unused = list(range(rank))
    axis = [unused.pop(draw.integer(0, len(unused) - 1)) for _ in range(rank)]
    if draw.chance(0.25):
        axis = [entry - rank if draw.chance(0.5) else entry for entry in axis]
    return Sample({"x": draw.values(draw.shape(rank), dtype)}, {"axis": axis})


TRANSPOSE = Kernel(
    name="transpose",
    inputs=("x",),
    attrs={"axis": AttrType.INTS},
    outputs=("out",),
    dtypes=ALL_DTYPES,
    infer=infer,
    tolerance=always(out=MOVED),
    sample=sample,
    workloads=(
        Workload("nchw-nhwc", (4, 19, 513, 513), {"axis": [0, 2, 3, 1]}),
        Workload("batched-2d", (16, 128, 256), {"axis": [0, 2, 1]}),
        Workload("swap-pairs", (4, 12, 512, 896), {"axis": [2, 3, 0, 1]}),
        Workload("square", (4096, 4096), {"axis": [1, 0]}),
    ),
)

KERNELS = (
    TRANSPOSE,
    TRANSPOSE.gradient(
        inputs=("out_grad",), outputs=("x_grad",), infer=infer_grad, tolerance=always(x_grad=MOVED)
    ),
)
