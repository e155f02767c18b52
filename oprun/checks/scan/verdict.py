"""What a change of release does to one call, going by the table of differences."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from oprun.core.attributes import has_open
from oprun.core.call import Call
from oprun.core.errors import InputError
from oprun.core.kernel import parameters
from oprun.core.known import as_array
from oprun.core.slots import flatten
from oprun.core.tensors import OPEN, shape_text
from oprun.releases import table
from oprun.releases.rows import Applies, Effect, Row, Trigger
from oprun.releases.targets import Release

from .findings import STOPS, Finding, Move, findings_of, is_let_through, rows_met

_TRIAL_NUMBERS = (1, 2, 3, 7)
_CHANGES = ("changed", "conditional")
_NO_RESULT = (*STOPS, Effect.STRAYS)
_FAULTS = (*_NO_RESULT, Effect.MISPLACES)
_SETTINGS = {
    Trigger.VALUES: " with certain values",
    Trigger.INVALID: " with invalid values",
    Trigger.SPECIAL_VALUES: " with NaN or extreme values",
    Trigger.ONEDNN: " with oneDNN",
    Trigger.GPU: " on the GPU",
}


@dataclass
class Verdict:
    status: str
    reason: str | None = None
    findings: list[Finding] = field(default_factory=list)
    """Those that decide it."""
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    is_malformed: bool = False
    """Whether the call is invalid, so that nothing was learnt of its results."""

    @property
    def causes(self) -> list[Row]:
        return [finding.row for finding in self.findings]


def judge(
    call: Call, old: Release, new: Release, *, strict: bool = False, excused: Mapping[str, str] = {}
) -> Verdict:
    """With `strict`, a change that only NaN, infinities or empty tensors meet counts too.

    The rows in `excused` become notes, each with the reason why it does not count.
    """
    if not table.is_measured(call.op):
        return Verdict("uncovered", "what Paddle's releases do for it has not been measured")
    arrays = {name: x for name, given in call.inputs.items() if (x := as_array(given)) is not None}
    call, move = call.replace(inputs={**call.inputs, **arrays}), Move(old, new, strict, excused)
    verdict = _between(call, move)
    rivals = (
        (old, move._replace(old=old.as_neighbour(), is_guess=True)),
        (new, move._replace(new=new.as_neighbour())),
    )
    for release, rival_move in rivals:
        if (
            release.neighbour
            and old.numbers != new.numbers
            and verdict.status in ("same", *_CHANGES)
        ):
            rival = _between(call, rival_move)
            if rival.status == "missing" or (rival.findings and rival.status in _CHANGES):
                doubt = f"Paddle {release.name} was not measured, and may do as {release.neighbour}"
                reason = sentences(doubt, rival.reason)
                verdict = _joined(verdict, replace(rival, status="conditional", reason=reason))
    return verdict


def _joined(verdict: Verdict, other: Verdict) -> Verdict:
    """With the causes of both, so that accepting one cannot hide another."""
    if verdict.status == "same":
        return other
    more = [finding for finding in other.findings if finding.row not in verdict.causes]
    if not more:
        return verdict
    reason = sentences(verdict.reason, other.reason)
    return replace(verdict, reason=reason, findings=verdict.findings + more)


def with_numbers(call: Call, number: int, names: list[str]) -> Call:
    """With `number` for what the run is left to tell of these attributes."""

    def filled(value: object) -> object:
        return (
            tuple(map(filled, value))
            if isinstance(value, tuple)
            else number
            if value is OPEN
            else value
        )

    return call.with_args(**{name: filled(call[name]) for name in names})


def _between(call: Call, move: Move) -> Verdict:
    """A row can speak of open sizes, but other attributes that the run gives must be tried."""
    try:
        fed = [n for n, x in call.settings.items() if has_open(x) and n not in call.kernel.sizes]
    except InputError as error:
        return Verdict("invalid", str(error))
    if not fed:
        return _with_known_attrs(call, move)
    trials = [_with_known_attrs(with_numbers(call, n, fed), move) for n in _TRIAL_NUMBERS]
    trials = [trial for trial in trials if trial.status != "invalid"] or trials
    statuses = {trial.status for trial in trials}
    if statuses in ({"missing"}, {"uncovered"}) or (statuses == {"invalid"} and call.refusal):
        return trials[0]
    if statuses == {"invalid"}:
        trials = [Verdict("conditional")]
    if statuses == {"same"} and not _may_hang_on(call, fed, move):
        return trials[0]
    worst = max(trials, key=lambda trial: len(trial.findings))
    worst = functools.reduce(_joined, trials, worst) if worst.findings else worst
    names = " and ".join(call.signature.legacy_names[name] for name in fed)
    reason = sentences(f"It depends on {names}, which only the run will tell", worst.reason)
    findings = [each._replace(answer=Applies.DEPENDS_ON_VALUES) for each in worst.findings]
    return replace(worst, status="conditional", reason=reason, findings=findings)


def _may_hang_on(call: Call, attrs: list[str], move: Move) -> bool:
    """Whether a row that tells the releases apart looks at these attributes."""
    example = with_numbers(call, 1, attrs)
    findings = (
        Finding(row, Applies.DEPENDS_ON_VALUES, *(r.behaviour(row, example) for r in move[:2]))
        for row in table.rows_of(call.kernel.name)
        if not {"call", *attrs}.isdisjoint(parameters(call.kernel, row.when))
    )
    return any(each.before != each.after and _decides(each, move) for each in findings)


def _with_known_attrs(call: Call, move: Move) -> Verdict:
    old, new = move.old, move.new
    (acted_old, on_old), (acted_new, on_new) = rows_met(call, old), rows_met(call, new)
    findings = list(findings_of(call, on_old, on_new, move))
    if acted_old.refusal and not is_let_through(on_old):
        if acted_new.refusal or call.refusal:
            return _invalid(call, findings, move)
        return _nothing_to_keep(f"Paddle {old.name} refuses the call: {acted_old.refusal}")
    if old_lacks := table.lacking(acted_old, old.measured):
        if table.lacking(acted_new, new.measured):
            return Verdict("uncovered", f"neither release has a CPU kernel for {call.dtype}")
        return _nothing_to_keep(old_lacks)
    lacks = [f for f in findings if f.is_sure and f.after and f.after.effect is Effect.LACKS]
    if new_lacks := table.lacking(acted_new, new.measured):
        return Verdict("missing", new_lacks, lacks)
    for found in findings:
        is_stop = found.before and found.before.effect in STOPS and found.before != found.after
        if is_stop and found.is_sure and found.row.trigger in (Trigger.ALWAYS, Trigger.VALUES):
            return _nothing_to_keep(_story(found, move).removesuffix("."))
    verdict = _valid(call, findings, move)
    if lacks and verdict.status == "changed":
        verdict.status = "missing"
    return verdict


def _nothing_to_keep(why: str) -> Verdict:
    return Verdict("uncovered", f"there is no old result to keep: {why}")


def _invalid(call: Call, findings: list[Finding], move: Move) -> Verdict:
    causes = [each for each in findings if each.row.trigger is Trigger.INVALID and each.is_sure]
    notes = [_story(each, move) for each in causes]
    reason = str(call.refusal or rows_met(call, move.old)[0].refusal)
    return Verdict("invalid", reason, causes, notes=notes, is_malformed=True)


def _valid(call: Call, findings: list[Finding], move: Move) -> Verdict:
    verdict = Verdict("same")
    by_status: dict[str, list[Finding]] = {"changed": [], "invalid": [], "conditional": []}
    for found in findings:
        row, _, before, after = found
        if not _decides(found, move):
            if _is_worth_a_note(found):
                verdict.notes.append(_note(found, move))
        elif before != after and row.id in move.excused:
            verdict.notes.append(f"{row.id}, {move.excused[row.id]}: {row.title}.")
        elif before != after:
            by_status["changed" if found.is_sure else "conditional"].append(found)
        elif after is not None and after.effect in _FAULTS and found.is_sure and not after.outputs:
            by_status["invalid"].append(found)
        elif found.is_sure or (after is not None and after.effect not in STOPS):
            condition = None if found.is_sure else f"Condition: {row.condition}"
            verdict.warnings.append(sentences(_story(found, move), condition))
    for status, causes in by_status.items():
        if causes:
            stories = [sentences(_story(each, move), each.row.explanation) for each in causes]
            if status == "conditional":
                stories += [f"Condition: {each.row.condition}" for each in causes]
                stories += _open_sizes(call)
            if any(each.before and each.before.effect is Effect.STRAYS for each in causes):
                stories.append("There is no old result to keep")
            more = replace(verdict, status=status, reason=sentences(*stories), findings=causes)
            verdict = _joined(verdict, more)
    return verdict


def _decides(found: Finding, move: Move) -> bool:
    """Whether the row can touch what a working model computes with the plain CPU kernels."""
    row, _, before, after = found
    if before is not None and before.effect is Effect.OMITS:
        # Nothing read what was not there, but the new release may differ in more than that.
        return after is not None and after.effect is not Effect.OMITS
    if before != after and before is not None and before.effect in _NO_RESULT:
        # A model that worked does not meet it, unless it must.
        return found.is_sure and row.trigger in (Trigger.ALWAYS, Trigger.VALUES)
    if row.trigger is Trigger.ALWAYS:
        return True
    if row.trigger in (Trigger.SPECIAL_VALUES, Trigger.EMPTY):
        return before != after and ((found.is_sure and _is_met_as_saved(row)) or move.strict)
    if row.trigger is Trigger.INVALID:
        return found.is_sure
    is_misplaced = before is not None and before.effect is Effect.MISPLACES
    return row.trigger is Trigger.VALUES and before != after and not is_misplaced


def _is_met_as_saved(row: Row) -> bool:
    """A row that names special values but does not look for them is sure of nothing."""
    return row.trigger is Trigger.EMPTY or row.when_values is not None


def _is_worth_a_note(found: Finding) -> bool:
    row, _, before, after = found
    if row.trigger in (Trigger.EMPTY, Trigger.TORCH):
        return False
    if before is not None and before.effect in _NO_RESULT:
        return False
    return before != after or row.trigger not in (Trigger.ROUNDING, Trigger.INVALID)


def _story(found: Finding, move: Move) -> str:
    """The row's title, and what the two releases do under it."""
    row, _, before, after = found
    sides = ((move.old, before), (move.new, after))
    deeds = [f"Paddle {release.speaker(row)} {deed.text}" for release, deed in sides if deed]
    if before and before == after:
        deeds = [f"Each release {before.text}"]
    is_placed = row.changed_in and (move.old.neighbour or move.new.neighbour)
    placing = f"That it changed in {row.changed_in} is from Paddle's notes, and was not measured"
    return sentences(f"{row.id}: {row.title}", "; ".join(deeds), placing if is_placed else None)


def _note(found: Finding, move: Move) -> str:
    row, _, before, after = found
    setting = _SETTINGS.get(row.trigger, "")
    if row.trigger is not Trigger.GPU:
        having = [release.speaker(row) for release, deed in zip(move[:2], found[2:]) if deed]  # noqa: B905
        setting += " on both releases" if before == after else f" on {' and '.join(having)}"
    return f"{row.id},{setting}: {row.title}."


def _open_sizes(call: Call) -> list[str]:
    shapes = [x.shape for x in flatten(call.tensors).values() if OPEN in x.shape[1:]]
    return [f"Its input is {shape_text(shape)}" for shape in shapes[:1]]


def sentences(*parts: str | None) -> str:
    return " ".join(f"{part.removesuffix('.')}." for part in parts if part)
