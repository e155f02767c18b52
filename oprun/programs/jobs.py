"""Writes the programs that Paddle is asked to run: a saved one with taps, or one op alone."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from oprun.core.call import Call
from oprun.core.errors import InputError, unknown_name
from oprun.core.slots import Lod, by_slot, require_lod
from oprun.core.tensors import Array, as_tensor

from . import schema
from .graph import Program

HOLDER = "oprun.taps"
"""The list that every tap's fetch op writes to."""

# With these, a file from anyone could read and write other files, open sockets or run code.
_REACHES_OUTSIDE = re.compile(
    r"(sparse_tensor_)?(save|load)(_combine)?|read|read_file|py_func|pylayer.*|run_program.*"
    r"|create_.*reader|.*_engine|cinn_.*|ap_.*|fusion_group|.*listen_and_serv|prefetch"
    r"|checkpoint_notify|(send|recv|p_send|p_recv|partial_send|partial_recv)(_v2|_save|_barrier"
    r"|_and_recv|_array)?|fetch_barrier|(c_)?(gen_.*_id|comm_init.*)|(pull|push)_.*|distributed_.*"
)
_KIND_NUMBERS = {kind: number for number, kind in enumerate(schema.ATTRIBUTE_KINDS)}
_DTYPE_NUMBERS = {dtype: number for number, dtype in schema.DTYPES.items()}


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
        if _REACHES_OUTSIDE.fullmatch(op_type):
            raise InputError(
                f"the op {op_type} uses files, the network or code from outside the program, so "
                "oprun does not run it; export the model for inference without it"
            )


def whole(program: Program, inputs: Mapping[str, Tensor], taps: Sequence[Tap]) -> Job:
    """The program with `taps` in place of its own feed and fetch ops."""
    require_self_contained({op.type for op in program.ops})
    message = schema.message("Program", program.encoded)
    by_place: dict[tuple[int, int], list[Any]] = {}
    for column, tap in enumerate(taps):
        by_place.setdefault(tap[:2], []).append(_fetch(tap.variable, column))
    for number, block in enumerate(message.blocks):
        ops = []
        for position, op in enumerate([*block.ops, None]):
            ops += by_place.get((number, position), [])
            if op is not None and op.type not in (b"feed", b"fetch"):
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
            op.attrs.add(name=slot.encode(), kind=_KIND_NUMBERS[kind], **held)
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
    elif (dtype := as_tensor(array).dtype) in _DTYPE_NUMBERS:
        tensor.dtype = _DTYPE_NUMBERS[dtype]
        tensor.shape.extend(array.shape)
    else:
        raise InputError(
            f"input {name.removeprefix('in.')} is {dtype}, which a program cannot hold"
        )


def _add_attribute(op: Any, name: str, kind: str | None, value: Any) -> None:
    literal_kinds = [each for each in _KIND_NUMBERS if not each.startswith(("variable", "block"))]
    if kind not in literal_kinds:
        raise InputError(f"attr_kinds must give {name} one of {', '.join(literal_kinds)}")
    assert kind is not None
    if isinstance(value, list | tuple) != kind.endswith("s"):
        raise InputError(f"attribute {name} is {value!r}, which is not of the kind {kind}")
    values = list(value) if kind.endswith("s") else [value]
    if kind.startswith("string"):
        values = [each.encode() for each in values]
    elif kind.startswith("scalar"):
        numbers = {field: number for number, field in schema.SCALAR_KINDS.items()}
        fields = [type(each).__name__ for each in values]
        values = [{"kind": numbers.get(f), f: each} for f, each in zip(fields, values, strict=True)]
    held = {kind: values if kind.endswith("s") else values[0]}
    op.attrs.add(name=name.encode(), kind=_KIND_NUMBERS[kind], **held)


def _fetch(variable: str, column: int) -> Any:
    op = schema.message("Op")
    op.type = b"fetch"
    op.inputs.add(name=b"X", variables=[variable.encode()])
    op.outputs.add(name=b"Out", variables=[HOLDER.encode()])
    _add_attribute(op, "col", "int32", column)
    return op


def _add_holder(block: Any) -> None:
    block.variables.add(name=HOLDER.encode(), persistable=True).type.kind = schema.FETCH_LIST
