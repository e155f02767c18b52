"""`for item in work`: threads claim runs of items from one shared counter, outside the GIL."""

import functools
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.extending import NativeValue, lower_builtin, models, register_model, unbox

from oprun.jit.primitives import I64
from oprun.jit.values import array_data

_UNCLAIMED, _COUNT, _SHARES, _GIVEN, _BELL = range(5)

bell = np.zeros(1, np.int64)
"""Changes whenever a thread starts on shared work, which it does with the GIL released."""
_BELL_ADDRESS = bell.ctypes.data


class Counter(np.ndarray[Any, Any]):
    """What a kernel gets as its `Work`."""


def counter(count: int, shares: int) -> Counter:
    """Hands out the items below `count`, each time one of so many `shares` of what is left."""
    return np.array((0, count, shares, 0, _BELL_ADDRESS), np.int64).view(Counter)


@functools.lru_cache(maxsize=256)
def all_of(count: int) -> Counter:
    """Gives every item outright. Nothing is left to claim, so it never changes and can be kept."""
    return np.array((count, count, 1, count, 0), np.int64).view(Counter)


class WorkType(types.SimpleIteratorType):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("work", types.int64)


@register_model(WorkType)
class _WorkModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, work: WorkType) -> None:
        cell = types.CPointer(types.int64)
        super().__init__(manager, work, [("shared", cell), ("item", cell), ("stop", cell)])


def _unbox_work(kind: WorkType, array: Any, c: Any) -> Any:
    work = c.context.make_helper(c.builder, kind)
    work.shared = array_data(c.builder, array, I64.as_pointer())
    return NativeValue(work._getvalue())


def _start(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    work = context.make_helper(builder, signature.args[0], arguments[0])
    given, address = (builder.load(builder.gep(work.shared, [I64(at)])) for at in (_GIVEN, _BELL))
    with builder.if_then(builder.icmp_unsigned("!=", address, I64(0))):
        builder.atomic_rmw("add", builder.inttoptr(address, I64.as_pointer()), I64(1), "monotonic")
    work.item, work.stop = (cgutils.alloca_once_value(builder, at) for at in (I64(0), given))
    return work._getvalue()


def _next(context: Any, b: Any, signature: Any, arguments: Any, result: Any) -> None:
    work = context.make_helper(b, signature.args[0], arguments[0])
    with b.if_then(b.icmp_signed(">=", b.load(work.item), b.load(work.stop)), likely=False):
        unclaimed = b.gep(work.shared, [I64(_UNCLAIMED)])
        end, shares = (b.load(b.gep(work.shared, [I64(at)])) for at in (_COUNT, _SHARES))
        left = b.sub(end, b.load_atomic(unclaimed, "monotonic", align=8))
        run = b.select(
            b.icmp_signed(">", left, I64(0)), b.add(b.udiv(left, shares), I64(1)), I64(0)
        )
        start = b.atomic_rmw("add", unclaimed, run, "monotonic")
        stop = b.add(start, run)
        b.store(start, work.item)
        b.store(b.select(b.icmp_signed("<", stop, end), stop, end), work.stop)
    item = b.load(work.item)
    result.set_valid(b.icmp_signed("<", item, b.load(work.stop)))
    result.yield_(item)
    b.store(b.add(item, I64(1)), work.item)


unbox(WorkType)(_unbox_work)
lower_builtin("getiter", WorkType)(_start)
lower_builtin("iternext", WorkType)(iternext_impl(RefType.UNTRACKED)(_next))
