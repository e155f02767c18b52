"""Which ops of a program must change for a release, and the program with them changed."""

import contextlib
import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from oprun.checks.scan.routes import meets
from oprun.checks.scan.run import Scan
from oprun.checks.scan.sites import sites_of
from oprun.checks.scan.verdict import judge, sentences
from oprun.core.call import Call
from oprun.programs import calls, translation
from oprun.programs.graph import Op, Program
from oprun.programs.infer import MALFORMED, Step, follow
from oprun.programs.rewrite import Replacement, Splicer, with_replacements
from oprun.releases import table
from oprun.releases.rewriting import Detour, NoRewriteError, detours, is_lacking, rewritten
from oprun.releases.rows import Applies, Effect, Row, always
from oprun.releases.serving import Serving, hazards
from oprun.releases.targets import Release
from oprun.results import PASSED, Result

_REWRITABLE = ("changed", "conditional", "missing")


@dataclass
class Plan:
    program: Program
    changes: list[Result] = field(default_factory=list)
    obstacles: list[Result] = field(default_factory=list)
    """The ops that may give another result, and have no rewrite."""
    accepted: list[Result] = field(default_factory=list)


def plan(
    program: Program,
    old: Release,
    new: Release,
    *,
    for_pir: bool = False,
    strict: bool = False,
    accept: frozenset[str] = frozenset(),
) -> Plan:
    """No size is taken as settled, so the result holds for all that the model leaves open."""
    results = Scan(program, old, new, {}, strict=strict, accept=accept).results
    steps = follow(program, {}, old, new)
    editor, found = _Editor(program, old, new, for_pir), Plan(program)
    causes = {
        step.op: [table.rows()[name] for name in result.causes]
        for step, result in zip(steps, results, strict=True)
        if result.status in _REWRITABLE or editor.lacks_form(step.op)
    }
    for step in _with_harmless_changes(steps, causes):
        assert step.call is not None
        causes[step.op] = judge(step.call, old, new, strict=strict).causes
    for step, result in zip(steps, results, strict=True):
        if step.op in causes:
            rows = [row for row in causes[step.op] if row.id not in accept]
            try:
                found.changes.append(editor.rewrite(step, rows))
                continue
            except NoRewriteError as error:
                why = f"It was not rewritten: {error}"
                result.reason, result.remedy = sentences(result.reason, why), None
                if result.status not in _REWRITABLE:
                    result.status = "missing" if editor.lacks_form(step.op) else "changed"
        if result.status == "pass" or result.status in accept:
            found.accepted.append(result)
        elif result.status not in PASSED:
            found.obstacles.append(result)
    if not program.is_pir and not found.obstacles:
        found.program = editor.program()
    return found


def _with_harmless_changes(steps: Sequence[Step], changing: Collection[Op]) -> list[Step]:
    """A scalar in place of shape [1] may be harmless only while the ops around it stay the same."""
    ops, count = set(changing), 0
    groups = [{step.op, *step.sources} for step in steps if step.sources]
    while count != len(ops):
        count = len(ops)
        for group in groups:
            ops |= set() if ops.isdisjoint(group) else group
    sources = {op for step in steps for op in step.sources}
    return [step for step in steps if step.op in ops & sources and step.op not in changing]


