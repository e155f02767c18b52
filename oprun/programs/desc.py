"""Reads a ProgramDesc, the protobuf that Paddle 1 and 2 save."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from . import graph, schema
from .graph import Attribute, DamagedError, Op, Program, Slots, Variable

NO_VARIABLE = "@EMPTY@"
"""Fills a place in a slot, as for a gradient that nobody wants."""

_KINDS = dict(enumerate(schema.ATTRIBUTE_KINDS))
_SINGLE_NUMBERS = frozenset(("bool", "int32", "int64", "float32", "float64", "block"))
_SOURCE_NOTES = (b"op_callstack", b"op_namescope")


def read(path: Path, encoded: bytes) -> Program:
    try:
        message = schema.message("Program", encoded)
    except DecodeError:
        raise DamagedError("its protobuf is cut short or corrupt") from None
    blocks = message.blocks
    graph.require_at_most(graph.MAX_BLOCKS, len(blocks), "blocks")
    graph.require_at_most(graph.MAX_OPS, sum(len(block.ops) for block in blocks), "ops")
    graph.require_at_most(graph.MAX_VARIABLES, sum(len(b.variables) for b in blocks), "variables")
    program = Program(path, False, _release(message.version.number), encoded=encoded)
    reader = _Reader(message)
    program.ops = list(reader.ops())
    declared = {v.name: v for scope in reversed(reader.scopes) for v in scope.values()}
    program.weights = [v for _, v in sorted(declared.items()) if v.is_weight]
    _find_ends(program)
    return program


def _text(raw: bytes) -> str:
    return raw.decode(errors="backslashreplace")


def _release(number: int) -> str | None:
    return f"{number // 10**6}.{number // 1000 % 1000}.{number % 1000}" if number >= 10**6 else None


class _Reader:
    def __init__(self, message: Any) -> None:
        self.blocks = list(message.blocks)
        self.scopes = [{v.name: _variable(v) for v in block.variables} for block in self.blocks]
        self.undeclared: dict[bytes, Variable] = {}
        self.unread = set(range(len(self.blocks)))

    def ops(self) -> Iterator[Op]:
        for number in range(len(self.blocks)):
            if number in self.unread:
                yield from self._block(number, 1)

    def _block(self, number: int, depth: int) -> Iterator[Op]:
        graph.require_depth(depth)
        self.unread.remove(number)
        scopes = self._visible_from(number)
        for index, message in enumerate(self.blocks[number].ops):
            if not message.type:
                raise DamagedError(f"op {index} of block {number} has no type")
            attrs = {
                _text(name): self._attribute(attr, scopes)
                for attr in message.attrs
                if (name := attr.name) not in _SOURCE_NOTES
            }
            for body in _bodies(attrs.values()):
                if not 0 <= body < len(self.blocks):
                    raise DamagedError(f"an op names block {body}, which it does not have")
                if body in self.unread:
                    yield from self._block(body, depth + 1)
            inputs, outputs = (self._slots(s, scopes) for s in (message.inputs, message.outputs))
            yield Op(_text(message.type), number, index, inputs, outputs, attrs)

    def _visible_from(self, number: int) -> list[dict[bytes, Variable]]:
        """The block's own variables, then its ancestors'. A backward block sees its forward one."""
        scopes = []
        depth = 0
        while number >= 0:
            block = self.blocks[number]
            if number and not 0 <= block.parent < number:
                raise DamagedError(f"block {number} has block {block.parent} as its parent")
            graph.require_depth(depth := depth + 1)
            scopes.append(self.scopes[number])
            if 0 < block.forward_block < len(self.blocks):
                scopes.append(self.scopes[block.forward_block])
            number = block.parent if number else -1
        return scopes

    def _resolve(self, name: bytes, scopes: list[dict[bytes, Variable]]) -> Variable:
        for scope in scopes:
            if name in scope:
                return scope[name]
        return self.undeclared.setdefault(name, Variable(_text(name)))

    def _slots(self, slots: Any, scopes: list[dict[bytes, Variable]]) -> Slots:
        return {
            _text(slot.name): tuple(self._resolve(name, scopes) for name in slot.variables)
            for slot in slots
            if slot.variables
        }

    def _attribute(self, attr: Any, scopes: list[dict[bytes, Variable]]) -> Attribute:
        if (kind := _KINDS.get(attr.kind)) is None:
            raise DamagedError(f"attribute {_text(attr.name)!r} is of no known kind ({attr.kind})")
        stored = getattr(attr, kind)
        if kind in _SINGLE_NUMBERS:
            return Attribute(kind, stored)
        if kind == "string":
            return Attribute(kind, _text(stored))
        values = stored if kind.endswith("s") else (stored,)
        if kind.startswith("variable"):
            return Attribute(kind, tuple(self._resolve(name, scopes) for name in values))
        if kind.startswith(("string", "scalar")):
            values = map(_text if kind.startswith("string") else _scalar, values)
        values = tuple(values)
        return Attribute(kind, values if kind.endswith("s") else values[0])


def _bodies(attrs: Iterable[Attribute]) -> Iterator[int]:
    for kind, value in attrs:
        if kind in ("block", "blocks"):
            yield from value if kind == "blocks" else (value,)


def _scalar(message: Any) -> Any:
    kind = schema.SCALAR_KINDS.get(message.kind, "float")
    value = getattr(message, kind)
    return complex(value.real, value.imag) if kind == "complex" else value


def _variable(message: Any) -> Variable:
    name, dense = _text(message.name), message.type.dense
    if message.type.kind != schema.DENSE_TENSOR:
        return Variable(name, persistable=message.persistable)
    shape = graph.declared_shape(dense.tensor.shape)
    dtype = schema.DTYPES.get(dense.tensor.dtype)
    return Variable(name, shape, dtype, message.persistable, dense.lod_level)


def _find_ends(program: Program) -> None:
    """Inputs are fed, or else read before any op writes them, as in a training program."""

    def marked(op_type: str) -> list[Op]:
        ops = [op for op in program.ops if op.type == op_type]
        return sorted(ops, key=lambda op: col if type(col := op.attr("col")) is int else 0)

    program.inputs = {v.name: v for op in marked("feed") for v in op.writes}
    program.outputs = [v for op in marked("fetch") for v in op.reads]
    written = {variable for op in program.ops for variable in op.writes}
    for op in program.ops:
        for variable in op.reads:
            is_weight_or_result = variable.persistable or variable in written
            if not is_weight_or_result and variable.shape is not None and op.block == 0:
                program.inputs.setdefault(variable.name, variable)
