"""Powers of float64 vectors, which the C library would work out one lane at a time."""

import math

from numba import types

from oprun.jit.compiler import helper
from oprun.jit.primitives import Emitter, Value, primitive
from oprun.jit.values import Vector, VectorType
from oprun.jit.vectors import where

_SMALLEST_NORMAL = 2.0**-1022
_FRACTION_BITS, _BIAS = 52, 1023
_ROUNDER = 1.5 * 2.0**_FRACTION_BITS
"""Adding this rounds to an integer, which then lies in the low bits."""

# Taylor series, long enough for float64: log2((1 + s) / (1 - s)) / s in s * s, and 2 ** f.
_LOG2_SERIES = tuple(2 / (2 * k + 1) / math.log(2) for k in range(10))
_EXP2_SERIES = tuple(math.log(2) ** k / math.factorial(k) for k in range(14))
_SQRT2 = math.sqrt(2)


def _integers(floats: VectorType) -> VectorType:
    return VectorType(types.int64, floats.lanes)


def _integer(e: Emitter, number: int, like: Value) -> object:
    return e.spread(e.context.get_constant(types.int64, number), like.type.lanes)


@primitive
def _exponent(e: Emitter, value: Value) -> Value:
    """floor(log2(value)), for a positive normal value."""
    b, kind = e.builder, _integers(value.type)
    bits = b.bitcast(value.ir, e.context.get_value_type(kind))
    biased = b.lshr(bits, _integer(e, _FRACTION_BITS, value))
    exponent = Value(kind, b.sub(biased, _integer(e, _BIAS, value)))
    return Value(value.type, e.convert(exponent, value.type))


@primitive
def _two_to(e: Emitter, exponent: Value) -> Value:
    """For a whole `exponent` from -1022 to 1023."""
    b, kind = e.builder, _integers(exponent.type)
    offset = Value(types.float64, e.context.get_constant(types.float64, _ROUNDER + _BIAS))
    biased = b.fadd(exponent.ir, e.convert(offset, exponent.type))
    bits = b.bitcast(biased, e.context.get_value_type(kind))
    shifted = b.shl(bits, _integer(e, _FRACTION_BITS, exponent))
    return Value(exponent.type, b.bitcast(shifted, exponent.ir.type))


@primitive
def _polynomial(e: Emitter, x: Value, coefficients: Value) -> Value:
    *lower, result = (
        e.spread(e.builder.extract_value(coefficients.ir, at), x.type.lanes)
        for at in range(len(coefficients.type))
    )
    for coefficient in reversed(lower):
        result = e.call("fmuladd", [x.ir.type], x.ir.type, result, x.ir, coefficient)
    return Value(x.type, result)


@helper
def power(base: Vector, exponent: float) -> Vector:
    """`base ** exponent` for a base from 0 to 1, to about 2 + |exponent| roundings."""
    subnormal = base < _SMALLEST_NORMAL
    lifted = where(subnormal, base * 2.0**64, base)
    octave = _exponent(lifted * _SQRT2)
    fraction = lifted * _two_to(0.0 - octave)
    s = (fraction - 1.0) / (fraction + 1.0)
    # The product with the octave is exact, so it is kept apart until the whole part is gone.
    coarse = where(subnormal, octave - 64.0, octave) * exponent
    fine = s * _polynomial(s * s, _LOG2_SERIES) * exponent
    whole = (coarse + fine + _ROUNDER) - _ROUNDER
    half = (whole * 0.5 + _ROUNDER) - _ROUNDER
    result = _polynomial((coarse - whole) + fine, _EXP2_SERIES) * _two_to(half)
    result = where(whole < -2000.0, 0.0, result * _two_to(whole - half))
    return where(base == 0.0, math.inf if exponent < 0 else 0.0, result)
