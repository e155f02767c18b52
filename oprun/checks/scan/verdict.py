"""What a change of release does to one call, going by the table of differences."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from oprun.core.call import Call
from oprun.core.declaration import BEFORE_3
from oprun.core.errors import InputError
from oprun.core.tensors import OPEN, shape_text
from oprun.programs.covered import Call
from oprun.programs.targets import Release
from oprun.releases import table
from oprun.releases.rows import Applies, Effect, Row, Trigger
from oprun.releases.table import lacking

_LARGEST_ATTRIBUTE = 1 << 20
_TRIAL_NUMBERS = (1, 2, 3, 7)
_CHANGES = ("changed", "conditional")
_FAULTS = (Effect.STRAYS, Effect.MISPLACES, Effect.CRASHES, Effect.REFUSES)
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
    causes: list[Row] = field(default_factory=list)
    effect: str | None = None
    """Where it says more than the causes do; likewise `remedy`."""
    remedy: str | None = None
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    is_malformed: bool = False
    """Whether the call is invalid, so that nothing was learnt of its results."""


def judge(call: Call, old: Release, new: Release, *, strict: bool = False) -> Verdict:
    """With `strict`, a change that only NaN or infinities meet counts too."""
    if call.rule.op not in table.measured():
        return Verdict("uncovered", "what Paddle's releases do for it has not been measured")
    verdict = _between(call, old.measured, new.measured, strict)
    doubts = [(old, old.neighbour, new.measured), (new, old.measured, new.neighbour)]
    for release, one, other in doubts:
        if verdict.status in ("same", *_CHANGES) and one and other and one != other:
            rival = _between(call, one, other, strict)
            if rival.status == "missing" or (rival.causes and rival.status in _CHANGES):
                doubt = f"Paddle {release.name} was not measured, and may do as {release.neighbour}"
                reason = _sentences(doubt, rival.reason)
                verdict = _joined(verdict, replace(rival, status="conditional", reason=reason))
    return verdict


def _joined(verdict: Verdict, other: Verdict) -> Verdict:
    """With the causes of both, so that accepting one cannot hide another."""
    if verdict.status == "same":
        return other
    more = [row for row in other.causes if row not in verdict.causes]
    if not more:
        return verdict
    reason = _sentences(verdict.reason, other.reason)
    return replace(verdict, reason=reason, causes=verdict.causes + more)


def _between(call: Call, old: str, new: str, strict: bool) -> Verdict:
    if not call.fed_attrs:
        return _with_known_attrs(call, old, new, strict)
    trials = [_with_known_attrs(call.with_fed_attrs(n), old, new, strict) for n in _TRIAL_NUMBERS]
    trials = [trial for trial in trials if trial.status != "invalid"] or trials
    if {trial.status for trial in trials} in ({"invalid"}, {"missing"}, {"uncovered"}):
        return trials[0]
    worst = max(trials, key=lambda trial: len(trial.causes))
    worst = functools.reduce(_joined, trials, worst) if worst.causes else worst
    reason = f"It depends on {' and '.join(call.fed_attrs)}, which only the run will tell"
    return replace(worst, status="conditional", reason=_sentences(reason, worst.reason))


def _with_known_attrs(call: Call, old: str, new: str, strict: bool) -> Verdict:
    try:
        outline = Call.from_shapes(call.rule.op, call.inputs, call.attrs)
    except InputError as error:
        return Verdict("invalid", str(error))
    if old_lacks := lacking(outline, old):
        if lacking(outline, new):
            return Verdict("uncovered", f"neither release has a CPU kernel for {outline.x.dtype}")
        return Verdict("uncovered", f"there is no old result to keep: {old_lacks}")
    if new_lacks := lacking(outline, new):
        return Verdict("missing", new_lacks)
    lists = [value for value in outline.attrs.values() if isinstance(value, tuple)]
    if any(abs(number) > _LARGEST_ATTRIBUTE for numbers in lists for number in numbers):
        return Verdict("uncovered", f"an attribute is larger than {_LARGEST_ATTRIBUTE:,}")
    try:
        next(call.examples((64,)))
    except InputError as error:
        return _invalid(outline, str(error), old, new)
    return _lacks_ceil_mode(call, old, new) or _valid(outline, old, new, strict)


def _lacks_ceil_mode(call: Call, old: str, new: str) -> Verdict | None:
    """Paddle fills in a forward op's new attributes when it loads one, but not a gradient op's."""
    is_gradient = call.rule.op.endswith("_with_index_grad")
    if not (
        is_gradient and "ceil_mode" not in call.attrs and old in BEFORE_3 and new not in BEFORE_3
    ):
        return None
    return Verdict(
        "changed",
        f"Paddle {new} needs a `ceil_mode` on this op, which earlier releases did not save, and "
        "a gradient op gets no defaults.",
        [table.rows()["P11"]],
        effect="The program stops with an error.",
        remedy="Set `ceil_mode` to false on this op, or build the program on the new release.",
    )


def _invalid(outline: Call, reason: str, old: str, new: str) -> Verdict:
    causes = [
        row
        for row in table.rows_of(outline.rule.kernel)
        if row.trigger is Trigger.INVALID and row.applies(outline) is Applies.YES
    ]
    notes = [_story(row, outline, old, new) for row in causes]
    return Verdict("invalid", reason, causes, notes=notes, is_malformed=True)


def _valid(outline: Call, old: str, new: str, strict: bool) -> Verdict:
    verdict = Verdict("same")
    by_status: dict[str, list[Row]] = {"changed": [], "invalid": [], "conditional": []}
    for row, answer in _rows_of_valid(outline):
        before, after = row.behaviour(outline, old), row.behaviour(outline, new)
        if row.trigger is not Trigger.GPU and before is None and after is None:
            continue
        if not _decides(row, outline, old, new, strict):
            if before != after or row.trigger is not Trigger.ROUNDING:
                verdict.notes.append(_note(row, outline, old, new))
        elif before != after:
            by_status["changed" if answer is Applies.YES else "conditional"].append(row)
        elif after is not None and after.effect in _FAULTS and answer is Applies.YES:
            by_status["invalid"].append(row)
        else:
            condition = None if answer is Applies.YES else f"Condition: {row.condition}"
            verdict.warnings.append(_sentences(_story(row, outline, old, new), condition))
    for status, causes in by_status.items():
        if causes:
            stories = [f"{_story(row, outline, old, new)} {row.explanation}" for row in causes]
            if status == "conditional":
                stories += [f"Condition: {row.condition}" for row in causes] + _open_sizes(outline)
            found = replace(verdict, status=status, reason=_sentences(*stories), causes=causes)
            verdict = _joined(verdict, found)
    return verdict


def _rows_of_valid(outline: Call) -> Iterator[tuple[Row, Applies]]:
    """The rows that a call may meet whose shapes and attributes are valid."""
    with_onednn = replace(outline, hints={**outline.hints, "use_mkldnn": True})
    for row in table.rows_of(outline.rule.kernel):
        if row.trigger is Trigger.INVALID and row.when_values is None:
            continue
        # Inference may switch oneDNN on unasked, so what that is sure to change always counts.
        is_sure = row.trigger is Trigger.ONEDNN and row.when_values is None
        if (answer := row.applies(with_onednn if is_sure else outline)) is not Applies.NO:
            yield row, answer


def _decides(row: Row, outline: Call, old: str, new: str, strict: bool) -> bool:
    """Whether the row can touch what a working model computes with the plain CPU kernels."""
    before = row.behaviour(outline, old)
    if row.trigger is Trigger.VALUES or (strict and row.trigger is Trigger.SPECIAL_VALUES):
        return not row.alike(outline, old, new) and (before is None or before.effect not in _FAULTS)
    return row.trigger is Trigger.ALWAYS and (before is None or before.effect is not Effect.OMITS)


def _story(row: Row, outline: Call, old: str, new: str) -> str:
    """The row's title, and what the two releases do under it."""
    before, after = row.behaviour(outline, old), row.behaviour(outline, new)
    deeds = [f"Paddle {name} {deed.text}" for name, deed in ((old, before), (new, after)) if deed]
    if before and before == after:
        deeds = [f"Each release {before.text}"]
    return _sentences(f"{row.id}: {row.title}", "; ".join(deeds))


def _note(row: Row, outline: Call, old: str, new: str) -> str:
    alike = row.alike(outline, old, new)
    setting = _SETTINGS.get(row.trigger, "")
    if row.trigger is not Trigger.GPU:
        having = [release for release in (old, new) if row.behaviour(outline, release)]
        setting += " on both releases" if alike else f" on {' and '.join(having)}"
    return f"{row.id},{setting}: {row.title}."


def _open_sizes(outline: Call) -> list[str]:
    shapes = [meta.shape for meta in outline.inputs.values() if OPEN in meta.shape[1:]]
    return [f"Its input is {shape_text(shape)}" for shape in shapes[:1]]


def _sentences(*parts: str | None) -> str:
    return " ".join(f"{part.removesuffix('.')}." for part in parts if part)
