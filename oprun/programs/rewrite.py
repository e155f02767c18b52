"""Puts the ops of a rewrite in the place of a saved op, and makes a program of the result."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from oprun.core import attributes
from oprun.core.attributes import AttrType
from oprun.core.call import Call
from oprun.core.rule import FRAMEWORK_ATTRS
from oprun.core.slots import by_slot, gather
from oprun.core.tensors import OPEN
from oprun.releases.rewriting import Node, NoRewriteError, Rewritten, Value

from . import calls
from .formats import desc, writing
from .graph import Attribute, Op, Program, Variable

_PLAIN_KINDS = {bool: "bool", int: "int", float: "float32", str: "string"}
_STORED_KINDS = {"int": "int32", "ints": "int32s"}


class Replacement(NamedTuple):
    ops: list[Op]
    variables: list[Variable]
    """Those that the ops add to the block."""


class Splicer:
    """Gives each new tensor a name that the program does not have."""

    def __init__(self, program: Program, release: str) -> None:
        self._release = release
        self._taken = {v.name for block in program.blocks for v in block.variables}

    def _names(self, op: Op) -> Iterator[str]:
        stem = op.writes[0].name if op.writes else op.type
        for name in (f"{stem}.migrated_{number}" for number in itertools.count()):
            if name not in self._taken:
                self._taken.add(name)
                yield name

    def spare(self, op: Op) -> Variable:
        """For an output that the op must have, and that nothing reads."""
        like = next((v for v in op.reads if v.shape is not None), op.writes[0])
        return Variable(next(self._names(op)), (0, *(like.shape or ())), like.dtype)

    def replacement(self, op: Op, call: Call, found: Rewritten) -> Replacement:
        """The outputs keep their variables, so no other op needs to change."""
        read = calls.named({**op.inputs, **op.held_attrs})
        known = {value: read[name] for name, value in found.inputs.items()}
        by_name = gather(found.outputs)
        for name, variables in calls.output_variables(op, call).items():
            values = by_name.get(name, [])
            known.update(zip(values if isinstance(values, list) else [values], variables))  # noqa: B905
        made = Replacement([], [])
        overwritten: set[Variable] = set()
        for node in found.nodes:
            if any(
                known[x] in overwritten for x in node.inputs.values() if x in found.inputs.values()
            ):
                raise NoRewriteError("it overwrites an input that its rewrite still needs")
            lod_level = max((known[x].lod_level for x in node.inputs.values()), default=0)
            for x in node.outputs.values():
                if x not in known:
                    levels = lod_level * (x.shape[:1] == (OPEN,))
                    known[x] = Variable(next(self._names(op)), x.shape, x.dtype, lod_level=levels)
                    made.variables.append(known[x])
                overwritten.add(known[x])
            made.ops.append(self._op(op, node, known, made.variables))
        return made

    def _op(
        self, old: Op, node: Node, known: Mapping[Value, Variable], added: list[Variable]
    ) -> Op:
        call, signature = node.call, node.call.signature
        inputs, outputs = (
            {slot: tuple(known[held[n]] for n in names) for slot, names in by_slot(held).items()}
            for held in (node.inputs, node.outputs)
        )
        is_same = call.op == old.type
        attrs = {name: x for name, x in old.attrs.items() if name in FRAMEWORK_ATTRS}
        declared = signature.forward[self._release]
        for name, value in call.attrs.items():
            is_kept = is_same and name in call.attr_kinds
            attrs[name] = old.attrs[name] if is_kept else _typed(name, value, declared.attrs)
        for name in inputs.keys() & signature.read_attrs.keys():
            held = inputs.pop(name)
            was_one = name in old.attrs and old.attrs[name].kind == "variable"
            is_list = signature.read_attrs[name].type.is_list and not was_one
            attrs[name] = Attribute("variables" if is_list else "variable", held)
        made = Op(call.op, old.block, old.index, inputs, outputs, attrs)
        for slot in declared.outputs:
            if slot in outputs:
                continue
            if is_same and slot in old.outputs and slot in signature.ignored_outputs:
                outputs[slot] = old.outputs[slot]
            else:
                outputs[slot] = (self.spare(replace(made, outputs=old.outputs)),)
                added += outputs[slot]
        return made


def _typed(name: str, value: Any, kinds: Mapping[str, str]) -> Attribute:
    is_list = isinstance(value, list | tuple)
    first = next(iter(value), 0) if is_list else value
    kind = kinds.get(name) or _PLAIN_KINDS[type(first)] + "s" * is_list
    return Attribute(_STORED_KINDS.get(kind, kind), attributes.convert(name, value, AttrType(kind)))


def with_replacements(
    program: Program, replacements: Mapping[Op, Replacement], writer: str | None
) -> Program:
    """As it is read back from its file, which names `writer` as the release that saved it."""

    def each(ops: Sequence[Op]) -> list[Replacement]:
        return [replacements.get(op, Replacement([op], [])) for op in ops]

    blocks = [
        replace(
            block,
            ops=[op for part in each(block.ops) for op in part.ops],
            variables=[*block.variables, *(v for part in each(block.ops) for v in part.variables)],
        )
        for block in program.blocks
    ]
    return desc.read(program.path, writing.encode(replace(program, blocks=blocks, writer=writer)))
