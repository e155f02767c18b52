"""An op of a replay as an ordinary case, where oprun has a mapping that takes it."""

import contextlib
from dataclasses import replace

import numpy as np

from oprun import catalog
from oprun.cases import Case
from oprun.catalog import bind
from oprun.checks.calls import onednn_switches
from oprun.checks.verify import Criteria
from oprun.compare.causes import Side, describe_cause, explain_mismatch
from oprun.compare.outputs import compare
from oprun.compare.trial import Trial
from oprun.core.errors import InputError
from oprun.core.slots import by_slot
from oprun.releases import table
from oprun.results import Result


def as_mapped(case: Case) -> Case | None:
    """Such a case also runs on oprun's own devices, and its mismatch can be explained."""
    call = case.call
    if call.op not in catalog.rules():
        return None
    rule = catalog.signature(call.op, call.inputs)
    attrs = {name: value for name, value in call.attrs.items() if name in rule.accepted_attrs}
    for slot, names in by_slot(call.inputs).items():
        if slot in rule.accepted_attrs:
            attrs[slot] = np.concatenate([call.inputs[name].ravel() for name in names]).tolist()
    inputs = {slot: array for slot, array in call.inputs.items() if slot in rule.inputs}
    expected = {slot: array for slot, array in case.expected.items() if slot in rule.outputs}
    with contextlib.suppress(InputError):
        legacy = bind(call.op, inputs, attrs)
        catalog.translate(legacy)
        return replace(case, call=legacy, expected=expected, layout=None) if expected else None
    return None


def judge(result: Result, case: Case, actual: Side, expected: Side, criteria: Criteria) -> None:
    """Judges a result again by the op's own bound, and explains a mismatch."""
    trial = Trial(case.call)
    result.attrs = trial.rule.to_legacy(trial.call.attrs) | onednn_switches(case.call.attrs)
    if not any(d.worst_absolute or d.problem for d in result.outputs):
        return
    if not actual.outputs.keys() >= case.expected.keys():
        return
    actual = actual._replace(outputs={slot: actual.outputs[slot] for slot in case.expected})
    by_local_bounds, passed_locally = result.outputs, result.status == "pass"
    if criteria.override is None:
        own = {
            slot: compare(slot, actual.outputs[slot], wanted, trial.tolerance(slot, wanted))
            for slot, wanted in case.expected.items()
            if actual.outputs[slot].shape == wanted.shape
        }
        result.outputs = [own.get(diff.name, diff) for diff in result.outputs]
        result.status = "pass" if all(diff.matches for diff in result.outputs) else "mismatch"
    if result.status != "mismatch":
        return
    causes = explain_mismatch(trial, actual, expected)
    if passed_locally and causes and all(map(_is_rounding, causes)):
        # The op's bound is for one careful sum. Here there are two, and Paddle's are running sums.
        result.outputs, result.status = by_local_bounds, "pass"
        return
    result.causes, result.cause = causes, next(iter(causes), None)
    result.notes += [f"{cause}: {describe_cause(cause)}" for cause in causes]
    rows = [row for name, row in table.rows().items() if name in causes]
    old, new = (side.device.paddle_release if side.device else None for side in (expected, actual))
    result.remedy = table.how_to_keep(rows, old, new)
    if causes and criteria.accept.issuperset(causes):
        result.status = "pass"
        result.warnings.append(f"it differs by {', '.join(causes)}, which was accepted")


def _is_rounding(cause: str) -> bool:
    row = table.rows().get(cause)
    return cause == "rounding" if row is None else row.trigger is table.Trigger.ROUNDING
