"""float16 and bfloat16 bits to float32 or a rank, and back, for one value or a vector of them."""

import functools
from typing import Any

from llvmlite import ir

from oprun.core.tensors import BFLOAT16, DType
from oprun.jit.machine import converts_float16
from oprun.jit.primitives import I16, I32

F16, F32 = ir.HalfType(), ir.FloatType()

LOWEST_RANK = -(2**15)
"""That of -inf. The ranks of all other values follow in order, and those of NaN come last."""


def _shaped(lane: Any, like: Any) -> Any:
    return ir.VectorType(lane, like.type.count) if isinstance(like.type, ir.VectorType) else lane


def _constant(value: float, like: Any) -> Any:
    if isinstance(like.type, ir.VectorType):
        return like.type([like.type.element(value)] * like.type.count)
    return like.type(value)


def _mirror_negatives(b: Any, bits: Any) -> Any:
    n = functools.partial(_constant, like=bits)
    return b.xor(bits, b.lshr(b.ashr(bits, n(15)), n(1)))


def _negative_nans(dtype: DType, like: Any) -> Any:
    """Their number. Mirrored, they lie below -inf, and wrap to the top when that moves down."""
    return _constant(2**7 - 1 if dtype == BFLOAT16 else 2**10 - 1, like)


def to_rank(b: Any, bits: Any, dtype: DType) -> Any:
    return b.sub(_mirror_negatives(b, bits), _negative_nans(dtype, bits))


def from_rank(b: Any, rank: Any, dtype: DType) -> Any:
    return _mirror_negatives(b, b.add(rank, _negative_nans(dtype, rank)))


def decode(b: Any, bits: Any, dtype: DType) -> Any:
    floats = _shaped(F32, bits)
    if dtype != BFLOAT16 and converts_float16():
        return b.fpext(b.bitcast(bits, _shaped(F16, bits)), floats)
    wide = b.zext(bits, _shaped(I32, bits))
    n = functools.partial(_constant, like=wide)
    if dtype == BFLOAT16:
        return b.bitcast(b.shl(wide, n(16)), floats)
    # With its fields moved into place, the value is too small by the difference of the biases.
    fields = b.shl(b.and_(wide, n(0x7FFF)), n(13))
    small = b.bitcast(fields, floats)
    finite = b.bitcast(b.fmul(small, _constant(2.0**112, small)), wide.type)
    is_finite = b.icmp_unsigned("<", fields, n(0x7C00 << 13))
    magnitude = b.select(is_finite, finite, b.or_(fields, n(0x7F800000)))
    return b.bitcast(b.or_(magnitude, b.shl(b.and_(wide, n(0x8000)), n(16))), floats)


def encode(b: Any, value: Any, dtype: DType) -> Any:
    """Rounds to the nearest, ties to even."""
    halves = _shaped(I16, value)
    if dtype != BFLOAT16 and converts_float16():
        return b.bitcast(b.fptrunc(value, _shaped(F16, value)), halves)
    bits = b.bitcast(value, _shaped(I32, value))
    n = functools.partial(_constant, like=bits)
    is_nan = b.fcmp_unordered("!=", value, value)

    def drop(number: Any, places: int) -> Any:
        odd = b.and_(b.lshr(number, n(places)), n(1))
        return b.lshr(b.add(b.add(number, n(2 ** (places - 1) - 1)), odd), n(places))

    if dtype == BFLOAT16:
        return b.trunc(b.select(is_nan, n(0x7FC0), drop(bits, 16)), halves)
    magnitude = b.and_(bits, n(0x7FFFFFFF))
    normal = drop(b.sub(magnitude, n(112 << 23)), 13)
    # The last place of 0.5 is worth the smallest float16, so adding it rounds a subnormal.
    lifted = b.fadd(b.bitcast(magnitude, value.type), _constant(0.5, value))
    subnormal = b.sub(b.bitcast(lifted, bits.type), n(126 << 23))
    result = b.select(b.icmp_unsigned("<", magnitude, n(113 << 23)), subnormal, normal)
    result = b.select(b.icmp_unsigned("<", magnitude, n(143 << 23)), result, n(0x7C00))
    signed = b.or_(result, b.and_(b.lshr(bits, n(16)), n(0x8000)))
    return b.trunc(b.select(is_nan, n(0x7E00), signed), halves)
