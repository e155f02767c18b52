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
BOOL, INT32, INT64, FLOAT32, FLOAT64 = dtypes("bool int32 int64 float32 float64")
ALL_DTYPES = (
    *FLOATS,
    *dtypes("bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 complex64 complex128"),
)

MAX_RANK = 9
MOST_KNOWN = 64
"""Only tensors this small have their values followed without a run: they hold sizes."""


class _Open(int):
    """Arithmetic on it gives itself, and no ordering holds. So a formula for a size works as it
    stands, and a check of the form `if size < 1: raise` lets it pass."""

    def _itself(self, *_: object) -> Any:
        return self

    def _never(self, _: object) -> bool:
        return False

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = _itself
    __floordiv__ = __rfloordiv__ = __truediv__ = __rtruediv__ = __mod__ = __rmod__ = _itself
    __neg__ = __abs__ = __floor__ = __ceil__ = __trunc__ = __round__ = __deepcopy__ = _itself
    __lt__ = __le__ = __gt__ = __ge__ = _never

    def __eq__(self, other: object) -> bool:
        return other is self

    def __ne__(self, other: object) -> bool:
        return other is not self

    def __hash__(self) -> int:
        return hash("open")

    def __repr__(self) -> str:
        return "?"


OPEN: int = _Open(-1)
"""A size, or a small tensor's entry, that only a run can tell. It is not equal to -1."""


class Meta(NamedTuple):
    """A tensor without its data."""

    shape: Shape
    dtype: DType
    values: tuple[Any, ...] | None = None
    """A small tensor's entries in row-major order, if any are known. The others are `OPEN`."""
    natural: bool = False
    """Whether no entry can be negative, as in a tensor of sizes or positions."""

    @staticmethod
    def of(tensor: "Array | Meta") -> "Meta":
        """The shape and dtype alone."""
        return Meta(tensor.shape, tensor.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def reshape(self, shape: Shape) -> "Meta":
        """Like `astype`, so that one formula serves a tensor with or without its data."""
        return self._replace(shape=tuple(shape))

    def astype(self, dtype: Any) -> "Meta":
        return Meta(self.shape, np.dtype(dtype), natural=self.natural)


Tensor: TypeAlias = Array | Meta


class UnknownError(Exception):
    """Something is needed that only a run can tell."""


def entries(tensor: Tensor) -> tuple[Any, ...]:
    """In row-major order, `OPEN` where unknown. Raises `UnknownError` if even their count is."""
    if not isinstance(tensor, Meta):
        return tuple(widen(tensor).ravel().tolist())
    if tensor.values is not None:
        return tensor.values
    if OPEN in tensor.shape or tensor.size > MOST_KNOWN:
        raise UnknownError("a size is held in a tensor of unknown length")
    return (OPEN,) * tensor.size


def is_natural(tensor: Tensor) -> bool:
    """Whether it is known to hold nothing below 0."""
    if tensor.dtype.kind == "c":
        return False
    if not isinstance(tensor, Meta):
        return not np.any(tensor < 0)
    return tensor.natural or (tensor.values is not None and all(v >= 0 for v in tensor.values))


def differ(size: int, other: int) -> bool:
    """Whether two sizes are known to differ."""
    return OPEN not in (size, other) and size != other


def fits(shape: Shape, other: Shape) -> bool:
    """Whether two shapes may turn out to be the same."""
    return len(shape) == len(other) and not any(map(differ, shape, other))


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
