"""The kinds of value that kernels have besides numbers, and their Numba types."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numba
from llvmlite import ir
from numba import types
from numba.extending import NativeValue, models, register_model, unbox

from oprun.core.tensors import HALVES, DType, accumulator

LANES = 16
"""Lanes in a vector, unless `with_lanes` says otherwise. LLVM spreads one over as many
registers as the machine needs."""

CACHE_LINE = 64

Pointer: TypeAlias = Any
"""What a C-ordered array becomes in a kernel: `p[i]`, `p[i] = value` and `p + offset`.

Half types are read as float32, and rounded when written.
"""

Vector: TypeAlias = Any
"""Numbers or truth values side by side. Operators work lane by lane and accept a scalar."""

Work: TypeAlias = Iterable[int]
"""The items that fall to this thread. Iterate over it once."""


class PointerType(types.Type):  # type: ignore[misc]
    def __init__(self, stored: DType, lanes: int = LANES, ranks: bool = False) -> None:
        self.stored = stored
        self.lanes = lanes
        self.ranks = ranks
        self.element = types.int16 if ranks else numba.from_dtype(accumulator(stored))
        super().__init__(f"{stored.name}{' ranks' * ranks}*{lanes}")


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any, lanes: int) -> None:
        self.element = element
        self.lanes = lanes
        super().__init__(f"{element}x{lanes}")


@register_model(PointerType)
class _PointerModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, pointer: PointerType) -> None:
        stored = types.uint16 if pointer.stored in HALVES else pointer.element
        super().__init__(manager, pointer, manager[stored].get_data_type().as_pointer())


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: VectorType) -> None:
        lane = manager[vector.element].get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def array_data(builder: Any, array: Any, pointer_type: Any) -> Any:
    """NumPy's `PyArray_DATA`: the field that follows the object's header."""
    field = builder.gep(array, [ir.IntType(64)(object.__basicsize__)])
    return builder.load(builder.bitcast(field, pointer_type.as_pointer()))


def _unbox_pointer(pointer: PointerType, array: Any, c: Any) -> Any:
    return NativeValue(array_data(c.builder, array, c.context.get_value_type(pointer)))


unbox(PointerType)(_unbox_pointer)
