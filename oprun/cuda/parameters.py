"""The C++ types that a kernel's parameters may have, and Python values as their bytes.

CuPy checks no argument: a Python float given to a `float` parameter is read as garbage.
"""

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from oprun.core.tensors import BFLOAT16, DType
from oprun.cuda.buffer import Buffer

C_NAMES: dict[DType, str] = {
    np.dtype(np.bool_): "bool",
    np.dtype(np.int8): "i8",
    np.dtype(np.uint8): "u8",
    np.dtype(np.int16): "i16",
    np.dtype(np.uint16): "u16",
    np.dtype(np.int32): "int",
    np.dtype(np.uint32): "u32",
    np.dtype(np.int64): "i64",
    np.dtype(np.uint64): "u64",
    np.dtype(np.float16): "f16",
    BFLOAT16: "bf16",
    np.dtype(np.float32): "float",
    np.dtype(np.float64): "double",
    np.dtype(np.complex128): "u128",
}
"""As common.cuh spells them. NumPy has no other dtype of 16 bytes to move whole packs as."""

_limits = functools.cache(np.iinfo)


class LaunchError(TypeError):
    """A launch does not fit its kernel. This is a bug in an op, never in its input."""


@dataclass(frozen=True)
class Scalar:
    dtype: DType

    def __str__(self) -> str:
        return C_NAMES[self.dtype]

    def convert(self, value: Any) -> object:
        if isinstance(value, np.generic):
            fits = value.dtype == self.dtype
        elif self.dtype.kind in "iu":
            limits = _limits(self.dtype)
            fits = isinstance(value, int) and limits.min <= value <= limits.max
        else:
            fits = isinstance(value, bool if self.dtype.kind == "b" else int | float)
        if not fits:
            raise LaunchError(f"{value!r} does not fit {self}")
        return value


@dataclass(frozen=True)
class Pointer:
    target: Scalar
    const: bool
    dtype: DType = np.dtype(np.uint64)  # noqa: RUF009 (a dtype is immutable)

    def __str__(self) -> str:
        return f"{'const ' * self.const}{self.target}*"

    def convert(self, value: object) -> object:
        if value is None:
            return 0
        if not isinstance(value, Buffer) or value.dtype != self.target.dtype:
            raise LaunchError(f"{value!r} does not fit {self}")
        if not (self.const or value.writable):
            raise LaunchError(f"an input does not fit {self}, which is not const")
        return value.address


@dataclass(frozen=True)
class Repeated:
    """An array inside a struct. What a shorter sequence leaves over is zero."""

    item: "CType"
    length: int

    def __str__(self) -> str:
        return f"{self.item}[{self.length}]"

    @functools.cached_property
    def dtype(self) -> DType:
        return np.dtype((self.item.dtype, self.length))

    def convert(self, value: object) -> object:
        if not isinstance(value, Sequence) or len(value) > self.length:
            raise LaunchError(f"{value!r} does not fit {self}")
        zero = np.zeros((), self.item.dtype).item()
        return [*map(self.item.convert, value), *[zero] * (self.length - len(value))]


@dataclass(frozen=True)
class Struct:
    """Takes a dict or a named tuple with the same fields; a `Divisor` takes an int."""

    name: str
    fields: Mapping[str, "CType"]

    def __str__(self) -> str:
        return self.name

    @functools.cached_property
    def dtype(self) -> DType:
        return np.dtype([(name, field.dtype) for name, field in self.fields.items()], align=True)

    def convert(self, value: Any) -> object:
        if self.name.startswith("Divisor<"):
            value = _divisor(operator.index(value), 8 * self.fields["value"].dtype.itemsize)
        given = value._asdict() if hasattr(value, "_asdict") else value
        if not isinstance(given, Mapping) or given.keys() != self.fields.keys():
            raise LaunchError(f"{value!r} does not fit {self}, which has {', '.join(self.fields)}")
        return tuple(field.convert(given[name]) for name, field in self.fields.items())


CType: TypeAlias = Scalar | Pointer | Repeated | Struct


def _divisor(value: int, bits: int) -> dict[str, int]:
    """Granlund and Montgomery's constants: n / value is (high half of n * magic + n) >> shift."""
    if value < 1:
        raise LaunchError(f"cannot divide by {value}")
    shift = (value - 1).bit_length()
    magic = (((1 << shift) - value) << bits) // value + 1
    signed = magic - (1 << bits) * (magic >> (bits - 1))
    return {"value": value, "magic": signed, "shift": shift}
