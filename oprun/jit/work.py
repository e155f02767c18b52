"""`for item in work`: threads claim runs of items from one shared counter."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.extending import lower_builtin, models, register_model

from oprun.jit.primitives import I64

SHARES_PER_THREAD = 4
"""A run is one of so many shares of what is left, so all threads end together."""

_UNCLAIMED, _COUNT, _SHARES = range(3)


class WorkType(types.SimpleIteratorType):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("work", types.int64)


@register_model(WorkType)
class _WorkModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, work: WorkType) -> None:
        cell = types.CPointer(types.int64)
        super().__init__(manager, work, [("shared", cell), ("item", cell), ("stop", cell)])


def new_counter(b: Any, count: Any, threads: Any) -> Any:
    """On the caller's stack. It hands out the items below `count`."""
    counter = cgutils.alloca_once(b, I64, size=3)
    for at, value in enumerate((I64(0), count, b.mul(threads, I64(SHARES_PER_THREAD)))):
        b.store(value, b.gep(counter, [I64(at)]))
    return counter


def _start(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    work = context.make_helper(builder, signature.args[0], arguments[0])
    work.item, work.stop = (cgutils.alloca_once_value(builder, I64(0)) for _ in range(2))
    return work._getvalue()


def _next(context: Any, b: Any, signature: Any, arguments: Any, result: Any) -> None:
    work = context.make_helper(b, signature.args[0], arguments[0])
    with b.if_then(b.icmp_signed(">=", b.load(work.item), b.load(work.stop)), likely=False):
        unclaimed = b.gep(work.shared, [I64(_UNCLAIMED)])
        end, shares = (b.load(b.gep(work.shared, [I64(at)])) for at in (_COUNT, _SHARES))
        left = b.sub(end, b.load_atomic(unclaimed, "monotonic", align=8))
        left = b.select(b.icmp_signed(">", left, I64(0)), left, I64(0))
        run = b.add(b.udiv(left, shares), I64(1))
        start = b.atomic_rmw("add", unclaimed, run, "monotonic")
        stop = b.add(start, run)
        b.store(start, work.item)
        b.store(b.select(b.icmp_signed("<", stop, end), stop, end), work.stop)
    item = b.load(work.item)
    result.set_valid(b.icmp_signed("<", item, b.load(work.stop)))
    result.yield_(item)
    b.store(b.add(item, I64(1)), work.item)


lower_builtin("getiter", WorkType)(_start)
lower_builtin("iternext", WorkType)(iternext_impl(RefType.UNTRACKED)(_next))
