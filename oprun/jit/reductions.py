"""Sums, products, extremes and means that accumulate in float64 or int64, whatever the dtype."""

import math
from typing import Any

import numpy as np
from numba import types

from oprun.core.tensors import FLOATS, DType
from oprun.jit.compiler import helper
from oprun.jit.primitives import Emitter, Value, primitive
from oprun.jit.values import Vector
from oprun.jit.vectors import _fold, element_type, minimum, where

ADD, MULTIPLY, MAXIMUM, MINIMUM = range(4)


def identity(operation: int, dtype: DType) -> float:
    """The term that changes no result; an int for an integer dtype."""
    if dtype in FLOATS:
        return (-0.0, 1.0, -math.inf, math.inf)[operation]
    return (0, 1, int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))[operation]


def limits(dtype: DType) -> tuple[int, int]:
    """The arguments of `wrap` for this dtype."""
    return (0, 0) if dtype in FLOATS else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


@helper
def two_sum(first: Any, second: Any) -> tuple[Any, Any]:
    """The rounded sum of scalars or vectors, and what the rounding lost."""
    result = first + second
    second_part = result - first
    return result, (first - (result - second_part)) + (second - second_part)


@helper
def corrected(total: Vector, lost: Vector) -> Vector:
    """A sum with the losses of `two_sum` put back. They are NaN where the sum is not finite."""
    return where((lost < 0) | (lost > 0), total + lost, total)


@primitive
def smallest(e: Emitter, value: Value) -> Value:
    """The smallest lane; NaN if any is."""
    return _fold(e, value, minimum)


def _is_float(value: Value) -> bool:
    return isinstance(element_type(value.type), types.Float)


@primitive
def wrap(e: Emitter, total: Value, lowest: Value, highest: Value) -> Value:
    """An integer sum as it would be in a narrower type with these limits. Floats are unchanged."""
    if _is_float(total):
        return total
    b, low, high = e.builder, e.convert(lowest, total.type), e.convert(highest, total.type)
    return Value(total.type, b.add(b.and_(b.sub(total.ir, low), b.sub(high, low)), low))


@primitive
def divide(e: Emitter, total: Value, count: Value) -> Value:
    """`total / count` for a positive count. Integers round toward zero."""
    instruction = e.builder.fdiv if _is_float(total) else e.builder.sdiv
    return Value(total.type, instruction(total.ir, e.convert(count, total.type)))


@primitive
def divide_down(e: Emitter, total: Value, count: Value) -> Value:
    """`total / count` for a positive count. Integers round down."""
    b, divisor = e.builder, e.convert(count, total.type)
    if _is_float(total):
        return Value(total.type, b.fdiv(total.ir, divisor))
    quotient = b.sdiv(total.ir, divisor)
    too_high = b.icmp_signed(">", b.mul(quotient, divisor), total.ir)
    return Value(total.type, b.sub(quotient, b.zext(too_high, quotient.type)))