class _Editor:
    def __init__(self, program: Program, old: Release, new: Release, for_pir: bool) -> None:
        self._program, self._old, self._new, self._for_pir = program, old, new, for_pir
        self._splicer = Splicer(program, new.measured)
        self._read = {variable for op in program.ops for variable in op.reads}
        self._replacements: dict[Op, Replacement] = {}

    def program(self) -> Program:
        writer = ".".join(map(str, self._new.numbers))
        return with_replacements(self._program, self._replacements, writer)

    def lacks_form(self, op: Op) -> bool:
        gap = self._for_pir and translation.gap(op, self._new.measured)
        return bool(gap and gap.lacks_form)

    def _lacks(self, call: Call) -> bool:
        return self.lacks_form(Op(call.op, 0, 0, {}, {}, {}))

    def rewrite(self, step: Step, rows: Sequence[Row], detour: Detour | None = None) -> Result:
        op, call, old, new = step.op, step.call, self._old, self._new
        if op.is_pir:
            raise NoRewriteError("only the ops of a ProgramDesc are")
        if old.numbers > new.numbers:
            raise NoRewriteError("rewrites lead only to later releases")
        if call is None:
            raise NoRewriteError("oprun does not cover it")
        is_gone = is_lacking(call, new.measured) or self._lacks(call)
        if not (rows or is_gone or detour):
            raise NoRewriteError("no known difference explains it")
        for row in rows:
            before, after = (release.behaviour(row, call) for release in (old, new))
            if before == after and old.neighbour:
                raise NoRewriteError(f"what Paddle {old.name} does by {row.id} is not known")
            if before and before.effect is Effect.STRAYS:
                raise NoRewriteError("the old release gave no result to keep")
            if row.applies(call) is Applies.NO and not call.knows(*call.settings):
                raise NoRewriteError(f"only the run tells whether it meets {row.id}")
        by_name = calls.output_variables(op, call)
        wanted = [name for name, variables in by_name.items() if self._read & {*variables}]
        try:
            found = rewritten(call, rows, old, new, wanted=wanted, lacks=self._lacks, detour=detour)
            made = self._replacements[op] = self._splicer.replacement(op, call, found)
        except MALFORMED as error:
            raise NoRewriteError(
                f"its attributes or shapes are beyond its rewrite ({error})"
            ) from None
        if not found.used:
            raise NoRewriteError("no rewrite fits it")
        used = [each for each in found.used if isinstance(each, Row)]
        used += [row for row in rows if row not in used]
        result = self._change(op, made.ops)
        result.causes = [row.id for row in used]
        result.cause = next(iter(result.causes), None)
        why = [f"{row.id}: {row.title}" for row in used]
        if is_gone and not any(row.when is always and not row.rewrite for row in used):
            where = "PIR" if self._lacks(call) else f"Paddle {new.name}"
            why.append(f"{where} has no {op.type}")
        result.reason = sentences(*why) or None
        texts = (each.keep_old if isinstance(each, Row) else each.text for each in found.used)
        result.remedy = sentences(*dict.fromkeys(texts))
        return result

    def _change(self, op: Op, ops: Sequence[Op]) -> Result:
        result = Result(op.type, op.label, self._new.name, "pass", self._old.name)
        result.effect = f"It became {', '.join(each.type for each in ops)}."
        return result

    def complete(self, op: Op) -> Result | None:
        """Adds what the translator to PIR cannot do without."""
        if (gap := translation.gap(op, self._new.measured)) is None:
            return None
        spares = {slot: (self._splicer.spare(op),) for slot in gap.outputs}
        whole = replace(op, attrs={**op.attrs, **gap.attrs}, outputs={**op.outputs, **spares})
        self._replacements[op] = Replacement([whole], [v for (v,) in spares.values()])
        result = self._change(op, [whole])
        result.reason = "PIR needs what is newer than the file."
        result.effect = f"It gained {', '.join([*gap.attrs, *spares])}."
        return result


def with_detour(program: Program, release: Release, detour: Detour, *, for_pir: bool) -> Plan:
    """For a program that is right on `release`: at each op that the detour fits."""
    editor, changes = _Editor(program, release, release, for_pir), []
    for step in follow(program, {}, release):
        has_sequences = any(variable.lod_level for variable in step.op.reads)
        if step.op.type in detour.ops and (has_sequences or not detour.on_sequences):
            with contextlib.suppress(NoRewriteError):
                changes.append(editor.rewrite(step, (), detour))
    return Plan(editor.program(), changes)


def around_hazards(program: Program, release: Release, sides: Sequence[Serving]) -> Plan:
    """With a detour at each op that is sure to meet a known fault of these routes."""
    editor = _Editor(program, release, release, any(side.pir for side in sides))
    changes = []
    for site in sites_of(follow(program, {}, release)).values():
        met = [h for h in hazards().values() if any(meets(site, h, side) for side in sides)]
        for hazard, detour in itertools.product(met, detours()):
            if hazard.id in detour.faults:
                with contextlib.suppress(NoRewriteError):
                    change = editor.rewrite(site.step, (), detour)
                    change.cause, change.causes = hazard.id, [hazard.id]
                    change.reason = f"{hazard.id}: {hazard.title}."
                    changes.append(change)
                    break
    return Plan(editor.program(), changes)


def known_faults(program: Program, release: Release, sides: Sequence[Serving]) -> list[str]:
    """Those that it may still meet."""
    return [
        f"Served by a predictor, {site.type} {site.step.op.label} may meet "
        + sentences(f"{hazard.id}: {hazard.title}", hazard.remedy)
        for site in sites_of(follow(program, {}, release)).values()
        for hazard in hazards().values()
        if any(meets(site, hazard, side) is not False for side in sides)
    ]


def completed_for_pir(program: Program, release: Release) -> Plan:
    editor = _Editor(program, release, release, for_pir=True)
    changes = list(filter(None, map(editor.complete, program.ops)))
    return Plan(editor.program(), changes)
