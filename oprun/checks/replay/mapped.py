"""An op of a replay as an ordinary case, where oprun has a mapping that takes it."""

from dataclasses import replace

from oprun import catalog
from oprun.cases import Case
from oprun.checks.verify import Criteria
from oprun.compare.causes import Side, describe_cause, explain_mismatch, likeness
from oprun.compare.outputs import compare
from oprun.compare.trial import Trial
from oprun.core.slots import slot_of
from oprun.releases import table
from oprun.releases.rows import Trigger
from oprun.results import Result


def as_mapped(case: Case) -> Case | None:
    """Such a case also runs on oprun's own devices, and its mismatch can be explained."""
    call = catalog.mapped_if_valid(case.call)
    if call.mapping is None:
        return None
    signature = call.signature
    expected = {
        f"{name}.0" if name in signature.lists else name: array
        for name, array in case.expected.items()
        if slot_of(name) in signature.outputs
    }
    return replace(case, call=call, expected=expected) if expected else None


def judge(result: Result, case: Case, actual: Side, expected: Side, criteria: Criteria) -> None:
    """Judges a result again by the op's own bound, and explains a mismatch."""
    trial = Trial(case.call)
    result.attrs = case.call.shown_attrs
    if not any(d.worst_absolute or d.problem for d in result.outputs):
        return
    actual = actual._replace(
        outputs={s: x for s, x in actual.outputs.items() if s in case.expected}
    )
    by_local_bounds, passed_locally = result.outputs, result.status == "pass"
    if criteria.override is None:
        own = {
            slot: compare(slot, actual.outputs[slot], wanted, trial.tolerance(slot, wanted))
            for slot, wanted in case.expected.items()
            if slot in actual.outputs and actual.outputs[slot].shape == wanted.shape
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
    like = likeness.releases_named(criteria.accept)
    shared = (likeness.causes_shared(trial, (actual, expected), causes, each) for each in like)
    if causes and criteria.accept.union(*shared).issuperset(causes):
        result.status = "pass"
        result.warnings.append(f"it differs by {', '.join(causes)}, which was accepted")


def _is_rounding(cause: str) -> bool:
    row = table.rows().get(cause)
    return cause == "rounding" if row is None else row.trigger is Trigger.ROUNDING
