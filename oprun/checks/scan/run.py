"""Walks a program, and makes a result of the verdict on each op."""

from collections import Counter
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from oprun.checks.calls import onednn_switches
from oprun.core.errors import InputError
from oprun.core.tensors import OPEN, Shape, shape_text
from oprun.programs import targets
from oprun.programs.advice import how_to_load
from oprun.programs.covered import Call, shaped_call
from oprun.programs.facts import Step, UnknownError
from oprun.programs.graph import Op, Program
from oprun.programs.loading import load
from oprun.programs.shapes import follow
from oprun.programs.targets import Release
from oprun.releases.table import how_to_keep
from oprun.results import Result, Run

from .cases import Track, untracked, write_cases
from .effect import changing_sizes, measured_effect
from .verdict import Verdict, judge

FAILING = ("changed", "missing", "invalid", "conditional", "uncovered")
MOST_MEASUREMENTS = 20
"""Of how large a change is. Further ops get the table's general words."""


class Request(NamedTuple):
    """What the user asks of a scan."""

    new: str
    old: str | None = None
    """By default, the release that saved the program."""
    shapes: Mapping[str, Shape] = {}
    accept: frozenset[str] = frozenset()
    strict: bool = False
    output: Path | None = None
    """A folder for the covered ops, as cases."""
    force: bool = False


def scan(model: Path, request: Request, run: Run | None = None, track: Track = untracked) -> Run:
    """Fills in `run`, which thus keeps the verdicts if the cases then cannot be written."""
    run = run or Run("scan")
    program = load(model)
    old, new = _releases(program, request)
    scanned = Scan(program, old, new, request.shapes, strict=request.strict, accept=request.accept)
    run.accepted = request.accept
    run.failing = tuple(status for status in FAILING if status not in request.accept)
    run.results, run.totals = scanned.results, scanned.totals()
    run.unchecked += _unmeasured_spans(old, new)
    if program.is_pir and request.old is None:
        run.notes.append(f"PIR files name no release, so --from {old.name} is an assumption.")
    run.notes += [
        f"Paddle {release.name} was not measured, so {release.measured} was used in its place. "
        "That it behaves alike is an assumption."
        for release in dict.fromkeys((old, new))
        if release.name != release.measured
    ]
    run.notes += scanned.notes()
    if request.output is not None:
        calls = [(op, call) for op, call, v in scanned.distinct.values() if v.status != "invalid"]
        run.notes += write_cases(program, calls, request.output, track, force=request.force)
    return run


def _releases(program: Program, request: Request) -> tuple[Release, Release]:
    new = targets.release(request.new)
    if request.old is not None:
        return targets.release(request.old), new
    if (writer := targets.writer(program)) is None:
        raise InputError(f"{program.path} does not say which release saved it; give --from")
    try:
        return targets.release(writer), new
    except InputError as error:
        raise InputError(f"{program.path} names its writer, but {error}; give --from") from None


def _unmeasured_spans(old: Release, new: Release) -> list[str]:
    """The part of the move that does not lie between two measured releases."""
    if old.numbers == new.numbers:
        return []
    if old.measured == new.measured and not (old.neighbour or new.neighbour):
        return [f"what differs between Paddle {old.name} and {new.name}"]
    if new.is_beyond_measured:
        return [f"what differs between Paddle {new.measured} and {new.name}"]
    return []


