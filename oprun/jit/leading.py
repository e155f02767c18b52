"""Reading and writing only the leading lanes of a vector, on machines with and without masks."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from oprun.jit import machine
from oprun.jit.primitives import I32, I64, Emitter, constants

PAGE = 4096
"""Every system's pages are a multiple of this."""


def _mask(e: Emitter, count: Any, lanes: int) -> Any:
    """For a `count` below `lanes`."""
    count = e.builder.trunc(e.call("smax", [I64], I64, count, I64(0)), I32)
    return e.builder.icmp_signed("<", constants(I32, range(lanes)), e.spread(count, lanes))


def read(e: Emitter, address: Any, count: Any, others: Any, itemsize: int) -> Any:
    b, vector = e.builder, others.type
    with b.if_else(b.icmp_signed(">=", count, I64(vector.count)), likely=True) as (whole, part):
        with whole:
            of_all = b.load(address, align=1), b.block
        with part:
            mask = _mask(e, count, vector.count)
            if machine.masks_loads(itemsize):
                call = ("masked.load", [vector, address.type], vector)
                some = e.call(*call, address, I32(1), mask, others)
            else:
                some = b.select(mask, _read_within_page(e, address, count, itemsize), others)
            of_some = some, b.block
    merged = b.phi(vector)
    merged.add_incoming(*of_all)
    merged.add_incoming(*of_some)
    return merged


def _read_within_page(e: Emitter, address: Any, count: Any, itemsize: int) -> Any:
    """The other lanes hold anything. Only a page that has no wanted lane may be forbidden."""
    b, vector = e.builder, address.type.pointee
    size, start = vector.count * itemsize, b.ptrtoint(address, I64)
    room = b.ptrtoint(cgutils.alloca_once(b, vector, size=2), I64)
    last = b.add(start, b.sub(b.mul(count, I64(itemsize)), I64(1)))
    excess = b.sub(b.add(start, I64(size - 1)), b.or_(last, I64(PAGE - 1)))
    is_empty = b.icmp_signed("<=", count, I64(0))
    source = cgutils.alloca_once_value(b, b.select(is_empty, room, start))
    with b.if_then(b.and_(b.not_(is_empty), b.icmp_signed(">", excess, I64(0))), likely=False):
        up_to_border = b.load(b.inttoptr(b.sub(start, excess), address.type), align=1)
        b.store(up_to_border, b.inttoptr(room, address.type), align=1)
        b.store(b.add(room, excess), source)
    return b.load(b.inttoptr(b.load(source), address.type), align=1)


def write(e: Emitter, address: Any, count: Any, vector: Any) -> None:
    b, lanes = e.builder, vector.type.count
    with b.if_else(b.icmp_signed(">=", count, I64(lanes)), likely=True) as (whole, part):
        with whole:
            b.store(vector, address, align=1)
        with part:
            if machine.masks_stores():
                call = ("masked.store", [vector.type, address.type], ir.VoidType())
                e.call(*call, vector, address, I32(1), _mask(e, count, lanes))
            else:
                _write_by_halves(e, address, e.call("smax", [I64], I64, count, I64(0)), vector)


def _write_by_halves(e: Emitter, address: Any, count: Any, vector: Any) -> None:
    """One store for each bit of `count`."""
    b = e.builder
    start = b.bitcast(address, vector.type.element.as_pointer())
    while half := vector.type.count // 2:
        low, high = (e.shuffle(vector, vector, range(at, at + half)) for at in (0, half))
        is_wanted = b.icmp_signed("!=", b.and_(count, I64(half)), I64(0))
        with b.if_then(is_wanted):
            target = b.gep(start, [b.and_(count, I64(-2 * half))])
            b.store(low, b.bitcast(target, low.type.as_pointer()), align=1)
        vector = b.select(is_wanted, high, low)
