"""Reads a ProgramDesc, the protobuf that Paddle 1 and 2 save."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from .. import graph
from ..ends import find_ends
from ..graph import Attribute, Block, DamagedError, Op, Program, Slots, Variable
from . import schema

NO_VARIABLE = "@EMPTY@"
"""Fills a place in a slot, as for a gradient that nobody wants."""

_KINDS = dict(enumerate(schema.ATTRIBUTE_KINDS))
_SINGLE_NUMBERS = frozenset(("bool", "int32", "int64", "float32", "float64", "block"))
SOURCE_NOTES = (b"op_callstack", b"op_namescope")
"""Attributes that are left in `Op.stored`."""


def read(path: Path, encoded: bytes) -> Program:
    try:
        message = schema.message("Program", encoded)
    except DecodeError:
        raise DamagedError("its protobuf is cut short or corrupt") from None
    blocks = message.blocks
    graph.require_at_most(graph.MAX_BLOCKS, len(blocks), "blocks")
    graph.require_at_most(graph.MAX_OPS, sum(len(block.ops) for block in blocks), "ops")
    graph.require_at_most(graph.MAX_VARIABLES, sum(len(b.variables) for b in blocks), "variables")
    reader = _Reader(message)
    program = Program(path, False, _release(message.version.number), encoded=encoded)
    program.blocks = reader.read()
    declared = {v.name: v for block in reversed(program.blocks) for v in block.variables}
    program.weights = [v for _, v in sorted(declared.items()) if v.is_weight]
    find_ends(program)
    return program


def text(raw: bytes) -> str:
    return raw.decode(errors="backslashreplace")


def _release(number: int) -> str | None:
    return f"{number // 10**6}.{number // 1000 % 1000}.{number % 1000}" if number >= 10**6 else None


class _Reader:
    def __init__(self, message: Any) -> None:
        self.blocks = list(message.blocks)
        self.found = [
            Block(number, block.parent, [], list(map(_variable, block.variables)), stored=block)
            for number, block in enumerate(self.blocks)
        ]
        self.scopes = [{v.stored.name: v for v in block.variables} for block in self.found]
        self.undeclared: dict[bytes, Variable] = {}
        self.unread = set(range(len(self.blocks)))

    def read(self) -> list[Block]:
        for number in range(len(self.blocks)):
            if number in self.unread:
                self._block(number, 1)
        return self.found

    def _block(self, number: int, depth: int) -> Block:
        graph.require_depth(depth)
        self.unread.remove(number)
        scopes, block = self._visible_from(number), self.found[number]
        for index, message in enumerate(self.blocks[number].ops):
            if not message.type:
                raise DamagedError(f"op {index} of block {number} has no type")
            attrs = {
                text(name): attribute(attr, lambda name: self._resolve(name, scopes))
                for attr in message.attrs
                if (name := attr.name) not in SOURCE_NOTES
            }
            bodies = []
            for body in _bodies(attrs.values()):
                if not 0 <= body < len(self.blocks):
                    raise DamagedError(f"an op names block {body}, which it does not have")
                if body in self.unread:
                    bodies.append(self._block(body, depth + 1))
            inputs, outputs = (self._slots(s, scopes) for s in (message.inputs, message.outputs))
            op_type = text(message.type)
            block.ops.append(
                Op(op_type, number, index, inputs, outputs, attrs, tuple(bodies), stored=message)
            )
        return block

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
        return self.undeclared.setdefault(name, Variable(text(name)))

    def _slots(self, slots: Any, scopes: list[dict[bytes, Variable]]) -> Slots:
        return {
            text(slot.name): tuple(self._resolve(name, scopes) for name in slot.variables)
            for slot in slots
            if slot.variables
        }


def attribute(attr: Any, resolve: Callable[[bytes], Any]) -> Attribute:
    if (kind := _KINDS.get(attr.kind)) is None:
        raise DamagedError(f"attribute {text(attr.name)!r} is of no known kind ({attr.kind})")
    stored = getattr(attr, kind)
    if kind in _SINGLE_NUMBERS:
        return Attribute(kind, stored)
    if kind == "string":
        return Attribute(kind, text(stored))
    values = stored if kind.endswith("s") else (stored,)
    if kind.startswith("variable"):
        return Attribute(kind, tuple(map(resolve, values)))
    if kind.startswith(("string", "scalar")):
        values = map(text if kind.startswith("string") else _scalar, values)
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
    name, dense = text(message.name), message.type.dense
    if message.type.kind != schema.DENSE_TENSOR:
        is_list = message.type.kind == schema.TENSOR_ARRAY
        return Variable(name, persistable=message.persistable, is_list=is_list, stored=message)
    shape = graph.declared_shape(dense.tensor.shape)
    dtype = schema.DTYPES.get(dense.tensor.dtype)
    return Variable(name, shape, dtype, message.persistable, dense.lod_level, stored=message)
