"""Inputs, outputs, control flow and lists of tensors."""

from typing import Any

import numpy as np

from oprun.core.errors import InputError
from oprun.core.roles import Operands, Plumbing, Role


def _is_chosen(op: Operands) -> bool:
    if op.attr("is_scalar_condition"):
        return bool(op.number("Cond"))
    return all(op.array(tensor).size for tensor in op.values("Input"))


def _at(items: list[Any], place: int) -> list[Any]:
    if not -len(items) <= place < len(items):
        raise InputError(f"there is no entry {place} in a list of {len(items)} tensors")
    return [items[place]]


def _with(items: list[Any], place: int, tensor: Any) -> list[Any]:
    if not 0 <= place <= len(items):
        raise InputError(f"entry {place} cannot be written to a list of {len(items)} tensors")
    return [[*items[:place], tensor, *items[place + 1 :]]]


def _sliced(op: Operands) -> list[Any]:
    def bound(name: str) -> int:
        slots = [slot for slot in (f"{name}Tensor", f"{name}TensorList") if op.values(slot)]
        return op.number(slots[0]) if slots else int(op.attr(name.lower())[0])

    items = op.items("Input")
    if op.attr("decrease_axis"):
        return _at(items, bound("Starts"))
    return [items[bound("Starts") : bound("Ends")]]


def _joined(op: Operands, slot: str) -> list[Any]:
    """And the length of each part."""
    parts, axis = list(map(op.array, op.items(slot))), op.attr("axis", 0)
    if not parts:
        raise InputError("there are no tensors in the list to join")
    if op.attr("use_stack"):
        parts = [np.expand_dims(part, axis) for part in parts]
    return [np.concatenate(parts, axis), np.array([part.shape[axis] for part in parts], np.int32)]


def _carries(ops: str, carry: Any, *among: str, on_lists: bool = False) -> Plumbing:
    return Plumbing(tuple(ops.split()), Role.CARRY, carry=carry, among=among, on_lists=on_lists)


_LEGACY = (
    Plumbing(("feed",), Role.FEED),
    Plumbing(("fetch",), Role.FETCH),
    Plumbing(
        ("while",), Role.LOOP, holds=lambda op: bool(op.number("Condition")), condition="Condition"
    ),
    Plumbing(("conditional_block", "conditional_block_infer"), Role.BRANCH, holds=_is_chosen),
    _carries("select_input", lambda op: _at(op.values("X"), op.number("Mask")), "X"),
    _carries("share_data memcpy", lambda op: op.values("X"), "X"),
    _carries("assign", lambda op: op.values("X"), "X", on_lists=True),
    _carries(
        "write_to_array",
        lambda op: _with(op.items("Out"), op.number("I"), *op.values("X")),
        *("X", "Out"),
    ),
    _carries("slice", _sliced, "Input", on_lists=True),
    Plumbing(
        ("tensor_array_to_tensor",), Role.CARRY, carry=lambda op: _joined(op, "X"), joins=True
    ),
    _carries("read_from_array", lambda op: _at(op.items("X"), op.number("I")), "X"),
    _carries("lod_array_length", lambda op: [np.array([len(op.items("X"))], np.int64)]),
)

_PIR = (
    Plumbing(("pd_op.data", "pd_op.feed"), Role.FEED),
    Plumbing(("pd_op.fetch", "builtin.shadow_output"), Role.FETCH),
    Plumbing(("builtin.parameter",), Role.PARAMETER),
    Plumbing(("pd_op.while",), Role.LOOP, holds=lambda op: bool(op.number("0"))),
    Plumbing(("pd_op.if",), Role.BRANCH, holds=lambda op: bool(op.number("0"))),
    Plumbing(("cf.yield",), Role.YIELD),
    _carries("builtin.combine", lambda op: [op.values()]),
    _carries("builtin.split", lambda op: op.items("0"), "0"),
    _carries("builtin.slice", lambda op: _at(op.items("0"), op.attr("index")), "0"),
    _carries("pd_op.full_int_array", lambda op: [np.array(op.attr("value"), op.attr("dtype"))]),
    _carries(
        "pd_op.share_data_ pd_op.share_data pd_op.memcpy pd_op.assign_array pd_op.assign_array_",
        lambda op: op.values("0"),
        "0",
    ),
    _carries("pd_op.assign_out_", lambda op: op.values("0"), "0"),
    _carries("pd_op.select_input", lambda op: _at(op.values()[1:], op.number("0")), "1", "2"),
    _carries("pd_op.create_array", lambda op: [[]]),
    _carries(
        "pd_op.array_write_",
        lambda op: _with(op.items("0"), op.number("2"), *op.values("1")),
        *("0", "1"),
    ),
    _carries(
        "pd_op.array_read pd_op.slice_array_dense",
        lambda op: _at(op.items("0"), op.number("1")),
        "0",
    ),
    Plumbing(("pd_op.array_to_tensor",), Role.CARRY, carry=lambda op: _joined(op, "0"), joins=True),
    _carries("pd_op.array_length", lambda op: [np.array([len(op.items("0"))], np.int64)]),
)

PLUMBING = (*_LEGACY, *_PIR)
