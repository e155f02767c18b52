"""oprun's mappings, held against what a real Paddle release says of its ops."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from oprun import catalog, differences
from oprun.checks.verdict import Verdict
from oprun.devices.base import Device
from oprun.devices.outside.paddle import PaddleDevice, forward_op
from oprun.differences import Outline
from oprun.errors import InputError
from oprun.mapping import FRAMEWORK_ATTRS, Rule
from oprun.results import Result
from oprun.tensors import ALL_DTYPES, Meta, dtypes

_NOT_FED = dtypes("uint16 uint32 uint64")
"""Whatever it registers, Paddle reads a uint16 array as bfloat16, and refuses the other two."""


def check_mappings(device: Device, op: str | None, accept: frozenset[str]) -> list[Result]:
    """One result for each legacy op, or for `op` alone."""
    if not isinstance(device, PaddleDevice):
        raise InputError(f"--check needs a real Paddle, such as paddle@PYTHON, not {device.name}")
    results = []
    with contextlib.closing(device.start_child(".paddle_registry:Registry")) as registry:
        for name in catalog.rules() if op is None else [catalog.rule(op).op]:
            rule = catalog.rule(name)
            slots = [*rule.inputs, *rule.outputs]
            question = {"op": name, "forward": forward_op(name), "slots": slots}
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
    rule = catalog.rule(op, told["signature"][0] if told["signature"] else ())
    release = device.paddle_release
    absent = [attr.name for attr in rule.attrs if attr.name not in told["attr_types"]]
    problems = [
        *((f"Paddle has no attribute {name}", _rows_about(rule, name, release)) for name in absent),
        *((problem, []) for problem in _signature_problems(rule, told, absent)),
        *((problem, []) for problem in _attr_problems(rule, told)),
        *((problem, []) for problem in _dtype_problems(rule, told["dtypes"], release)),
    ]
    ours = [dtype.name for dtype in catalog.kernels()[rule.kernel].dtypes]
    for whose, names in (
        ("oprun", [name for name in ours if name not in told["dtypes"]]),
        ("Paddle", [name for name in told["dtypes"] if name not in ours]),
    ):
        result.notes += [f"only {whose} takes {', '.join(names)}"] if names else []
    if told["signature"] is None:
        result.notes.append("the signature was not compared: this release has no phi kernels")
    verdict = Verdict(result, accept, explain=True)
    reason = "; ".join(problem for problem, _ in problems)
    for _, causes in problems:
        verdict.fail("mismatch", reason, causes.copy)
    return verdict.close()


def _differing(what: str, ours: object, theirs: object) -> Iterator[str]:
    if isinstance(ours, tuple):
        ours = list(ours)
    if ours != theirs:
        yield f"{what}: oprun has {ours!r}, Paddle {theirs!r}"


def _signature_problems(
    rule: Rule, told: Mapping[str, Any], absent: Sequence[str]
) -> Iterator[str]:
    if told["signature"] is not None:
        inputs, attrs, outputs = told["signature"]
        yield from _differing("kernel", rule.kernel, told["kernel"])
        yield from _differing("the kernel's inputs", rule.inputs, inputs)
        names = [attr.name for attr in rule.attrs if attr.name not in absent]
        yield from _differing("the kernel's attributes", names, attrs)
        yield from _differing("the kernel's outputs", rule.outputs, outputs)
    if told["slots"] is not None:
        inputs, outputs = map(sorted, told["slots"])
        yield from _differing("inputs", sorted(rule.accepted_inputs), inputs)
        yield from _differing("outputs", sorted(rule.outputs + rule.ignored_outputs), outputs)


def _attr_problems(rule: Rule, told: Mapping[str, Any]) -> Iterator[str]:
    types, defaults = told["attr_types"], told["defaults"]
    for name, attr_type, default in rule.attrs:
        if name in types:
            yield from _differing(f"the type of {name}", attr_type.value, types[name])
            # An empty string is how later releases spell "required".
            theirs = None if defaults.get(name) == "" else defaults.get(name)
            yield from _differing(f"the default of {name}", default, theirs)
    for name, default in {**FRAMEWORK_ATTRS, **rule.ignored_attrs}.items():
        if name in defaults:
            yield from _differing(f"the default of {name}", default, defaults[name])
    for name in sorted({*types, *defaults} - rule.accepted_attrs):
        yield f"oprun does not accept the attribute {name}"


def _dtype_problems(rule: Rule, theirs: Sequence[str], release: str | None) -> Iterator[str]:
    kernel = catalog.kernels()[rule.kernel]
    for dtype in ALL_DTYPES:
        if dtype.name in theirs and dtype not in kernel.dtypes:
            yield f"oprun does not take {dtype}"
        elif dtype in kernel.dtypes and dtype not in _NOT_FED and release in differences.RELEASES:
            outline = Outline(rule, {kernel.inputs[0]: Meta((), dtype)}, {}, {}, {})
            if (differences.lacking(outline, release) is None) != (dtype.name in theirs):
                yield f"oprun's table of releases is wrong about {dtype}"


def _rows_about(rule: Rule, attr: str, release: str | None) -> list[str]:
    """The known differences that explain why a release lacks an attribute."""
    kernels = {rule.kernel, catalog.kernels()[rule.kernel].gradient_of}
    return [
        row.id
        for row in differences.rows().values()
        if f"`{attr}`" in row.title
        and kernels.intersection(row.kernels)
        and any(release in behaviour.releases for behaviour in row.behaviours)
    ]
