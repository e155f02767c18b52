"""Arithmetic on vectors. Nothing here reorders a sum or assumes that values are finite."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from oprun.jit.primitives import I32, I64, Emitter, Value, constants, operation, primitive
from oprun.jit.values import LANES, PointerType, VectorType


def element_type(of: Any) -> Any:
    """The type of number in a pointer, vector or scalar, or that a class like `np.int32` names."""
    if isinstance(of, PointerType | VectorType):
        return of.element
    return of.instance_type if isinstance(of, types.NumberClass) else types.unliteral(of)


def lane_count(of: Any) -> int:
    """Of a vector, or of those that a pointer gives."""
    return getattr(of, "lanes", LANES)


def _alike(e: Emitter, *values: Value) -> tuple[Any, list[Any]]:
    """The operands in the type of the first vector among them, or else of the first."""
    kinds = [types.unliteral(value.type) for value in values]
    common = next((kind for kind in kinds if isinstance(kind, VectorType)), kinds[0])
    return common, [e.convert(value, common) for value in values]


def _is_float(kind: Any) -> bool:
    return isinstance(element_type(kind), types.Float)


def _arithmetic(for_floats: str, for_integers: str, e: Emitter, *values: Value) -> Value:
    kind, operands = _alike(e, *values)
    instruction = for_floats if _is_float(kind) else for_integers
    return Value(kind, getattr(e.builder, instruction)(*operands))


add = functools.partial(_arithmetic, "fadd", "add")


def _compare(e: Emitter, relation: str, kind: Any, left: Any, right: Any) -> Any:
    b = e.builder
    if _is_float(kind):
        return (b.fcmp_unordered if relation == "!=" else b.fcmp_ordered)(relation, left, right)
    signed = getattr(element_type(kind), "signed", False)
    return (b.icmp_signed if signed else b.icmp_unsigned)(relation, left, right)


def _comparison(relation: str, e: Emitter, *values: Value) -> Value:
    kind, operands = _alike(e, *values)
    return Value(VectorType(types.boolean, kind.lanes), _compare(e, relation, kind, *operands))


def _invert(e: Emitter, value: Value) -> Value:
    ones = constants(value.ir.type.element, [-1] * value.type.lanes)
    return Value(value.type, e.builder.xor(value.ir, ones))


def _absolute(e: Emitter, value: Value) -> Value:
    return Value(value.type, e.call("fabs", [value.ir.type], value.ir.type, value.ir))


def _lane(e: Emitter, value: Value, index: Value) -> Value:
    return Value(value.type.element, e.builder.extract_element(value.ir, index.ir))


def _define_operators() -> None:
    scalars = (types.Number, types.Boolean)
    pairs = [
        (VectorType, VectorType),
        *((VectorType, scalar) for scalar in scalars),
        *((scalar, VectorType) for scalar in scalars),
    ]
    for name, instructions in {
        "add": ("fadd", "add"),
        "sub": ("fsub", "sub"),
        "mul": ("fmul", "mul"),
        "truediv": ("fdiv", ""),
        "and": ("", "and_"),
        "or": ("", "or_"),
    }.items():
        for function in (getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")):
            operation(function, functools.partial(_arithmetic, *instructions), *pairs)
    relations = {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "ge": ">=", "gt": ">"}
    for name, relation in relations.items():
        operation(getattr(operator, name), functools.partial(_comparison, relation), *pairs)
    operation(operator.invert, _invert, (VectorType,))
    operation(abs, _absolute, (VectorType,))
    operation(operator.getitem, _lane, (VectorType, types.Integer))


_define_operators()


@primitive
def cast(e: Emitter, value: Value, like: Value) -> Value:
    """A scalar or vector, converted to the type of number that `like` computes in."""
    kind = element_type(like.type)
    if isinstance(value.type, VectorType):
        kind = VectorType(kind, value.type.lanes)
    return Value(kind, e.convert(value, kind))


@primitive
def splat(e: Emitter, value: Value, like: Value) -> Value:
    """`value` in every lane, as the type of number that `like` computes in, and with its lanes."""
    kind = VectorType(element_type(like.type), lane_count(like.type))
    return Value(kind, e.convert(value, kind))


@primitive
def lane_numbers(e: Emitter, like: Value | None = None) -> Value:
    """0, 1, 2 and so on, as int32."""
    count = lane_count(like and like.type)
    return Value(VectorType(types.int32, count), constants(I32, range(count)))


@primitive
def where(e: Emitter, condition: Value, chosen: Value, other: Value) -> Value:
    """`np.where`, without a branch. Scalars will do for all three."""
    kind, operands = _alike(e, chosen, other)
    return Value(kind, e.builder.select(condition.ir, *operands))


@primitive
def multiply_add(e: Emitter, first: Value, second: Value, term: Value) -> Value:
    """`first * second + term`, in one instruction where the machine has it."""
    kind, operands = _alike(e, first, second, term)
    if not _is_float(kind):
        return Value(kind, e.builder.add(e.builder.mul(*operands[:2]), operands[2]))
    return Value(kind, e.call("fmuladd", [operands[0].type], operands[0].type, *operands))


def _extreme(relation: str, e: Emitter, *values: Value) -> Value:
    kind, (first, second) = _alike(e, *values)
    # This is the machine's own instruction, which loses only a NaN in `first`.
    result = e.builder.select(_compare(e, relation, kind, first, second), first, second)
    if _is_float(kind):
        b, bits = e.builder, ir.IntType(element_type(kind).bitwidth)
        bits = ir.VectorType(bits, kind.lanes) if isinstance(kind, VectorType) else bits
        # All ones are a NaN too. A second choice would be slower, as LLVM repacks wide masks.
        lost = b.sext(_compare(e, "!=", kind, first, first), bits)
        result = b.bitcast(b.or_(b.bitcast(result, bits), lost), result.type)
    return Value(kind, result)


@primitive
def maximum(e: Emitter, first: Value, second: Value) -> Value:
    """Of vectors or scalars; NaN if either is."""
    return _extreme(">", e, first, second)


@primitive
def minimum(e: Emitter, first: Value, second: Value) -> Value:
    """Of vectors or scalars; NaN if either is."""
    return _extreme("<", e, first, second)


@primitive
def shuffle(e: Emitter, first: Value, second: Value, picks: Value) -> Value:
    """The lanes that a constant tuple names, those of `second` following those of `first`."""
    lanes = [pick.literal_value for pick in picks.type]
    return Value(VectorType(first.type.element, len(lanes)), e.shuffle(first.ir, second.ir, lanes))


@primitive
def every(e: Emitter, value: Value, first: Value, step: Value) -> Value:
    """Every `step`th lane from `first` on. `step` is constant, and `first` less than it."""
    b, apart, lanes = e.builder, step.type.literal_value, value.type.lanes
    picked = e.shuffle(value.ir, value.ir, range(0, lanes, apart))
    for phase in range(1, apart):
        other = e.shuffle(value.ir, value.ir, range(phase, lanes, apart))
        is_meant = b.icmp_signed("==", e.convert(first, types.int64), I64(phase))
        picked = b.select(is_meant, other, picked)
    return Value(VectorType(value.type.element, lanes // apart), picked)


def _fold(e: Emitter, value: Value, combine: Callable[..., Value]) -> Value:
    element = value.type.element
    while half := value.type.lanes // 2:
        parts = (e.shuffle(value.ir, value.ir, range(at, at + half)) for at in (0, half))
        value = combine(e, *(Value(VectorType(element, half), part) for part in parts))
    return Value(element, e.builder.extract_element(value.ir, I32(0)))


@primitive
def total(e: Emitter, value: Value) -> Value:
    """The sum of the lanes, added as a tree."""
    return _fold(e, value, add)


@primitive
def largest(e: Emitter, value: Value) -> Value:
    """The largest lane; NaN if any is."""
    return _fold(e, value, maximum)


@primitive
def lane_bits(e: Emitter, mask: Value) -> Value:
    """An integer with a bit for each lane that is true, the first lane's lowest."""
    bits = e.builder.bitcast(mask.ir, ir.IntType(mask.type.lanes))
    return Value(types.int64, e.builder.zext(bits, I64))


@primitive
def lowest_bit(e: Emitter, bits: Value) -> Value:
    """The place of the lowest that is set. One must be."""
    return Value(types.int64, e.call("cttz", [I64], I64, bits.ir, ir.IntType(1)(1)))


@primitive
def any_lane(e: Emitter, mask: Value) -> Value:
    bits = e.builder.bitcast(mask.ir, ir.IntType(mask.type.lanes))
    return Value(types.boolean, e.builder.icmp_unsigned("!=", bits, bits.type(0)))