class Scan:
    def __init__(
        self,
        program: Program,
        old: Release,
        new: Release,
        shapes: Mapping[str, Shape],
        *,
        strict: bool = False,
        accept: frozenset[str] = frozenset(),
    ) -> None:
        self.program, self.old, self.new = program, old, new
        self.distinct: dict[Hashable, tuple[Op, Call, Verdict]] = {}
        """Each covered call, with the first op that makes it."""
        self._strict, self._accept = strict, accept
        self._is_readable = targets.format_obstacle(program, new) is None
        self._measurements_left = MOST_MEASUREMENTS
        self.results = [self._result(step) for step in follow(program, shapes)]

    def totals(self) -> dict[str, Any]:
        open_inputs = {
            name: shape_text(variable.shape)
            for name, variable in self.program.inputs.items()
            if variable.shape and OPEN in variable.shape[1:]
        }
        return {
            "model": str(self.program.path),
            "from": self.old.name,
            "to": self.new.name,
            "open_inputs": open_inputs,
        }

    def notes(self) -> list[str]:
        notes = how_to_load(self.program, self.new)
        statuses = Counter(result.status for result in self.results)
        if uncovered := statuses["uncovered"]:
            total = sum(not op.is_plumbing for op in self.program.ops)
            share = (
                "All ops" if uncovered == total else f"{uncovered:,} of {len(self.results):,} ops"
            )
            note = f"{share} are uncovered: their results may have changed too."
            if not self.program.is_pir:
                note += " `oprun replay` compares them on real installs."
            if "uncovered" not in self._accept:
                note += " `--accept uncovered` lets them pass."
            notes.append(note)
        if doubtful := [result for result in self.results if result.status == "conditional"]:
            causes = dict.fromkeys(c for result in doubtful for c in result.causes or ["skipped"])
            notes.append(f"`--accept {','.join(causes)}` lets the conditional ops pass.")
        return notes

    def _result(self, step: Step) -> Result:
        op = step.op
        result = Result(op.type, op.label, self.new.name, "uncovered", against=self.old.name)
        verdict = Verdict("same" if op.is_plumbing else "uncovered")
        try:
            if call := shaped_call(step):
                verdict = self._judged(op, call)
                result.attrs = _shown_attrs(call)
                result.notes = [f"{name} is unknown, and was passed over" for name in call.unknown]
        except UnknownError as error:
            verdict = Verdict("uncovered", str(error))
        if obstacle := self._obstacle(op):
            verdict = Verdict("missing", obstacle)
        causes = verdict.causes
        result.status, result.reason = verdict.status, verdict.reason
        result.cause, result.causes = causes[0].id if causes else None, [row.id for row in causes]
        result.effect = verdict.effect or " ".join(row.size for row in causes if row.size) or None
        result.remedy = verdict.remedy or how_to_keep(causes, self.old.measured, self.new.measured)
        result.warnings, result.notes = list(verdict.warnings), result.notes + verdict.notes
        self._apply_accept(result, verdict)
        return result

    def _judged(self, op: Op, call: Call) -> Verdict:
        key = (call.rule, tuple(call.inputs.items()), repr(sorted(call.attrs.items())))
        if key not in self.distinct:
            verdict = judge(call, self.old, self.new, strict=self._strict)
            if verdict.causes and self._measurements_left:
                self._measurements_left -= 1
                self._make_concrete(call, verdict)
            self.distinct[key] = (op, call, verdict)
        return self.distinct[key][2]

    def _make_concrete(self, call: Call, verdict: Verdict) -> None:
        if verdict.status == "changed" and not verdict.effect:
            verdict.effect = measured_effect(call, self.old.measured, self.new.measured)
        elif verdict.status == "conditional" and (
            sizes := changing_sizes(call, self.old, self.new)
        ):
            verdict.reason = f"{verdict.reason} {sizes}"

    def _obstacle(self, op: Op) -> str | None:
        if not self._is_readable:
            return f"Paddle {self.new.name} does not know this file's format"
        return None if self.program.is_pir else targets.obstacle(op, self.new.measured)

    def _apply_accept(self, result: Result, verdict: Verdict) -> None:
        """A doubt that no known difference explains is accepted as something skipped."""
        needed = result.causes or ["skipped"] * (result.status == "conditional")
        if not needed or not self._accept.issuperset(needed):
            return
        result.notes.append(f"accepted ({result.status}: {', '.join(needed)})")
        if verdict.is_malformed:
            result.status, result.reason = "uncovered", "oprun has no result for an invalid call"
        else:
            result.status = "pass"


def _shown_attrs(call: Call) -> dict[str, Any]:
    """The kernel's attributes, with ? for a number that only the run will tell."""

    def shown(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(shown, value))
        return "?" if value is None else value

    attrs = {name: shown(call.attrs.get(name, default)) for name, _, default in call.rule.attrs}
    return attrs | onednn_switches(call.attrs)
