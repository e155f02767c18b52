"""What `range` means in a kernel: C's `for` loop.

Numba's own works out the number of steps beforehand, which takes longer than a short loop does.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.extending import lower_builtin, models, register_model

from oprun.jit.primitives import I64, Emitter, Value, primitive


class _RangeType(types.SimpleIteratorType):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("plain range", types.int64)


@register_model(_RangeType)
class _RangeModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _RangeType) -> None:
        fields = [("at", types.CPointer(types.int64)), ("stop", types.int64), ("step", types.int64)]
        super().__init__(manager, kind, fields)


@primitive
def plain_range(e: Emitter, *limits: Value) -> Value:
    """It can be gone through once."""
    given = [e.convert(limit, types.int64) for limit in limits]
    start, stop, step = (I64(0), *given, I64(1)) if len(given) == 1 else (*given, I64(1))[:3]
    at = cgutils.alloca_once(e.builder, I64)
    e.builder.store(start, at)
    return Value(_RangeType(), cgutils.pack_struct(e.builder, [at, stop, step]))


def _next(context: Any, b: Any, signature: Any, arguments: Any, result: Any) -> None:
    cell, stop, step = cgutils.unpack_tuple(b, arguments[0])
    at, rises = b.load(cell), b.icmp_signed(">", step, I64(0))
    result.set_valid(b.select(rises, b.icmp_signed("<", at, stop), b.icmp_signed(">", at, stop)))
    result.yield_(at)
    b.store(b.add(at, step, flags=["nsw"]), cell)


lower_builtin("iternext", _RangeType)(iternext_impl(RefType.UNTRACKED)(_next))
