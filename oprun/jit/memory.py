"""Reading and writing through pointers.

Where a function takes a `count`, only so many leading lanes are meant (any integer will do). The
others may lie outside the array.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from oprun.core.tensors import HALVES
from oprun.jit import halves
from oprun.jit.primitives import I8, I32, I64, Emitter, Value, constants, operation, primitive
from oprun.jit.values import CACHE_LINE, PointerType, VectorType
from oprun.jit.vectors import element_type, every, lane_count


def _address(e: Emitter, pointer: Value, index: Value) -> Any:
    return e.builder.gep(pointer.ir, [e.convert(index, types.int64)])


def _decoded(e: Emitter, pointer: Value, stored: Any) -> Any:
    dtype, decode = pointer.type.stored, halves.to_rank if pointer.type.ranks else halves.decode
    return decode(e.builder, stored, dtype) if dtype in HALVES else stored


def _encoded(e: Emitter, pointer: Value, value: Value, wanted: Any) -> Any:
    dtype, encode = pointer.type.stored, halves.from_rank if pointer.type.ranks else halves.encode
    converted = e.convert(value, wanted)
    return encode(e.builder, converted, dtype) if dtype in HALVES else converted


def _get_item(e: Emitter, pointer: Value, index: Value) -> Value:
    element = pointer.type.element
    stored = _decoded(e, pointer, e.builder.load(_address(e, pointer, index)))
    return Value(element, e.context.data_model_manager[element].from_data(e.builder, stored))


def _set_item(e: Emitter, pointer: Value, index: Value, value: Value) -> None:
    element = pointer.type.element
    encoded = _encoded(e, pointer, value, element)
    stored = e.context.data_model_manager[element].as_data(e.builder, encoded)
    e.builder.store(stored, _address(e, pointer, index))


def _advance(e: Emitter, pointer: Value, index: Value) -> Value:
    return Value(pointer.type, _address(e, pointer, index))


operation(operator.getitem, _get_item, (PointerType, types.Integer))
operation(operator.setitem, _set_item, (PointerType, types.Integer, types.Type))
operation(operator.add, _advance, (PointerType, types.Integer))
operation(operator.iadd, _advance, (PointerType, types.Integer))


@primitive
def with_lanes(e: Emitter, pointer: Value, lanes: Value) -> Value:
    """The same pointer, whose vectors have another constant number of lanes."""
    kind = pointer.type
    return Value(PointerType(kind.stored, lanes.type.literal_value, kind.ranks), pointer.ir)


@primitive
def as_ranks(e: Emitter, pointer: Value) -> Value:
    """The same pointer, but a half type is seen as int16s of the same order, with NaN highest.

    Their maximum is the values', and a register holds twice as many.
    """
    kind = pointer.type
    return Value(PointerType(kind.stored, kind.lanes, kind.stored in HALVES), pointer.ir)


@primitive
def as_lines(e: Emitter, pointer: Value) -> Value:
    """The same address as bytes, whose vectors are as long as a cache line."""
    kind = PointerType(np.dtype(np.uint8), CACHE_LINE)
    return Value(kind, e.builder.bitcast(pointer.ir, I8.as_pointer()))


@primitive
def item_size(e: Emitter, pointer: Value) -> Value:
    return Value(types.int64, I64(pointer.type.stored.itemsize))


@primitive
def to_line(e: Emitter, pointer: Value) -> Value:
    """The bytes from here to the start of a cache line."""
    b = e.builder
    return Value(types.int64, b.and_(b.neg(b.ptrtoint(pointer.ir, I64)), I64(CACHE_LINE - 1)))


def _length(e: Emitter, pointer: Value) -> Value:
    return Value(types.IntegerLiteral(pointer.type.lanes), I64(pointer.type.lanes))


operation(len, _length, (PointerType,))


def _vector_address(e: Emitter, pointer: Value, index: Value, lanes: int) -> Any:
    vector = ir.VectorType(pointer.ir.type.pointee, lanes)
    return e.builder.bitcast(_address(e, pointer, index), vector.as_pointer())


def _as_vector(e: Emitter, pointer: Value, stored: Any) -> Value:
    return Value(VectorType(pointer.type.element, stored.type.count), _decoded(e, pointer, stored))


def _whole_or_masked(
    e: Emitter, count: Value, lanes: int, whole: Callable[[], Any], masked: Callable[[Any], Any]
) -> Any:
    """Most vectors can do without a mask, which must be made first, and is slow before AVX-512."""
    b, wanted = e.builder, e.convert(count, types.int64)
    with b.if_else(b.icmp_signed(">=", wanted, I64(lanes)), likely=True) as (then, otherwise):
        with then:
            of_all = whole(), b.block
        with otherwise:
            limit = e.spread(b.trunc(e.call("smax", [I64], I64, wanted, I64(0)), I32), lanes)
            of_some = masked(b.icmp_signed("<", constants(I32, range(lanes)), limit)), b.block
    if of_all[0].type == ir.VoidType():
        return None
    merged = b.phi(of_all[0].type)
    merged.add_incoming(*of_all)
    merged.add_incoming(*of_some)
    return merged


@primitive
def load(
    e: Emitter, pointer: Value, index: Value, count: Value | None = None, fill: Value | None = None
) -> Value:
    """The vector that starts at `index`. Lanes past `count` hold `fill`, or else 0."""
    lanes = pointer.type.lanes
    address = _vector_address(e, pointer, index, lanes)
    whole = functools.partial(e.builder.load, address, align=1)
    if count is None:
        return _as_vector(e, pointer, whole())
    stored, kind = address.type.pointee, VectorType(pointer.type.element, lanes)
    others = stored(None) if fill is None else _encoded(e, pointer, fill, kind)

    def masked(mask: Any) -> Any:
        return e.call("masked.load", [stored, address.type], stored, address, I32(1), mask, others)

    return _as_vector(e, pointer, _whole_or_masked(e, count, lanes, whole, masked))


@primitive
def load_every(e: Emitter, pointer: Value, index: Value, offset: Value, step: Value) -> Value:
    """Every `step`th element from `index + offset` on; `step` is constant.

    It reads `step` vectors from a multiple of `step` past `index`, so constant offsets share them.
    """
    b, apart, lanes = e.builder, step.type.literal_value, pointer.type.lanes
    moved = e.convert(offset, types.int64)
    phase = b.urem(moved, I64(apart))
    start = Value(types.int64, b.add(e.convert(index, types.int64), b.sub(moved, phase)))
    stored = b.load(_vector_address(e, pointer, start, apart * lanes), align=1)
    whole = Value(VectorType(pointer.type.element, apart * lanes), stored)
    return _as_vector(e, pointer, every(e, whole, Value(types.int64, phase), step).ir)


@primitive
def gather(e: Emitter, pointer: Value, indices: Value) -> Value:
    """`pointer[indices[lane]]` in each lane. Single loads beat most gather instructions."""
    b = e.builder
    stored = ir.VectorType(pointer.ir.type.pointee, pointer.type.lanes)(ir.Undefined)
    for lane in range(pointer.type.lanes):
        index = _get_item(e, indices, Value(types.int64, I64(lane)))
        stored = b.insert_element(stored, b.load(_address(e, pointer, index)), I32(lane))
    return _as_vector(e, pointer, stored)


def _to_store(e: Emitter, pointer: Value, index: Value, value: Value) -> tuple[Any, Any]:
    lanes = (value if isinstance(value.type, VectorType) else pointer).type.lanes
    stored = _encoded(e, pointer, value, VectorType(pointer.type.element, lanes))
    return stored, _vector_address(e, pointer, index, lanes)


@primitive
def store(
    e: Emitter, pointer: Value, index: Value, value: Value, count: Value | None = None
) -> None:
    """Write a vector, or a scalar in every lane, from `index` on."""
    stored, address = _to_store(e, pointer, index, value)
    whole = functools.partial(e.builder.store, stored, address, align=1)
    if count is None:
        whole()
    else:
        call = ("masked.store", [stored.type, address.type], ir.VoidType())
        masked = functools.partial(e.call, *call, stored, address, I32(1))
        _whole_or_masked(e, count, stored.type.count, whole, masked)


@primitive
def store_every(e: Emitter, pointer: Value, index: Value, value: Value, step: Value) -> None:
    """Write a vector's lanes a constant `step` apart, and zeros after each."""
    apart, lanes = step.type.literal_value, value.type.lanes
    picks = [lanes if at % apart else at // apart for at in range(apart * lanes)]
    spaced = e.shuffle(value.ir, value.ir.type(None), picks)
    store(e, pointer, index, Value(VectorType(value.type.element, len(picks)), spaced))


@primitive
def stream(e: Emitter, pointer: Value, index: Value, value: Value) -> None:
    """A `store` past the cache, at a multiple of its own size."""
    stored, address = _to_store(e, pointer, index, value)
    size = stored.type.count * pointer.type.stored.itemsize
    written = e.builder.store(stored, address, align=min(size, CACHE_LINE))
    written.set_metadata("nontemporal", e.builder.module.add_metadata([I32(1)]))


@primitive
def copy_bytes(e: Emitter, target: Value, source: Value, nbytes: Value) -> None:
    """The C library's `memcpy`, or a few moves if `nbytes` is constant."""
    overloads, size = [target.ir.type, source.ir.type, I64], e.convert(nbytes, types.int64)
    e.call("memcpy", overloads, ir.VoidType(), target.ir, source.ir, size, ir.IntType(1)(0))


@primitive
def prefetch(e: Emitter, pointer: Value, index: Value, count: Value | None = None) -> None:
    """Start fetching an element, or a constant `count` of them. They may lie outside the array."""
    start = e.builder.bitcast(_address(e, pointer, index), I8.as_pointer())
    size = 1 if count is None else count.type.literal_value * pointer.type.stored.itemsize
    for offset in range(0, size, CACHE_LINE):
        address = e.builder.gep(start, [I64(offset)])
        e.call("prefetch", [address.type], ir.VoidType(), address, I32(0), I32(3), I32(1))


@primitive
def stack(e: Emitter, like: Value, count: Value) -> Value:
    """Room for a constant `count` of unset numbers of the type that `like` computes in."""
    element = element_type(like.type)
    with e.builder.goto_entry_block():
        room = e.builder.alloca(e.context.get_data_type(element), count.type.literal_value)
    room.align = CACHE_LINE
    return Value(PointerType(np.dtype(element.name), lane_count(like.type)), room)
