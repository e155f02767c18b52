"""An op of either format as a `Call`, from arrays or from `Meta`s, and its outputs back again."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from oprun import catalog
from oprun.core.call import Call
from oprun.core.errors import UnsupportedError
from oprun.core.rule import FRAMEWORK_ATTRS
from oprun.core.slots import Lod, gather, tensor_names

from . import pir_calls
from .graph import Op, Slots, Variable

ValueOf: TypeAlias = Callable[[Variable], Any]
"""Gives a tensor, a list of tensors, or None for a variable that holds nothing."""


def legacy_type(op: Op) -> str | None:
    """The legacy op whose mapping covers it, if there is one."""
    found = pir_calls.legacy_type(op) if op.is_pir else op.type
    return found if found in catalog.rules() else None


def named(slots: Slots) -> dict[str, Variable]:
    """`X`, or `X.0` and `X.1`, for the slots that hold tensors."""
    return {
        name: variable
        for slot, variables in slots.items()
        if any(variable.shape is not None for variable in variables)
        for name, variable in zip(tensor_names(slot, len(variables)), variables, strict=True)
    }


def as_saved(op: Op, value_of: ValueOf, lods: Mapping[Variable, Lod] = {}) -> Call:
    """An op of a ProgramDesc, with no mapping: as Paddle can run it alone."""
    found = {name: (v, value_of(v)) for name, v in named({**op.inputs, **op.held_attrs}).items()}
    reads = {name: variable for name, (variable, value) in found.items() if value is not None}
    names = {variable: name for name, variable in reads.items()}
    writes = named(op.outputs)
    attrs = {name: attr for name, attr in op.attrs.items() if name not in FRAMEWORK_ATTRS}
    return Call(
        op.type,
        {name: found[name][1] for name in reads},
        {name: value for name, (_, value) in attrs.items() if name not in op.held_attrs},
        lod={name: lods[variable] for name, variable in reads.items() if lods.get(variable)},
        writes=list(writes) or None,
        in_place={name: names[variable] for name, variable in writes.items() if variable in names},
        attr_kinds={name: kind for name, (kind, _) in attrs.items()},
    )


def bind(op: Op, value_of: ValueOf, lods: Mapping[Variable, Lod] = {}) -> Call:
    """With its mapping, valid or not. Raises `UnsupportedError` if none covers it.

    Without data it may raise `UnknownError`, and a PIR op `InputError`.
    """
    if legacy_type(op) is None:
        raise UnsupportedError(f"oprun has no mapping for {op.type}")
    if op.is_pir:
        return pir_calls.bind(op, value_of, lods)
    if other := next((v for v in op.reads if v.shape is None), None):
        what = "a tensor array" if other.is_list else "no dense tensor of a known shape"
        raise UnsupportedError(f"it reads {what}")
    call = as_saved(op, value_of, lods)
    signature = catalog.signature(op.type, call.inputs)
    if unknown := [name for name in call.inputs if not signature.takes([name])]:
        raise UnsupportedError(f"oprun does not know its input {unknown[0]}")
    attrs = dict(call.attrs)
    for name, earlier in signature.rule.formerly.items():
        if found := next(filter(None, map(attrs.get, (name, *earlier))), None):
            attrs[name] = found
    return call.replace(mapping=signature, attrs=attrs)


def output_variables(op: Op, call: Call) -> dict[str, tuple[Variable, ...]]:
    """By kernel name. In PIR, one variable holds a whole list."""
    by_slot = pir_calls.outputs(op, call.signature) if op.is_pir else op.outputs
    names = call.signature.kernel_names
    return {names[slot]: by_slot[slot] for slot in call.signature.outputs if slot in by_slot}


def written(op: Op, call: Call, outputs: Mapping[str, Any]) -> dict[Variable, Any]:
    """Where the call's outputs go, which come by kernel name, as `Call.compute` gives them."""
    found: dict[Variable, Any] = {}
    by_name = gather(outputs)
    for name, variables in output_variables(op, call).items():
        if (value := by_name.get(name)) is None:
            continue
        if op.is_pir:
            found[variables[0]] = pir_calls.converted(op, variables[0], value)
        else:
            found.update(
                zip(variables, value if isinstance(value, list) else [value], strict=False)
            )
    return found
