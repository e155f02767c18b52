"""The refusals that several ops share."""

from collections.abc import Sequence

from oprun.core.call import Call
from oprun.core.errors import InputError
from oprun.core.tensors import INDICES, DType, Meta, Shape, fits, shape_text


def wrap_axis(axis: int, rank: int, name: str = "axis") -> int:
    if rank == 0:
        raise InputError("`x` has rank 0, and so no axis")
    if not -rank <= axis < rank:
        raise InputError(f"`{name}` must lie in [{-rank}, {rank}) for rank {rank}, not {axis}")
    return axis % rank


def resolved_axis(call: Call, axis: int | Sequence[int]) -> dict[str, int | list[int]]:
    """A `Kernel.resolve` for one axis of the first input, or several."""
    rank = call.x.ndim
    return {"axis": axis % rank if isinstance(axis, int) else [entry % rank for entry in axis]}


def require_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f"`{name}` must be one of {', '.join(choices)}, not {value!r}")


def require_rank(name: str, meta: Meta, rank: int) -> None:
    if meta.ndim != rank:
        raise InputError(
            f"`{name}` must have rank {rank}, not {meta.ndim} (it is {shape_text(meta.shape)})"
        )


def require_shape(name: str, meta: Meta, shape: Shape) -> None:
    if not fits(meta.shape, shape):
        raise InputError(f"`{name}` must be {shape_text(shape)}, not {shape_text(meta.shape)}")


def require_index_dtype(name: str, meta: Meta) -> None:
    if meta.dtype not in INDICES:
        raise InputError(f"`{name}` must be int32 or int64, not {meta.dtype}")


def require_dtype(name: str, meta: Meta, dtype: DType) -> None:
    if meta.dtype != dtype:
        raise InputError(f"`{name}` must be {dtype} in this call, not {meta.dtype}")


def require_like_output(output: Meta, **tensors: Meta | None) -> None:
    """A gradient's inputs that stand for the forward output must look like it."""
    for name, meta in tensors.items():
        if meta is None:
            continue
        require_dtype(name, meta, output.dtype)
        if not fits(meta.shape, output.shape):
            raise InputError(
                f"`{name}` must have the forward output's shape {shape_text(output.shape)}, "
                f"not {shape_text(meta.shape)}"
            )
