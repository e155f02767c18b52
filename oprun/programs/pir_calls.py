"""A PIR op as the call of the legacy op that has the same kernel."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from oprun import catalog
from oprun.core import attributes
from oprun.core.attributes import DTYPE_CODES, AttrType
from oprun.core.call import Call
from oprun.core.errors import InputError, UnsupportedError
from oprun.core.roles import Counterpart
from oprun.core.rule import Signature
from oprun.core.slots import Lod, flatten
from oprun.core.tensors import Meta

from .graph import Attribute, Op, Slots, Variable
from .roles import all_declared

_DTYPE_NUMBERS = {dtype.name: number for number, dtype in DTYPE_CODES.items()}
_ONLY_IN_PIR = "pir"
"""The kind of every attribute, as they have none of a ProgramDesc."""


class Form(NamedTuple):
    """A PIR op on one release, in PIR's names."""

    op: str
    """The legacy op, by Paddle's own table."""
    operands: tuple[str, ...] = ()
    attrs: tuple[str, ...] = ()
    results: tuple[str, ...] = ()
    renames: Mapping[str, str] = {}


@functools.cache
def counterparts() -> dict[str, Counterpart]:
    declared = all_declared("COUNTERPARTS")
    return {f"pd_op.{each.name}{mark}": each for each in declared for mark in ("", "_")}


@functools.lru_cache(maxsize=4096)
def _forms(op_type: str) -> list[Form]:
    """The latest release's first."""
    by_release = catalog.by_release("pir_forms", op_type)
    return [Form(**fields) for fields in reversed(by_release.values())]


def _form(op: Op) -> Form:
    """Some releases made an operand of an attribute, or added one."""
    forms = _forms(op.type)
    form = next((each for each in forms if op.attrs.keys() >= {*each.attrs}), forms[0])
    if (special := counterparts().get(op.type)) is None:
        return form
    return form._replace(op=special.op or form.op, renames={**form.renames, **special.renames})


def legacy_type(op: Op) -> str | None:
    return _form(op).op if _forms(op.type) else None


def _legacy_name(name: str, form: Form, signature: Signature, among: Iterable[str]) -> str | None:
    """By Paddle's table, else as the kernel's argument, else by its letters."""
    known = list(among)
    for candidate in (form.renames.get(name), name, signature.legacy_names.get(name)):
        if candidate in known:
            return candidate
    letters = form.renames.get(name, name).replace("_", "").lower()
    return next((each for each in known if each.replace("_", "").lower() == letters), None)


def with_legacy_names(op: Op) -> Op:
    """A PIR op with its legacy type and input slots, by which `roles.operand` knows it."""
    if not op.is_pir or legacy_type(op) not in catalog.rules():
        return op
    form = _form(op)
    signature = catalog.signature(form.op)
    slots = {
        str(place): _legacy_name(name, form, signature, sorted(signature.accepted_inputs))
        for place, name in enumerate(form.operands)
    }
    inputs = {slots.get(place) or place: variables for place, variables in op.inputs.items()}
    return dataclasses.replace(op, type=form.op, inputs=inputs)


def bind(op: Op, value_of: Callable[[Variable], Any], lods: Mapping[Variable, Lod]) -> Call:
    form, special = _form(op), counterparts().get(op.type, Counterpart(op.type))
    signature = catalog.signature(form.op)
    if any(int(place) >= len(form.operands) for place in op.inputs):
        raise UnsupportedError("it has more operands than on any measured release")
    inputs: dict[str, Any] = {}
    attrs: dict[str, Any] = {}
    lod: dict[str, Lod] = {}
    takers = (*signature.read_attrs, *sorted(signature.accepted_inputs))
    for place, (variable,) in op.inputs.items():
        name = form.operands[int(place)]
        if name in special.ignored:
            continue
        legacy = _legacy_name(name, form, signature, takers)
        if legacy is None and signature.kernel.gradient_of:
            legacy = signature.inputs[0] if name.endswith("_grad") else None
        elif legacy is None:
            raise UnsupportedError(f"oprun does not know its operand {name}")
        if legacy is None or (value := value_of(variable)) is None:
            continue
        if legacy in signature.read_attrs:
            tensors = value if isinstance(value, list) else [value]
            attr_type = signature.read_attrs[legacy].type
            attrs[legacy] = attributes.read(legacy, tensors, attr_type)
        else:
            inputs[legacy] = value
            lod |= {legacy: lods[variable]} if lods.get(variable) else {}
    attrs |= _literal_attrs(op, form, signature, special)
    if special.derive is not None:
        given, wanted = inputs | attrs, inspect.signature(special.derive).parameters
        if missing := [n for n, p in wanted.items() if n not in given and p.default is p.empty]:
            raise InputError(f"{op.type} needs {missing[0]}")
        attrs |= special.derive(**{name: given[name] for name in wanted if name in given})
    attrs = _unwritten_attrs(signature) | attrs
    kinds = dict.fromkeys(attrs, _ONLY_IN_PIR)
    return Call(form.op, flatten(inputs), attrs, signature, lod, attr_kinds=kinds)


def _literal_attrs(
    op: Op, form: Form, signature: Signature, special: Counterpart
) -> dict[str, Any]:
    """Those that no release has in the op's signature are the framework's own."""
    found = {}
    for name in dict.fromkeys(name for each in _forms(op.type) for name in each.attrs):
        if name in op.attrs and name not in special.ignored:
            legacy = _legacy_name(name, form, signature, (*signature.read_attrs, *signature.hints))
            if legacy is None:
                raise UnsupportedError(f"oprun does not know its attribute {name}")
            attr = signature.read_attrs.get(legacy)
            found[legacy] = _legacy_value(op.attrs[name], attr.type if attr else None)
    return found


def _legacy_value(attribute: Attribute, attr_type: AttrType | None) -> Any:
    kind, value = attribute
    if kind.endswith("dtype"):
        return -1 if str(value).startswith("Undefined") else _DTYPE_NUMBERS.get(value, value)
    if attr_type and attr_type.is_list and not isinstance(value, tuple):
        return (value,)
    return value


@functools.cache
def _unwritten_attrs(signature: Signature) -> dict[str, Any]:
    """What only the legacy op has is at its default, whichever release runs the PIR op."""
    declared = {name for each in signature.forward.values() for name in each.attrs}
    defaults = signature.hints | {name: attr.default for name, attr in signature.read_attrs.items()}
    return {n: value for n, value in defaults.items() if n in declared and value is not None}


def outputs(op: Op, signature: Signature) -> Slots:
    """By legacy slot."""
    form = _form(op)
    slots = [_legacy_name(name, form, signature, signature.outputs) for name in form.results]
    if len(slots) == len(signature.outputs) == 1:
        slots = [*signature.outputs]
    pairs = zip(slots, op.outputs.values(), strict=False)
    return {slot: variables for slot, variables in pairs if slot is not None}


def converted(op: Op, variable: Variable, value: Any) -> Any:
    special = counterparts().get(op.type)
    if special is None or not special.converts or variable.dtype is None:
        return value
    if isinstance(value, Meta) and value.dtype.kind == variable.dtype.kind:
        return value._replace(dtype=variable.dtype)
    return value.astype(variable.dtype)
