"""Writes a program as a ProgramDesc. What oprun does not know of the file it came from is kept."""

from collections.abc import Iterable
from typing import Any

from oprun.core.tensors import OPEN

from ..graph import Attribute, Op, Program, Slots, Variable
from . import desc, schema

KIND_NUMBERS = {kind: number for number, kind in enumerate(schema.ATTRIBUTE_KINDS)}
DTYPE_NUMBERS = {dtype: number for number, dtype in schema.DTYPES.items()}
_SCALAR_NUMBERS = {field: number for number, field in schema.SCALAR_KINDS.items()}


def encode(program: Program) -> bytes:
    """Of a program that was read from a ProgramDesc. An op names its bodies in its attributes."""
    message = schema.message("Program", program.encoded)
    if program.writer is not None:
        major, minor, patch = map(int, program.writer.split("."))
        message.version.number = (major * 1000 + minor) * 1000 + patch
    del message.blocks[:]
    for block in program.blocks:
        written = _added(message.blocks, block.stored)
        del written.variables[:], written.ops[:]
        written.index, written.parent = block.number, block.parent
        for variable in block.variables:
            _write_variable(_added(written.variables, variable.stored), variable)
        for op in block.ops:
            _write_op(_added(written.ops, op.stored), op)
    encoded: bytes = message.SerializeToString()
    return encoded


def _added(messages: Any, stored: Any) -> Any:
    message = messages.add()
    if stored is not None:
        message.CopyFrom(stored)
    return message


def _raw_name(variable: Variable) -> bytes:
    """Paddle's names need not be UTF-8."""
    stored: bytes = b"" if variable.stored is None else variable.stored.name
    return stored if desc.text(stored) == variable.name else variable.name.encode()


def _write_variable(message: Any, variable: Variable) -> None:
    message.name = _raw_name(variable)
    if message.persistable != variable.persistable:
        message.persistable = variable.persistable
    if variable.is_list:
        message.type.kind = schema.TENSOR_ARRAY
    elif variable.shape is not None:
        message.type.kind, dense = schema.DENSE_TENSOR, message.type.dense
        if variable.dtype is not None:
            dense.tensor.dtype = DTYPE_NUMBERS[variable.dtype]
        if tuple(OPEN if size < 0 else size for size in dense.tensor.shape) != variable.shape:
            dense.tensor.shape[:] = [-1 if size is OPEN else size for size in variable.shape]
        if dense.lod_level != variable.lod_level:
            dense.lod_level = variable.lod_level


def _write_op(message: Any, op: Op) -> None:
    message.type = op.type.encode()
    _write_slots(message.inputs, op.inputs)
    _write_slots(message.outputs, op.outputs)
    pending = dict(op.attrs)
    for place, stored in reversed(list(enumerate(message.attrs))):
        name = desc.text(stored.name)
        if name in pending and _is_stored_as(pending[name], stored):
            del pending[name]
        elif name in pending or stored.name not in desc.SOURCE_NOTES:
            del message.attrs[place]
    for name, attribute in pending.items():
        add_attribute(message, name, attribute)


def _is_stored_as(attribute: Attribute, stored: Any) -> bool:
    kind, value = attribute
    value = tuple(map(_raw_name, value)) if kind.startswith("variable") else value
    return repr(desc.attribute(stored, bytes)) == repr(Attribute(kind, value))


def _write_slots(messages: Any, slots: Slots) -> None:
    """A slot that was stored empty stays, since an op may ask for it."""
    pending = dict(slots)
    for place, stored in reversed(list(enumerate(messages))):
        if (name := desc.text(stored.name)) in pending:
            stored.variables[:] = map(_raw_name, pending.pop(name))
        elif stored.variables:
            del messages[place]
    for name, variables in pending.items():
        messages.add(name=name.encode(), variables=map(_raw_name, variables))


def add_attribute(op_message: Any, name: str, attribute: Attribute) -> None:
    kind, value = attribute
    values: Iterable[Any] = value if kind.endswith("s") or kind == "variable" else [value]
    if kind.startswith("variable"):
        values = map(_raw_name, values)
    elif kind.startswith("string"):
        values = (each.encode() for each in values)
    elif kind.startswith("scalar"):
        values = map(_scalar, values)
    held = {kind: list(values) if kind.endswith("s") else next(iter(values))}
    op_message.attrs.add(name=name.encode(), kind=KIND_NUMBERS[kind], **held)


def _scalar(value: Any) -> dict[str, Any]:
    field = type(value).__name__
    held = {"real": value.real, "imag": value.imag} if field == "complex" else value
    return {"kind": _SCALAR_NUMBERS.get(field), field: held}
