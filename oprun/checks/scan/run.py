"""Walks a program, and makes a result of the verdict on each op."""

from collections.abc import Hashable, Mapping
from typing import Any

from oprun.differences import how_to_keep
from oprun.errors import InputError
from oprun.programs import targets
from oprun.programs.covered import ShapedCall, shaped_call
from oprun.programs.facts import Step, UnknownError
from oprun.programs.graph import Op, Program
from oprun.programs.shapes import follow
from oprun.programs.targets import Release
from oprun.results import Result
from oprun.tensors import OPEN, Shape, shape_text

from .effect import changing_sizes, measured_effect
from .verdict import Verdict, judge

FAILING = ("changed", "missing", "invalid")
MOST_MEASUREMENTS = 20
"""Of how large a change is. Further ops get the table's general words."""
_PIR_OF_3_3_1 = 4


def releases(program: Program, old: str | None, new: str) -> tuple[Release, Release, list[str]]:
    """The two releases, and what had to be assumed about them."""
    notes = []
    if old is None and program.is_pir:
        old = "3.3.1" if program.pir_version >= _PIR_OF_3_3_1 else "3.0"
        notes.append(f"PIR files name no release, so --from {old} is an assumption.")
    old = old or program.writer
    if old is None:
        raise InputError(f"{program.path} does not say which release saved it; give --from")
    pair = targets.release(old), targets.release(new)
    notes += [
        f"Paddle {release.name} was not measured, so {release.measured} was used in its place. "
        "That it behaves alike is an assumption."
        for release in dict.fromkeys(pair)
        if release.name != release.measured
    ]
    if pair[0].measured == pair[1].measured:
        notes.append(f"Both sides are judged as {pair[0].measured}, so `same` proves nothing.")
    return *pair, notes


class Scan:
    def __init__(
        self, program: Program, old: Release, new: Release, shapes: Mapping[str, Shape]
    ) -> None:
        self.program, self.old, self.new = program, old, new
        self.distinct: dict[Hashable, tuple[Op, ShapedCall, Verdict]] = {}
        """Each covered call, with the first op that makes it."""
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
        notes = [targets.how_to_load(self.program, self.new)]
        uncovered = sum(result.status == "uncovered" for result in self.results)
        if uncovered:
            total = len(self.results)
            share = "All ops" if uncovered == total else f"{uncovered:,} of {total:,} ops"
            advice = (
                "" if self.program.is_pir else " `oprun replay` compares them on real installs."
            )
            notes.append(f"{share} are uncovered: their results may have changed too.{advice}")
        return notes

    def _result(self, step: Step) -> Result:
        op = step.op
        result = Result(op.type, op.label, self.new.name, "uncovered", against=self.old.name)
        verdict = Verdict("uncovered")
        try:
            if call := shaped_call(step):
                verdict = self._judged(op, call)
                result.attrs = _shown_attrs(call)
                result.notes = [f"{name} is unknown, and was passed over" for name in call.unknown]
        except UnknownError as error:
            verdict = Verdict("uncovered", str(error))
        if obstacle := self._obstacle(op, verdict):
            verdict = Verdict("missing", obstacle)
        causes = verdict.causes
        result.status, result.reason = verdict.status, verdict.reason
        result.cause, result.causes = causes[0].id if causes else None, [row.id for row in causes]
        result.effect = verdict.effect or " ".join(row.size for row in causes if row.size) or None
        result.remedy = verdict.remedy or how_to_keep(causes, self.old.measured, self.new.measured)
        result.warnings, result.notes = list(verdict.warnings), result.notes + verdict.notes
        return result

    def _judged(self, op: Op, call: ShapedCall) -> Verdict:
        key = (call.rule, tuple(call.inputs.items()), repr(sorted(call.attrs.items())))
        if key not in self.distinct:
            verdict = judge(call, self.old, self.new)
            if verdict.causes and self._measurements_left:
                self._measurements_left -= 1
                self._make_concrete(call, verdict)
            self.distinct[key] = (op, call, verdict)
        return self.distinct[key][2]

    def _make_concrete(self, call: ShapedCall, verdict: Verdict) -> None:
        if verdict.status == "changed" and not verdict.effect:
            verdict.effect = measured_effect(call, self.old.measured, self.new.measured)
        elif verdict.status == "conditional" and (
            sizes := changing_sizes(call, self.old, self.new)
        ):
            verdict.reason = f"{verdict.reason} {sizes}"

    def _obstacle(self, op: Op, verdict: Verdict) -> str | None:
        if not self.program.is_pir:
            return targets.obstacle(op, self.new.measured)
        if self.new.major < 3 and verdict.status == "uncovered":
            return f"Paddle {self.new.name} has no PIR ops"
        return None


def _shown_attrs(call: ShapedCall) -> dict[str, Any]:
    """The kernel's attributes, with ? for a number that only the run will tell."""

    def shown(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(shown, value))
        return "?" if value is None else value

    return {name: shown(call.attrs.get(name, default)) for name, _, default in call.rule.attrs}
