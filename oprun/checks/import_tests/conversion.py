"""One check that an OpTest would make, as a case."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from oprun import catalog
from oprun.cases import Case
from oprun.checks.import_tests import unmapped_calls
from oprun.compare.backward import backward
from oprun.compare.elements import is_inexact
from oprun.core.call import Call
from oprun.core.errors import InputError
from oprun.core.slots import by_slot, gradient_name, slot_of
from oprun.core.tensors import BFLOAT16, Array, Meta
from oprun.core.tolerance import Override

OUTPUT_TOLERANCE = Override(rtol=1e-5, atol=1e-5)
GRADIENT_TOLERANCE = Override(rtol=0.005, atol=1e-5)
"""OpTest's defaults."""
_LEAST = {"float16": 1e-3, "bfloat16": 1e-2}
"""What OpTest raises both tolerances to for a half type."""
_LEAST_BETWEEN_BFLOAT16 = 0.03
"""And `atol`, where the expected values are bfloat16 too."""


class Converted(NamedTuple):
    case: Case
    notes: list[str]


def convert(check: Mapping[str, Any]) -> Converted:
    """Raises `InputError` if the check cannot be a case."""
    if not isinstance(check["op"], str) or not check["op"]:
        raise InputError(f"op_type is {check['op']!r}, which names no op")
    notes: list[str] = []
    inputs, outputs = _tensors(check["inputs"]), _tensors(check["outputs"])
    call = _mapped(check, inputs, notes) or unmapped_calls.as_tested(check, inputs)
    make = _gradient_case if check["user_defined_grads"] else _forward_case
    return Converted(make(check, call, outputs), notes)


def _tensors(given: Mapping[str, Array]) -> dict[str, Array]:
    return {name: _read(array) for name, array in given.items()}


def _read(array: Array) -> Array:
    return array.view(BFLOAT16) if array.dtype == np.uint16 else array


def _mapped(check: Mapping[str, Any], inputs: dict[str, Array], notes: list[str]) -> Call | None:
    """None if only Paddle can run it. Like OpTest, it passes over what no release declares."""
    op = check["op"]
    if op not in catalog.rules():
        return None
    signature = catalog.signature(op, inputs)
    slots = {slot for each in signature.declared.values() for slot in each.inputs}
    slots |= signature.accepted_inputs
    given = {name: name for name in inputs if slot_of(name) in slots}
    for slot, names in by_slot(given).items():
        if len(names) == 1 and slot not in signature.lists:
            given[names[0]] = slot
    attrs = {n: value for n, value in check["attrs"].items() if n in signature.accepted_attrs}
    if stray := [*(inputs.keys() - given.keys()), *(check["attrs"].keys() - attrs.keys())]:
        notes.append(f"left out {', '.join(sorted(stray))}, which {op} does not declare")
    call = catalog.bind(
        op,
        {name: inputs[theirs] for theirs, name in given.items()},
        unmapped_calls.storable(attrs),
        lod={given[name]: lod for name, lod in check["lod"].items() if name in given and lod},
    )
    if call.refusal is not None:
        notes.append(f"only Paddle can run it, as oprun refuses the call: {call.refusal}")
        return None
    return call


def _forward_case(check: Mapping[str, Any], call: Call, outputs: dict[str, Array]) -> Case:
    unchecked = {check["output_names"].get(name, name) for name in check.get("no_check_set", ())}

    def is_checked(name: str) -> bool:
        return unchecked.isdisjoint((name, slot_of(name)))

    expected = {name: x for name, x in outputs.items() if is_checked(name)}
    produced = call.signature.to_legacy(call.outputs) if call.mapping else {}
    if call.mapping is None:
        expected = {name: x for name, x in expected.items() if name in (call.writes or ())}
    else:
        expected = _as_produced(expected, produced)
    if not expected:
        raise InputError("it checks no output that has content")
    tolerance = _tolerance(check, "rtol", OUTPUT_TOLERANCE, [*call.inputs.values()], outputs)
    if any(outputs.get(name, x).dtype == x.dtype == BFLOAT16 for name, x in expected.items()):
        tolerance = replace(tolerance, atol=max(tolerance.atol, _LEAST_BETWEEN_BFLOAT16))
    ignored = tuple(name for name in produced if not is_checked(name))
    return Case(
        "", call, expected, tolerance=tolerance, ignored=ignored, any_dtype=call.mapping is None
    )


