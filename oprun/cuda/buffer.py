"""A tensor in a card's memory."""

import math
from dataclasses import dataclass, field, replace

from oprun.core.tensors import DType, Shape


@dataclass(frozen=True)
class Buffer:
    """Always in C order, and at a multiple of 16 bytes."""

    shape: Shape
    dtype: DType
    address: int
    owner: object = field(repr=False)
    """Keeps the memory allocated."""
    writable: bool = True

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def view(self, dtype: DType) -> "Buffer":
        """The same bytes as a flat run of `dtype`."""
        return replace(self, shape=(self.nbytes // dtype.itemsize,), dtype=dtype)
