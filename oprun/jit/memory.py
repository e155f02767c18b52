"""Reading and writing through pointers.

Where a function takes `only`, it is a vector of truth values or the number of leading lanes (any
integer will do). The other lanes touch no memory, so they may lie outside the array.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from oprun.core.tensors import HALVES
from oprun.jit import halves, machine
from oprun.jit.primitives import I8, I32, I64, Emitter, Value, constants, operation, primitive
from oprun.jit.values import CACHE_LINE, LANES, PointerType, VectorType
from oprun.jit.vectors import element_type


def _address(e: Emitter, pointer: Value, index: Value) -> Any:
    return e.builder.gep(pointer.ir, [e.convert(index, types.int64)])


def _decoded(e: Emitter, pointer: Value, stored: Any) -> Any:
    dtype = pointer.type.stored
    return halves.decode(e.builder, stored, dtype) if dtype in HALVES else stored


def _encoded(e: Emitter, pointer: Value, value: Value, wanted: Any) -> Any:
    dtype, converted = pointer.type.stored, e.convert(value, wanted)
    return halves.encode(e.builder, converted, dtype) if dtype in HALVES else converted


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


def _mask(e: Emitter, only: Value, lanes: int) -> Any:
    if isinstance(only.type, VectorType):
        return only.ir
    b, count = e.builder, e.convert(only, types.int64)
    count = e.call("smax", [I64], I64, e.call("smin", [I64], I64, count, I64(lanes)), I64(0))
    return b.icmp_signed("<", constants(I32, range(lanes)), e.spread(b.trunc(count, I32), lanes))


def _vector_address(e: Emitter, pointer: Value, index: Value, lanes: int) -> Any:
    vector = ir.VectorType(pointer.ir.type.pointee, lanes)
    return e.builder.bitcast(_address(e, pointer, index), vector.as_pointer())


def _unless_whole(
    e: Emitter, only: Value, lanes: int, masked: Callable[[Any], Any], whole: Callable[[], Any]
) -> Any:
    """Most vectors can do without a mask that is slow, or that would have to be made first."""
    b, outcomes = e.builder, []
    if not isinstance(only.type, VectorType):
        is_whole = b.icmp_signed(">=", e.convert(only, types.int64), I64(lanes))
    elif machine.masks_are_free() or lanes == 1:
        return masked(only.ir)
    else:
        is_whole = b.icmp_signed("==", b.bitcast(only.ir, ir.IntType(lanes)), ir.IntType(lanes)(-1))
    accesses: list[Callable[[], Any]] = [whole, lambda: masked(_mask(e, only, lanes))]
    with b.if_else(is_whole, likely=True) as branches:
        for branch, access in zip(branches, accesses, strict=True):
            with branch:
                outcomes.append((access(), b.block))
    if outcomes[0][0].type == ir.VoidType():
        return None
    merged = b.phi(outcomes[0][0].type)
    for outcome in outcomes:
        merged.add_incoming(*outcome)
    return merged


def _masked_read(
    e: Emitter, how: str, pointer: Value, address: Any, mask: Any, fill: Value | None
) -> Any:
    result = VectorType(pointer.type.element, mask.type.count)
    stored = ir.VectorType(pointer.ir.type.pointee, result.lanes)
    others = stored(None) if fill is None else _encoded(e, pointer, fill, result)
    return e.call(f"masked.{how}", [stored, address.type], stored, address, I32(1), mask, others)


@primitive
def load(
    e: Emitter, pointer: Value, index: Value, only: Value | None = None, fill: Value | None = None
) -> Value:
    """The vector that starts at `index`. Lanes left out by `only` hold `fill`, or else 0."""
    lanes = getattr(only and only.type, "lanes", LANES)
    address = _vector_address(e, pointer, index, lanes)
    whole = functools.partial(e.builder.load, address, align=1)
    if only is None:
        stored = whole()
    else:
        masked = functools.partial(_masked_read, e, "load", pointer, address, fill=fill)
        stored = _unless_whole(e, only, lanes, masked, whole)
    return Value(VectorType(pointer.type.element, lanes), _decoded(e, pointer, stored))


@primitive
def load_every(e: Emitter, pointer: Value, index: Value, step: Value) -> Value:
    """Every `step`th element from `index` on. It reads all `step * LANES`; `step` is constant."""
    every = max(step.type.literal_value, 1)
    stored = e.builder.load(_vector_address(e, pointer, index, every * LANES), align=1)
    picked = e.shuffle(stored, stored, range(0, every * LANES, every))
    return Value(VectorType(pointer.type.element, LANES), _decoded(e, pointer, picked))


@primitive
def gather(
    e: Emitter, pointer: Value, indices: Value, only: Value, fill: Value | None = None
) -> Value:
    """`pointer[indices]`, lane by lane. Lanes left out by `only` hold `fill`, or else 0."""
    lanes = indices.type.lanes
    addresses = e.builder.gep(pointer.ir, [indices.ir], source_etype=pointer.ir.type.pointee)
    addresses.type = ir.VectorType(pointer.ir.type, lanes)  # llvmlite expects a scalar index
    stored = _masked_read(e, "gather", pointer, addresses, _mask(e, only, lanes), fill)
    return Value(VectorType(pointer.type.element, lanes), _decoded(e, pointer, stored))


def _to_store(e: Emitter, pointer: Value, index: Value, value: Value) -> tuple[Any, Any]:
    lanes = getattr(value.type, "lanes", LANES)
    stored = _encoded(e, pointer, value, VectorType(pointer.type.element, lanes))
    return stored, _vector_address(e, pointer, index, lanes)


@primitive
def store(
    e: Emitter, pointer: Value, index: Value, value: Value, only: Value | None = None
) -> None:
    """Write a vector, or a scalar in every lane, from `index` on."""
    stored, address = _to_store(e, pointer, index, value)
    whole = functools.partial(e.builder.store, stored, address, align=1)
    if only is None:
        whole()
    else:
        call = ("masked.store", [stored.type, address.type], ir.VoidType())
        masked = functools.partial(e.call, *call, stored, address, I32(1))
        _unless_whole(e, only, stored.type.count, masked, whole)


@primitive
def store_every(e: Emitter, pointer: Value, index: Value, value: Value, step: Value) -> None:
    """Write a vector's lanes a constant `step` apart, and zeros after each."""
    every, lanes = step.type.literal_value, value.type.lanes
    picks = [lanes if at % every else at // every for at in range(every * lanes)]
    spaced = e.shuffle(value.ir, value.ir.type(None), picks)
    store(e, pointer, index, Value(VectorType(value.type.element, len(picks)), spaced))


@primitive
def stream(e: Emitter, pointer: Value, index: Value, value: Value) -> None:
    """A `store` past the cache, at a multiple of its own size. End the kernel with `fence()`."""
    stored, address = _to_store(e, pointer, index, value)
    size = stored.type.count * pointer.type.stored.itemsize
    written = e.builder.store(stored, address, align=min(size, CACHE_LINE))
    written.set_metadata("nontemporal", e.builder.module.add_metadata([I32(1)]))


@primitive
def fence(e: Emitter) -> None:
    """Make what was streamed visible to other threads."""
    e.builder.fence("seq_cst")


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
    return Value(PointerType(np.dtype(element.name)), room)
