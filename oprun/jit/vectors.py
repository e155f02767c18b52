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


def _lane_count(lanes: Value | None) -> int:
    return LANES if lanes is None else int(lanes.type.literal_value)


@primitive
def splat(e: Emitter, value: Value, like: Value, lanes: Value | None = None) -> Value:
    """`value` in every lane, as the type of number that `like` computes in."""
    kind = VectorType(element_type(like.type), _lane_count(lanes))
    return Value(kind, e.convert(value, kind))


@primitive
def lane_numbers(e: Emitter, lanes: Value | None = None) -> Value:
    """0, 1, 2 and so on, as int32. Comparing it gives a mask of any constant number of lanes."""
    count = _lane_count(lanes)
    return Value(VectorType(types.int32, count), constants(I32, range(count)))


@primitive
def where(e: Emitter, condition: Value, chosen: Value, other: Value) -> Value:
    """`np.where`, without a branch. Scalars will do for all three."""
    kind, operands = _alike(e, chosen, other)
    return Value(kind, e.builder.select(condition.ir, *operands))


def _extreme(relation: str, e: Emitter, *values: Value) -> Value:
    kind, (first, second) = _alike(e, *values)
    # This is the machine's own instruction, which loses only a NaN in `first`.
    result = e.builder.select(_compare(e, relation, kind, first, second), first, second)
    if _is_float(kind):
        # Without the fence, LLVM would merge the two choices and lose that instruction.
        result = e.call("arithmetic.fence", [result.type], result.type, result)
        result = e.builder.select(_compare(e, "!=", kind, first, first), first, result)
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


def _fold(e: Emitter, value: Value, combine: Callable[..., Value]) -> Value:
    element = value.type.element
    while half := value.type.lanes // 2:
        parts = (e.shuffle(value.ir, value.ir, range(at, at + half)) for at in (0, half))
        value = combine(e, *(Value(VectorType(element, half), part) for part in parts))
    return Value(element, e.builder.extract_element(value.ir, I32(0)))


@primitive
def total(e: Emitter, value: Value) -> Value:
    """The sum of the lanes, added as a tree."""
    return _fold(e, value, functools.partial(_arithmetic, "fadd", "add"))


@primitive
def largest(e: Emitter, value: Value) -> Value:
    """The largest lane; NaN if any is."""
    return _fold(e, value, maximum)


@primitive
def count_lanes(e: Emitter, mask: Value) -> Value:
    """How many are true."""
    bits = e.builder.zext(e.builder.bitcast(mask.ir, ir.IntType(mask.type.lanes)), I64)
    return Value(types.int64, e.call("ctpop", [I64], I64, bits))


@primitive
def any_lane(e: Emitter, mask: Value) -> Value:
    bits = e.builder.bitcast(mask.ir, ir.IntType(mask.type.lanes))
    return Value(types.boolean, e.builder.icmp_unsigned("!=", bits, bits.type(0)))