def _gradient_case(check: Mapping[str, Any], call: Call, outputs: dict[str, Array]) -> Case:
    varied = [_named(name, check["input_names"]) for name in check["inputs_to_check"]]
    expected = {
        gradient_name(name): _read(array)
        for name, array in zip(varied, check["user_defined_grads"], strict=False)
    }
    if call.mapping is not None:
        metas = call.signature.to_legacy(call.outputs)
    else:
        metas = {name: Meta.of(array) for name, array in outputs.items()}
    upstream = _upstream(check, metas)
    tolerance = _tolerance(
        check, "max_relative_error", GRADIENT_TOLERANCE, [*call.inputs.values()], outputs
    )
    if call.mapping is not None and catalog.gradient(call.signature) is not None:
        grad_call = backward(call, lambda *_: next(iter(upstream.values())))
        assert grad_call is not None
        produced = grad_call.signature.to_legacy(grad_call.validated().outputs)
        return Case("", grad_call, _as_produced(expected, produced), tolerance=tolerance)
    wanted = {gradient_name(name): Meta.of(x) for name, x in call.inputs.items()}
    if not (expected := _as_produced(expected, wanted)):
        raise InputError(f"{', '.join(varied)} is no input of {call.op}")
    inputs = {**call.inputs, **{gradient_name(name): x for name, x in upstream.items()}}
    grad_call = Call(f"{call.op}_grad", inputs, call.attrs, None, call.lod, list(expected))
    return Case("", grad_call, expected, tolerance=tolerance, backward_of=call.op)


def _named(name: str, names: Mapping[str, str]) -> str:
    if name not in names:
        raise InputError(f"check_grad names {name}, which the test does not have")
    return names[name]


def _upstream(check: Mapping[str, Any], outputs: Mapping[str, Meta]) -> dict[str, Array]:
    """The test's own, or else that of its loss: the mean of the outputs' means."""
    listed = check["differentiated"]
    names = [
        _counterpart(check["output_names"].get(name, name), outputs)
        for name in ([listed] if isinstance(listed, str) else listed)
    ]
    if not names or not all(name in outputs for name in names):
        raise InputError(f"check_grad names {listed}, which is no output of the call")
    given = dict(zip(names, check["user_defined_grad_outputs"], strict=False))
    upstream = {}
    for name, meta in outputs.items():
        if name in given:
            upstream[name] = _read(given[name]).astype(meta.dtype)
        elif slot_of(name) in map(slot_of, names):
            share = (name in names and not given) / (max(meta.size, 1) * len(names))
            upstream[name] = np.full(meta.shape, share, meta.dtype)
    return upstream


def _counterpart(name: str, known: Collection[str]) -> str:
    """A test may write a list of one tensor as that tensor, or the reverse."""
    return next((n for n in (name, f"{name}.0", name.removesuffix(".0")) if n in known), name)


def _as_produced(expected: Mapping[str, Array], produced: Mapping[str, Meta]) -> dict[str, Array]:
    """OpTest compares values in any dtype, and a case has to name the right one."""
    found = {}
    for theirs, array in expected.items():
        if (name := _counterpart(theirs, produced)) in produced:
            dtype = produced[name].dtype
            with np.errstate(all="ignore"):
                cast = (array if dtype.kind == "c" else array.real).astype(dtype)
            is_rounded = is_inexact(dtype) and (dtype.kind == "c" or array.dtype.kind != "c")
            found[name] = cast if is_rounded or np.allclose(cast, array, rtol=0) else array
    return found


def _tolerance(
    check: Mapping[str, Any],
    relative: str,
    default: Override,
    inputs: list[Array],
    outputs: Mapping[str, Array],
) -> Override:
    stated = Override.of(check.get(relative, default.rtol), check.get("atol", default.atol))
    assert stated is not None
    least = max((_LEAST.get(x.dtype.name, 0.0) for x in (*inputs, *outputs.values())), default=0.0)
    return Override(float(max(stated.rtol, least)), float(max(stated.atol, least)))
