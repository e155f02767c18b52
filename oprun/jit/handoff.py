"""How a kernel gets to other threads without Python, which would take as long as a short call.

The caller posts a job on the board, with a number of seats, and starts on it. Workers watch the
board and take a seat each. Having run out of items, the caller withdraws the seats that are left,
and waits for those who came. A caller that finds the board in use works alone.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, unbox

from oprun.jit import machine
from oprun.jit.primitives import I32, I64, Emitter, Value, primitive
from oprun.jit.values import CACHE_LINE, PointerType, array_data
from oprun.jit.work import WorkType, new_parts

PATIENCE = 40_000
"""Looks at the board before a waiting thread goes to sleep: a millisecond or so."""

_IN_USE, _SEATS, _FUNCTION, _ARGUMENTS, _FINISHED, _OUTCOME, _BOARD_SIZE = range(7)
_COUNT, _THREADS, _BOARD, _STRIDES = range(4)
_FOUND, _RAISED = 1, 2
_NAP_MICROSECONDS = 50
_SEAT_FUNCTION = ir.FunctionType(I64, [I64, I64])
"""From the address of the arguments and the number of a seat, to the outcome."""

board = np.zeros(_BOARD_SIZE, np.int64)
_BOARD_ADDRESS = board.ctypes.data


class Orders(np.ndarray[Any, Any]):
    """What Python passes where a kernel takes its `Work`. It never changes, so it can be kept."""


def orders(count: int, threads: int, strides: Sequence[int]) -> Orders:
    """An argument with a stride is scratch: each thread gets so many bytes of it, aligned."""
    return np.array((count, threads, _BOARD_ADDRESS, *strides), np.int64).view(Orders)


def _unbox_orders(kind: WorkType, array: Any, c: Any) -> Any:
    work = c.context.make_helper(c.builder, kind)
    work.shared = array_data(c.builder, array, I64.as_pointer())
    return NativeValue(work._getvalue())


unbox(WorkType)(_unbox_orders)


def _field(b: Any, record: Any, at: int) -> Any:
    return b.gep(record, [I64(at)])


def _pause(e: Emitter) -> None:
    """Leaves the core to any other thread that shares it."""
    if machine.is_x86():
        e.call("x86.sse2.pause", [], ir.VoidType())
    elif machine.is_arm():
        e.call("aarch64.isb", [], ir.VoidType(), I32(15))


@primitive
def add_atomically(e: Emitter, counter: Value, amount: Value) -> None:
    e.builder.atomic_rmw("add", counter.ir, e.convert(amount, types.int64), "monotonic")


@primitive
def help_out(e: Emitter, on: Value) -> Value:
    """Take a seat if the board has one, and work. Tells whether it had."""
    b, seats = e.builder, _field(e.builder, on.ir, _SEATS)
    _pause(e)
    seat = b.load_atomic(seats, "monotonic", align=8)
    is_offered = b.icmp_signed(">", seat, I64(0))
    with b.if_then(is_offered):
        swap = b.cmpxchg(seats, seat, b.sub(seat, I64(1)), "acquire", "monotonic")
        with b.if_then(b.extract_value(swap, 1)):
            function, arguments = (b.load(_field(b, on.ir, at)) for at in (_FUNCTION, _ARGUMENTS))
            outcome = b.call(b.inttoptr(function, _SEAT_FUNCTION.as_pointer()), [arguments, seat])
            b.atomic_rmw("or", _field(b, on.ir, _OUTCOME), outcome, "monotonic")
            b.atomic_rmw("add", _field(b, on.ir, _FINISHED), I64(1), "release")
    return Value(types.boolean, is_offered)


def write_entry(context: Any, entry: Any, body: Any, takes: Sequence[Any], returns: Any) -> None:
    """Fill in `entry`, which has the signature of `body`, and runs it as its orders say."""
    b = ir.IRBuilder(entry.append_basic_block())
    work, *others = context.call_conv.decode_arguments(b, takes, entry)
    own = context.make_helper(b, takes[0], work)
    told = own.shared
    count, threads, address = (b.load(_field(b, told, at)) for at in (_COUNT, _THREADS, _BOARD))
    own.shared, own.threads = new_parts(b, count, threads), threads
    packed = cgutils.pack_struct(b, [told, own._getvalue(), *others])
    arguments = b.ptrtoint(cgutils.alloca_once_value(b, packed), I64)
    function = _seat_function(context, body, packed.type, takes, returns)

    on, seats = b.inttoptr(address, I64.as_pointer()), b.sub(threads, I64(1))
    leads = cgutils.alloca_once_value(b, cgutils.false_bit)
    with b.if_then(b.icmp_signed(">", seats, I64(0))):
        swap = b.cmpxchg(_field(b, on, _IN_USE), I64(0), I64(1), "acquire", "monotonic")
        b.store(b.extract_value(swap, 1), leads)
    with b.if_then(b.load(leads)):
        _post(b, on, function, arguments, seats)
    outcome = cgutils.alloca_once_value(b, b.call(function, [arguments, I64(0)]))
    with b.if_then(b.load(leads)):
        b.store(b.or_(b.load(outcome), _collect(Emitter(context, b), on, seats)), outcome)

    with b.if_then(b.icmp_signed(">=", b.load(outcome), I64(_RAISED)), likely=False):
        context.call_conv.return_user_exc(b, RuntimeError, ("a CPU kernel raised an exception",))
    if returns == types.none:
        context.call_conv.return_native_none(b)
    else:
        found = b.icmp_signed("==", b.load(outcome), I64(_FOUND))
        result = context.cast(b, found, types.boolean, types.unliteral(returns))
        context.call_conv.return_value(b, context.get_return_value(b, returns, result))


def _seat_function(context: Any, body: Any, packed: Any, takes: Sequence[Any], returns: Any) -> Any:
    function = ir.Function(body.module, _SEAT_FUNCTION, f"{body.name}.seat")
    function.linkage = "internal"
    function.attributes.add("noinline")
    b, (address, seat) = ir.IRBuilder(function.append_basic_block()), function.args
    told, *arguments = cgutils.unpack_tuple(b, b.load(b.inttoptr(address, packed.as_pointer())))
    own = context.make_helper(b, takes[0], arguments[0])
    own.seat = seat
    arguments[0] = own._getvalue()
    for at, (kind, whole) in enumerate(zip(takes, arguments, strict=True)):
        if isinstance(kind, PointerType):
            stride, start = b.load(_field(b, told, _STRIDES + at - 1)), b.ptrtoint(whole, I64)
            part = b.add(b.and_(b.neg(start), I64(CACHE_LINE - 1)), b.mul(seat, stride))
            offset = b.select(b.icmp_signed(">", stride, I64(0)), part, I64(0))
            arguments[at] = cgutils.pointer_add(b, whole, offset)
    status, result = context.call_conv.call_function(b, body, returns, takes, arguments)
    b.fence("seq_cst")  # What was streamed is not yet visible to other threads.
    found = I64(0) if returns == types.none else b.zext(context.is_true(b, returns, result), I64)
    b.ret(b.select(status.is_error, I64(_RAISED), found))
    return function


def _post(b: Any, on: Any, function: Any, arguments: Any, seats: Any) -> None:
    b.store(b.ptrtoint(function, I64), _field(b, on, _FUNCTION))
    b.store(arguments, _field(b, on, _ARGUMENTS))
    b.store(I64(0), _field(b, on, _FINISHED))
    b.store(I64(0), _field(b, on, _OUTCOME))
    b.store_atomic(seats, _field(b, on, _SEATS), "release", align=8)


def _collect(e: Emitter, on: Any, seats: Any) -> Any:
    """The outcome of the workers that came, once they have all finished."""
    b = e.builder
    came = b.sub(seats, b.atomic_rmw("xchg", _field(b, on, _SEATS), I64(0), "monotonic"))
    usleep = cgutils.get_or_insert_function(b.module, ir.FunctionType(I32, [I32]), "usleep")
    with cgutils.for_range(b, I64(2**63 - 1)) as looks:
        finished = b.load_atomic(_field(b, on, _FINISHED), "acquire", align=8)
        with b.if_then(b.icmp_signed("==", finished, came)):
            looks.do_break()
        _pause(e)
        with b.if_then(b.icmp_signed(">", looks.index, I64(PATIENCE)), likely=False):
            b.call(usleep, [I32(_NAP_MICROSECONDS)])
    outcome = b.load(_field(b, on, _OUTCOME))
    b.store_atomic(I64(0), _field(b, on, _IN_USE), "release", align=8)
    return outcome
