"""What sums, products, extremes and means of any dtype have in common."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from oprun.core.tensors import FLOATS, DType
from oprun.jit.compiler import helper
from oprun.jit.primitives import I32, Emitter, Value, primitive
from oprun.jit.values import Vector, VectorType
from oprun.jit.vectors import add, element_type, maximum, minimum, where

ADD, MULTIPLY, MAXIMUM, MINIMUM = range(4)
_JOINS: dict[int, Callable[..., Value]] = {ADD: add, MAXIMUM: maximum, MINIMUM: minimum}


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


@helper
def combine(operation: int, first: Vector, second: Vector) -> Vector:
    """For `ADD`, `MAXIMUM` and `MINIMUM`."""
    if operation == ADD:
        return first + second
    return maximum(first, second) if operation == MAXIMUM else minimum(first, second)


@primitive
def fold_rows(e: Emitter, operation: Value, rows: Value, width: Value, neutral: Value) -> Value:
    """Combines as a tree the rows of a constant `width` that fit in a vector, into a shorter one.

    With a `width` of 0 it changes nothing, and else `operation` must be constant too.
    """
    step = width.type.literal_value
    count = rows.type.lanes // step if step else 1
    while count > 1:
        kept, spare = (count + 1) // 2, rows.type.lanes
        kind = VectorType(rows.type.element, 1 << (kept * step - 1).bit_length())
        neutrals = e.spread(e.builder.extract_element(neutral.ir, I32(0)), spare)
        picks = [
            at if at < count * step else spare for at in range(kept * step, spare + kind.lanes)
        ]
        upper = Value(kind, e.shuffle(rows.ir, neutrals, picks[: kind.lanes]))
        rows = Value(kind, e.shuffle(rows.ir, neutrals, range(kind.lanes)))
        rows, count = _JOINS[operation.type.literal_value](e, upper, rows), kept
    return rows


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
