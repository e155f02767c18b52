"""An op of a replay as an ordinary case, where oprun has a mapping that takes it."""

import contextlib
from dataclasses import replace

import numpy as np

from oprun import catalog, differences
from oprun.cases import Case
from oprun.checks.causes import Side, describe_cause, explain_mismatch
from oprun.checks.trial import Trial
from oprun.errors import InputError
from oprun.mapping import LegacyCall
from oprun.op_layout import by_slot
from oprun.results import Result


def as_mapped(case: Case) -> Case | None:
    """Such a case also runs on oprun's own devices, and its mismatch can be explained."""
    call = case.call
    if call.op not in catalog.rules():
        return None
    rule = catalog.rule(call.op, call.inputs)
    attrs = {name: value for name, value in call.attrs.items() if name in rule.accepted_attrs}
    for slot, names in by_slot(call.inputs).items():
        if slot in rule.accepted_attrs:
            attrs[slot] = np.concatenate([call.inputs[name].ravel() for name in names]).tolist()
    inputs = {slot: array for slot, array in call.inputs.items() if slot in rule.inputs}
    expected = {slot: array for slot, array in case.expected.items() if slot in rule.outputs}
    with contextlib.suppress(InputError):
        legacy = LegacyCall(call.op, inputs, attrs)
        catalog.translate(legacy)
        return replace(case, call=legacy, expected=expected, layout=None) if expected else None
    return None


def explain(result: Result, case: Case, actual: Side, expected: Side) -> None:
    trial = Trial(case.call)
    result.attrs = trial.rule.to_legacy(trial.call.attrs)
    if result.status != "mismatch" or not actual.outputs.keys() >= case.expected.keys():
        return
    actual = actual._replace(outputs={slot: actual.outputs[slot] for slot in case.expected})
    result.causes = explain_mismatch(trial, actual, expected)
    result.cause = next(iter(result.causes), None)
    result.notes += [f"{cause}: {describe_cause(cause)}" for cause in result.causes]
    rows = [row for name, row in differences.rows().items() if name in result.causes]
    old, new = (side.device.paddle_release if side.device else None for side in (expected, actual))
    result.remedy = differences.how_to_keep(rows, old, new)
