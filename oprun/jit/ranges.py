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
    def __init__(self, falls: bool) -> None:
        self.falls = falls
        super().__init__("falling range" if falls else "rising range", types.int64)


@register_model(_RangeType)
class _RangeModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _RangeType) -> None:
        fields = [("at", types.CPointer(types.int64)), ("stop", types.int64), ("step", types.int64)]
        super().__init__(manager, kind, fields)


@primitive
def plain_range(e: Emitter, *limits: Value) -> Value:
    """It can be gone through once. A step that is not a constant must be positive."""
    given = [e.convert(limit, types.int64) for limit in limits]
    start, stop, step = (I64(0), *given, I64(1)) if len(given) == 1 else (*given, I64(1))[:3]
    at = cgutils.alloca_once(e.builder, I64)
    e.builder.store(start, at)
    falls = len(limits) == 3 and getattr(limits[2].type, "literal_value", 1) < 0
    return Value(_RangeType(falls), cgutils.pack_struct(e.builder, [at, stop, step]))


def _next(context: Any, b: Any, signature: Any, arguments: Any, result: Any) -> None:
    cell, stop, step = cgutils.unpack_tuple(b, arguments[0])
    at = b.load(cell)
    result.set_valid(b.icmp_signed(">" if signature.args[0].falls else "<", at, stop))
    result.yield_(at)
    b.store(b.add(at, step, flags=["nsw"]), cell)


lower_builtin("iternext", _RangeType)(iternext_impl(RefType.UNTRACKED)(_next))
