"""Looks up what mappings/ declares of a saved op."""

import functools
import re
from collections.abc import Callable
from typing import Any

from oprun import catalog
from oprun.core.errors import InputError
from oprun.core.roles import Marked, Operand, Plumbing, Role, Takes, Trait
from oprun.core.tensors import OPEN, Array, Meta, Tensor, UnknownError, entries

from .graph import Op, Variable


@functools.cache
def all_declared(name: str) -> list[Any]:
    return [entry for _, group in catalog.declared(name) for entry in group]


@functools.cache
def _plumbing() -> dict[str, Plumbing]:
    return {op: entry for entry in all_declared("PLUMBING") for op in entry.ops}


def plumbing(op: Op) -> Plumbing | None:
    found = _plumbing().get(op.type)
    if found and found.on_lists and not any(variable.is_list for variable in op.reads):
        return None
    return found


def role(op: Op) -> Role | None:
    return found.role if (found := plumbing(op)) else None


def carried_to(op: Op) -> list[Variable]:
    """The variables for what `Plumbing.carry` returns. A ProgramDesc has its slots in any order."""
    return op.writes if op.is_pir else [v for slot in sorted(op.outputs) for v in op.outputs[slot]]


def overwritten(op: Op) -> tuple[Variable, ...]:
    """The operand of a PIR op that works in place. Later ops may read either it or the result."""
    found = marks(op.type, Trait.IN_PLACE) if op.is_pir else []
    return op.inputs.get(found[0].operand, ()) if found else ()


def changed_by(op: Op) -> list[Variable]:
    return [*op.writes, *overwritten(op)]


def legacy_op(wanted: Role) -> tuple[str, Plumbing]:
    """The op that has this role in a ProgramDesc."""
    return next((op, entry) for op, entry in _plumbing().items() if entry.role is wanted)


@functools.lru_cache(maxsize=4096)
def marks(op_type: str, trait: Trait) -> list[Marked]:
    bare = op_type.removeprefix("pd_op.")
    return [m for m in all_declared("TRAITS") if m.trait is trait and re.fullmatch(m.ops, bare)]


def has(op: Op, trait: Trait) -> bool:
    return any(
        not (mark.unless and op.attr(mark.unless))
        and (not mark.given or not op.inputs.keys().isdisjoint(mark.given))
        for mark in marks(op.type, trait)
    )


def drops_lod(legacy_type: str, release: str | None) -> bool:
    """With no release, whether all of them do."""
    return any(not m.releases or release in m.releases for m in marks(legacy_type, Trait.DROPS_LOD))


@functools.lru_cache(maxsize=4096)
def operand(op_type: str, slot: str) -> Operand:
    """A gradient op takes what its forward op does."""
    forward = re.sub(r"(_grad)+$", "", op_type)
    fitting = (
        row
        for ops, slots, row in all_declared("OPERANDS")
        if re.fullmatch(ops, forward) and re.fullmatch(slots, slot)
    )
    return next(fitting, Operand(Takes.UNKNOWN))


class Given:
    """The `Operands` of an op. `tensor_of` gives the array or `Meta` behind an opaque tensor."""

    def __init__(
        self, op: Op, value_of: Callable[[Variable], Any], tensor_of: Callable[[Any], Tensor]
    ) -> None:
        self._op, self._value_of, self._tensor_of = op, value_of, tensor_of

    def attr(self, name: str, default: Any = None) -> Any:
        return self._op.attr(name, default)

    def values(self, *slots: str) -> list[Any]:
        by_slot = {**self._op.outputs, **self._op.inputs}
        variables = [v for slot in slots or self._op.inputs for v in by_slot.get(slot, ())]
        return list(map(self._value_of, variables))

    def _only(self, slot: str) -> Any:
        if len(found := self.values(slot)) != 1:
            raise InputError(f"{self._op.type} takes one variable as {slot}, not {len(found)}")
        return found[0]

    def items(self, slot: str) -> list[Any]:
        if not isinstance(found := self._only(slot), list):
            raise UnknownError(f"{slot} is no list of known length")
        return found

    def number(self, slot: str) -> int:
        numbers = entries(self._tensor_of(self._only(slot)))
        if len(numbers) != 1:
            raise InputError(f"{self._op.type} takes one number as {slot}, not {len(numbers)}")
        if numbers[0] is OPEN:
            raise UnknownError(f"{slot} is left to the run")
        return int(numbers[0])

    def array(self, tensor: Any) -> Array:
        if isinstance(found := self._tensor_of(tensor), Meta):
            raise UnknownError("the data is left to the run")
        return found
