"""oprun's mappings, held against what a real Paddle release says of its ops."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from oprun import catalog
from oprun.checks.judgement import Judgement
from oprun.core.attributes import AttrType
from oprun.core.declaration import RELEASES, Declaration
from oprun.core.errors import InputError
from oprun.core.rule import FRAMEWORK_ATTRS, Signature
from oprun.core.tensors import ALL_DTYPES, dtypes
from oprun.devices.base import Device
from oprun.devices.outside.paddle import PaddleDevice
from oprun.releases import table
from oprun.results import Result

_NOT_FED = dtypes("uint16 uint32 uint64")
"""Whatever it registers, Paddle reads a uint16 array as bfloat16, and refuses the other two."""


def check_mappings(device: Device, op: str | None, accept: frozenset[str]) -> list[Result]:
    """One result for each legacy op, or for `op` alone."""
    if not isinstance(device, PaddleDevice):
        raise InputError(f"--check needs a real Paddle, such as paddle@PYTHON, not {device.name}")
    results = []
    with contextlib.closing(device.start_child(".paddle_registry:Registry")) as registry:
        for name in catalog.rules() if op is None else [catalog.signature(op).op]:
            signature = catalog.signature(name)
            slots = [*signature.inputs, *signature.outputs]
            question = {"op": name, "forward": catalog.forward_op(name), "slots": slots}
            told = registry.request("describe", question, device.settings.timeout)
            results.append(judge_mapping(name, told, device, accept))
    return results


def judge_mapping(
    op: str, told: Mapping[str, Any] | None, device: Device, accept: frozenset[str]
) -> Result:
    """`told` is what the worker's `Registry.describe` returned."""
    result = Result(op, "mapping", device.name, "pass")
    if told is None:
        result.status, result.reason = "skipped", "this release has no such op"
        return result
    signature = catalog.signature(op, told["signature"][0] if told["signature"] else ())
    release = device.paddle_release or ""
    absent = [attr.name for attr in signature.attrs if attr.name not in told["attr_types"]]
    problems: list[tuple[str, list[str]]] = []
    for name in absent:
        causes = _rows_about(signature, name, release)
        if causes or name in signature.forward.get(release, _latest(signature)).attrs:
            problems.append((f"Paddle has no attribute {name}", causes))
        else:
            result.notes.append(f"this release does not declare {name}")
    found = (
        *_signature_problems(signature, told, release),
        *_attr_problems(signature, told, release),
        *_dtype_problems(signature, told["dtypes"], release),
    )
    problems += [(problem, []) for problem in found]
    ours = [dtype.name for dtype in signature.kernel.dtypes]
    for whose, names in (
        ("oprun", [name for name in ours if name not in told["dtypes"]]),
        ("Paddle", [name for name in told["dtypes"] if name not in ours]),
    ):
        result.notes += [f"only {whose} takes {', '.join(names)}"] if names else []
    if told["signature"] is None:
        result.notes.append("the signature was not compared: this release gives none for the op")
    elif more := _beyond(signature, told["signature"], absent):
        result.notes.append(f"oprun's kernel also has {', '.join(more)}, as the legacy op does")
    judgement = Judgement(result, accept, explain=True)
    reason = "; ".join(problem for problem, _ in problems)
    for _, causes in problems:
        judgement.fail("mismatch", reason, causes.copy)
    return judgement.close()


def _latest(signature: Signature) -> Declaration:
    return [Declaration(), *signature.forward.values()][-1]


def _differing(what: str, ours: object, theirs: object) -> Iterator[str]:
    if isinstance(ours, tuple):
        ours = list(ours)
    if ours != theirs:
        yield f"{what}: oprun has {ours!r}, Paddle {theirs!r}"


def _arguments(signature: Signature) -> list[Sequence[str]]:
    return [signature.inputs, [attr.name for attr in signature.attrs], signature.outputs]


def _beyond(
    signature: Signature, theirs: Sequence[Sequence[str]], absent: Sequence[str]
) -> list[str]:
    pairs = zip(_arguments(signature), theirs, strict=True)
    return [name for own, listed in pairs for name in own if name not in (*listed, *absent)]


def _signature_problems(
    signature: Signature, told: Mapping[str, Any], release: str
) -> Iterator[str]:
    """oprun's kernel has phi's arguments in phi's order, but for those that have no effect."""
    names = {release: each.kernel for release, each in signature.declared.items()}
    was_renamed = signature.kernel.name in names.values() and told["kernel"] == names.get(release)
    if told["kernel"] and not was_renamed:
        yield from _differing("kernel", signature.kernel.name, told["kernel"])
    idle = {
        *signature.rule.ignored_inputs,
        *signature.rule.ignored_attrs,
        *signature.ignored_outputs,
    }
    sides = zip(("inputs", "attributes", "outputs"), _arguments(signature), strict=True)
    for (side, own), listed in zip(sides, told["signature"] or (), strict=False):
        theirs = [name for name in listed if name not in idle]
        yield from _differing(f"the kernel's {side}", [n for n in own if n in listed], theirs)
    if told["slots"] is not None:
        inputs, outputs = map(set, told["slots"])
        declared = signature.declared.get(release)
        accepted = signature.accepted_inputs & set(declared.inputs if declared else inputs)
        written = {*signature.outputs, *signature.ignored_outputs}
        written &= set(declared.outputs if declared else outputs)
        yield from _differing("inputs", sorted(accepted), sorted(inputs))
        yield from _differing("outputs", sorted(written), sorted(outputs))


def _family(attr_type: AttrType) -> tuple[str, bool]:
    """The width of a number varies with the release, and a kernel may take it wider still."""
    is_number = attr_type.element not in (AttrType.BOOL, AttrType.STRING)
    return "number" if is_number else attr_type.element.value, attr_type.is_list


def _attr_problems(signature: Signature, told: Mapping[str, Any], release: str) -> Iterator[str]:
    types, defaults = told["attr_types"], told["defaults"]
    known = signature.forward.get(release, _latest(signature))
    known_defaults = {**FRAMEWORK_ATTRS, **known.extra, **known.defaults}
    for name, attr_type, _ in signature.read_attrs.values():
        if name in types and _family(attr_type) != _family(AttrType(types[name])):
            yield f"the type of {name}: oprun has {attr_type.value!r}, Paddle {types[name]!r}"
    for name in sorted(
        (defaults.keys() | known_defaults.keys() & types) & signature.accepted_attrs
    ):
        yield from _differing(
            f"the default of {name}", known_defaults.get(name), defaults.get(name)
        )
    for name in sorted({*types, *defaults} - signature.accepted_attrs):
        yield f"oprun does not accept the attribute {name}"


def _dtype_problems(signature: Signature, theirs: Sequence[str], release: str) -> Iterator[str]:
    declared = signature.declared.get(release, Declaration())
    for dtype in ALL_DTYPES:
        if dtype.name in theirs and dtype not in (*signature.kernel.dtypes, *_NOT_FED):
            yield f"oprun does not take {dtype}"
        elif release in RELEASES and (dtype.name in declared.dtypes) != (dtype.name in theirs):
            yield f"oprun's table of releases is wrong about {dtype}"


def _rows_about(signature: Signature, attr: str, release: str) -> list[str]:
    """The known differences that explain why a release lacks an attribute that later ones have."""
    rows = table.rows_of(signature.kernel.gradient_of or signature.kernel.name)
    return [
        row.id
        for row in rows
        if attr in row.about and attr in _latest(signature).attrs
        if any(release in behaviour.releases for behaviour in row.behaviours)
    ]
