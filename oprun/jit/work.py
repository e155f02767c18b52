"""`for item in work`: a thread claims runs of items from its own part, and then from the others.

So a thread mostly meets the data that it met in the call before, which its own cache still holds.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.extending import lower_builtin, models, register_model

from oprun.jit.primitives import I64
from oprun.jit.values import CACHE_LINE

SHARES = 4
"""A run is one of so many shares of what is left in a part, so all threads end together."""

_UNCLAIMED, _END, _PART_SIZE = 0, 1, CACHE_LINE // 8


class WorkType(types.SimpleIteratorType):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("work", types.int64)


@register_model(WorkType)
class _WorkModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, work: WorkType) -> None:
        cells = [(name, types.CPointer(types.int64)) for name in ("shared", "turn", "item", "stop")]
        super().__init__(manager, work, [*cells, ("seat", types.int64), ("threads", types.int64)])


def new_parts(b: Any, count: Any, threads: Any) -> Any:
    """On the caller's stack. Together they hand out the items below `count`."""
    parts = b.alloca(I64, b.mul(threads, I64(_PART_SIZE)))
    with cgutils.for_range(b, threads) as loop:
        for field in (_UNCLAIMED, _END):
            border = b.udiv(b.mul(b.add(loop.index, I64(field)), count), threads)
            b.store(border, b.gep(parts, [b.add(b.mul(loop.index, I64(_PART_SIZE)), I64(field))]))
    return parts


def _start(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    work = context.make_helper(builder, signature.args[0], arguments[0])
    work.turn, work.item, work.stop = (cgutils.alloca_once_value(builder, I64(0)) for _ in range(3))
    return work._getvalue()


def _next(context: Any, b: Any, signature: Any, arguments: Any, result: Any) -> None:
    work = context.make_helper(b, signature.args[0], arguments[0])
    with (
        b.if_then(b.icmp_signed(">=", b.load(work.item), b.load(work.stop)), likely=False),
        cgutils.for_range(b, work.threads, start=b.load(work.turn)) as turns,
    ):
        number = b.urem(b.add(work.seat, turns.index), work.threads)
        part = b.gep(work.shared, [b.mul(number, I64(_PART_SIZE))])
        unclaimed, end = b.gep(part, [I64(_UNCLAIMED)]), b.load(b.gep(part, [I64(_END)]))
        left = b.sub(end, b.load_atomic(unclaimed, "monotonic", align=8))
        left = b.select(b.icmp_signed(">", left, I64(0)), left, I64(0))
        run = b.add(b.udiv(left, I64(SHARES)), I64(1))
        start = b.atomic_rmw("add", unclaimed, run, "monotonic")
        stop = b.add(start, run)
        b.store(turns.index, work.turn)
        b.store(start, work.item)
        b.store(b.select(b.icmp_signed("<", stop, end), stop, end), work.stop)
        with b.if_then(b.icmp_signed("<", start, end)):
            turns.do_break()
    item = b.load(work.item)
    result.set_valid(b.icmp_signed("<", item, b.load(work.stop)))
    result.yield_(item)
    b.store(b.add(item, I64(1)), work.item)


lower_builtin("getiter", WorkType)(_start)
lower_builtin("iternext", WorkType)(iternext_impl(RefType.UNTRACKED)(_next))
