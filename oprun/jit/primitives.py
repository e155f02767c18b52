"""How an operation that emits LLVM IR becomes callable from kernels."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from oprun.jit.values import VectorType

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))


class Value(NamedTuple):
    type: Any
    """Numba's; that of a compile-time constant has a `literal_value`."""
    ir: Any


class Emitter:
    """The place in a function where IR is being written."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context = context
        self.builder = builder

    def convert(self, value: Value, wanted: Any) -> Any:
        """`value` as another type of number or vector. A scalar fills every lane."""
        if not isinstance(wanted, VectorType):
            return self.context.cast(self.builder, value.ir, value.type, wanted)
        if not isinstance(value.type, VectorType):
            return self.spread(self.convert(value, wanted.element), wanted.lanes)
        old, new = value.type.element, wanted.element
        if old == new:
            return value.ir
        if isinstance(old, types.Float) and isinstance(new, types.Float):
            instruction = "fpext" if new.bitwidth > old.bitwidth else "fptrunc"
        elif isinstance(old, types.Float):
            instruction = "fptosi"
        elif isinstance(new, types.Float):
            instruction = "sitofp" if getattr(old, "signed", False) else "uitofp"
        elif new.bitwidth < getattr(old, "bitwidth", 1):
            instruction = "trunc"
        else:
            instruction = "sext" if getattr(old, "signed", False) else "zext"
        return getattr(self.builder, instruction)(value.ir, self.context.get_value_type(wanted))

    def spread(self, scalar: Any, lanes: int) -> Any:
        blank = ir.VectorType(scalar.type, lanes)(ir.Undefined)
        return self.shuffle(self.builder.insert_element(blank, scalar, I32(0)), blank, [0] * lanes)

    def shuffle(self, first: Any, second: Any, picks: Sequence[int]) -> Any:
        return self.builder.shuffle_vector(first, second, constants(I32, picks))

    def call(self, name: str, overloads: Sequence[Any], result: Any, *arguments: Any) -> Any:
        """Call one of LLVM's own functions, whose name ends with the types `overloads`."""
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        full_name = ".".join([f"llvm.{name}", *map(_type_code, overloads)])
        function = cgutils.get_or_insert_function(self.builder.module, signature, full_name)
        return self.builder.call(function, arguments)


def constants(lane: Any, values: Sequence[int]) -> Any:
    return ir.VectorType(lane, len(values))([lane(value) for value in values])


def _type_code(ir_type: Any) -> str:
    if isinstance(ir_type, ir.VectorType):
        return f"v{ir_type.count}{_type_code(ir_type.element)}"
    return "p0" if isinstance(ir_type, ir.PointerType) else str(ir_type.intrinsic_name)


Emit: TypeAlias = Callable[..., Value | None]
"""Takes an `Emitter`, and then a `Value` for each argument."""


def primitive(emit: Emit) -> Callable[..., Any]:
    """Kernels call the result with the arguments of `emit` that follow the emitter."""
    _register(emit, emit, lambda _: True, [(types.VarArg(types.Any),)])
    return emit


def operation(function: Callable[..., Any], emit: Emit, *patterns: tuple[type, ...]) -> None:
    """Give an operator a meaning for operands whose types are of these classes."""

    def matches(arguments: Sequence[Any]) -> bool:
        return any(
            len(pattern) == len(arguments) and all(map(isinstance, arguments, pattern))
            for pattern in patterns
        )

    _register(function, emit, matches, patterns)


def _register(
    function: Callable[..., Any],
    emit: Emit,
    matches: Callable[[Sequence[Any]], bool],
    patterns: Sequence[tuple[Any, ...]],
) -> None:
    results: dict[tuple[Any, ...], Any] = {}

    class Typing(AbstractTemplate):  # type: ignore[misc]
        key = function
        prefer_literal = True

        def generic(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            if keywords or not matches(arguments):
                return None
            if arguments not in results:
                results[arguments] = _result_type(emit, arguments)
            return results[arguments](*arguments)

    def lower(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> Any:
        result = emit(Emitter(context, builder), *map(Value, signature.args, arguments))
        return context.get_dummy_value() if result is None else result.ir

    infer_global(function, types.Function(Typing))
    for pattern in patterns:
        lower_builtin(function, *pattern)(lower)


def _result_type(emit: Emit, arguments: Sequence[Any]) -> Any:
    """Found by emitting into a throwaway function, so no operation states its types twice."""
    context = cpu_target.target_context
    signature = ir.FunctionType(ir.VoidType(), [context.get_value_type(t) for t in arguments])
    function = ir.Function(ir.Module(), signature, "trial")
    emitter = Emitter(context, ir.IRBuilder(function.append_basic_block()))
    result = emit(emitter, *map(Value, arguments, function.args))
    return types.none if result is None else result.type
