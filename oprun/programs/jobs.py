"""Writes the programs that Paddle is asked to run: a saved one with taps, or one op alone."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from oprun.core.call import Call
from oprun.core.errors import InputError, unknown_name
from oprun.core.roles import Role, Trait
from oprun.core.slots import Lod, by_slot, require_lod
from oprun.core.tensors import Array, as_tensor

from . import roles
from .formats import schema, writing
from .formats.writing import DTYPE_NUMBERS, KIND_NUMBERS
from .graph import Attribute, Program

HOLDER = "oprun.taps"
"""The list that every tap's fetch op writes to."""


class Tensor(NamedTuple):
    array: Array
    lod: Lod = ()


class Tap(NamedTuple):
    """A variable, as it is just before the op at a position. One past the last op is the end."""

    block: int
    position: int
    variable: str


class Job(NamedTuple):
    encoded: bytes
    inputs: Mapping[str, Tensor]
    in_order: bool = False
    """Run op after op. Paddle's scheduler takes memory by the square of the ops and taps."""


def require_self_contained(op_types: Iterable[str]) -> None:
    for op_type in op_types:
        if roles.marks(op_type, Trait.REACHES_OUTSIDE):
            raise InputError(
                f"the op {op_type} uses files, the network or code from outside the program, so "
                "oprun does not run it; export the model for inference without it"
            )


def whole(program: Program, inputs: Mapping[str, Tensor], taps: Sequence[Tap]) -> Job:
    """The program with `taps` in place of its own feed and fetch ops."""
    require_self_contained({op.type for op in program.ops})
    message = schema.message("Program", writing.encode(program))
    ends = {roles.legacy_op(role)[0].encode() for role in (Role.FEED, Role.FETCH)}
    by_place: dict[tuple[int, int], list[Any]] = {}
    for column, tap in enumerate(taps):
        by_place.setdefault(tap[:2], []).append(_fetch(tap.variable, column))
    for number, block in enumerate(message.blocks):
        ops = []
        for position, op in enumerate([*block.ops, None]):
            ops += by_place.get((number, position), [])
            if op is not None and op.type not in ends:
                ops.append(schema.message("Op", op.SerializeToString()))
        del block.ops[:]
        block.ops.extend(ops)
    root = message.blocks[0]
    for variable in root.variables:
        # Only a persistable variable is taken from the scope that holds the inputs.
        variable.persistable |= variable.name.decode(errors="replace") in inputs
    _add_holder(root)
    return Job(message.SerializeToString(), inputs)


def alone(call: Call, wanted: Sequence[str]) -> Job:
    """A program of one op, which taps the `wanted` outputs in order."""
    require_self_contained([call.op])
    message = schema.message("Program")
    try:
        inputs = {
            f"in.{name}": Tensor(as_tensor(array), _checked_lod(call.lod.get(name, []), array))
            for name, array in call.inputs.items()
        }
        _write_op(message.blocks.add(index=0, parent=-1), call, wanted)
    except InputError:
        raise
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(f"outputs, attr_kinds, in_place or lod is malformed: {error}") from None
    return Job(message.SerializeToString(), inputs)


def _checked_lod(lod: Lod, array: Array) -> Lod:
    if lod:
        require_lod(lod, len(array))
    return lod


def _write_op(block: Any, call: Call, wanted: Sequence[str]) -> None:
    for name, array in call.inputs.items():
        _declare(block, f"in.{name}", array)
    written = {}
    for name in call.writes or ():
        if name not in call.in_place:
            _declare(block, f"out.{name}", None)
        elif call.in_place[name] not in call.inputs:
            raise unknown_name("in_place input", call.in_place[name], call.inputs)
        written[name] = f"in.{call.in_place[name]}" if name in call.in_place else f"out.{name}"
    op = block.ops.add(type=call.op.encode())
    for slot, names in by_slot(call.inputs).items():
        variables = [f"in.{name}".encode() for name in names]
        kind = call.attr_kinds.get(slot)
        if kind in ("variable", "variables"):
            held = {kind: variables if kind == "variables" else variables[0]}
            op.attrs.add(name=slot.encode(), kind=KIND_NUMBERS[kind], **held)
        else:
            op.inputs.add(name=slot.encode(), variables=variables)
    for slot, names in by_slot(call.writes or ()).items():
        op.outputs.add(name=slot.encode(), variables=[written[name].encode() for name in names])
    for name, value in call.attrs.items():
        _add_attribute(op, name, call.attr_kinds.get(name), value)
    for column, name in enumerate(wanted):
        if name not in written:
            raise unknown_name("expected output", name, written)
        block.ops.append(_fetch(written[name], column))
    _add_holder(block)


def _declare(block: Any, name: str, array: Array | None) -> None:
    variable = block.variables.add(name=name.encode(), persistable=array is not None)
    variable.type.kind = schema.DENSE_TENSOR
    tensor = variable.type.dense.tensor
    if array is None:
        tensor.dtype = schema.FLOAT32  # a kernel gives its output the dtype that it needs
    elif (dtype := as_tensor(array).dtype) in DTYPE_NUMBERS:
        tensor.dtype = DTYPE_NUMBERS[dtype]
        tensor.shape.extend(array.shape)
    else:
        raise InputError(
            f"input {name.removeprefix('in.')} is {dtype}, which a program cannot hold"
        )


def _add_attribute(op: Any, name: str, kind: str | None, value: Any) -> None:
    literal_kinds = [each for each in KIND_NUMBERS if not each.startswith(("variable", "block"))]
    if kind not in literal_kinds:
        raise InputError(f"attr_kinds must give {name} one of {', '.join(literal_kinds)}")
    assert kind is not None
    if isinstance(value, list | tuple) != kind.endswith("s"):
        raise InputError(f"attribute {name} is {value!r}, which is not of the kind {kind}")
    writing.add_attribute(op, name, Attribute(kind, value))


def _fetch(variable: str, column: int) -> Any:
    op, (op_type, plumbing) = schema.message("Op"), roles.legacy_op(Role.FETCH)
    op.type = op_type.encode()
    op.inputs.add(name=b"X", variables=[variable.encode()])
    op.outputs.add(name=b"Out", variables=[HOLDER.encode()])
    _add_attribute(op, plumbing.column, "int32", column)
    return op


def _add_holder(block: Any) -> None:
    block.variables.add(name=HOLDER.encode(), persistable=True).type.kind = schema.FETCH_LIST
