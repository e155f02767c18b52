"""Dtypes, and tensors with or without their data."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)


def dtypes(names: str) -> tuple[DType, ...]:
    return tuple(np.dtype(name) for name in names.split())


HALVES = dtypes("float16 bfloat16")
FLOATS = HALVES + dtypes("float32 float64")
INDICES = dtypes("int32 int64")
ALL_DTYPES = (
    *FLOATS,
    *dtypes("bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 complex64 complex128"),
)

MAX_RANK = 9
OPEN = -1
"""In an inferred shape, a size that depends on the data."""


class Meta(NamedTuple):
    """A tensor without its data."""

    shape: Shape
    dtype: DType

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


def is_tensor(array: Array) -> bool:
    """Whether it is a plain array in C order, aligned and in native byte order."""
    flags = array.flags
    return (
        type(array) is np.ndarray and flags.c_contiguous and flags.aligned and array.dtype.isnative
    )


def as_tensor(array: Array) -> Array:
    """The same values, copied only if need be."""
    if is_tensor(array):
        return array
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    return np.array(array, dtype=native, order="C")


def widen(array: Array) -> Array:
    """Floats as float64; other dtypes as they are."""
    return array.astype(np.float64) if array.dtype in FLOATS else array


def accumulator(dtype: DType) -> DType:
    """The dtype that arithmetic on `dtype` runs in."""
    return np.dtype(np.float32) if dtype in HALVES else dtype


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def shape_text(shape: Iterable[int]) -> str:
    return "x".join("?" if size == OPEN else str(size) for size in shape) or "scalar"
