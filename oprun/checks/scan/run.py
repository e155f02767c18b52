"""Walks a program, and makes a result of the verdict on each op."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from oprun.core.call import Call
from oprun.core.errors import InputError, UnsupportedError
from oprun.core.roles import Trait
from oprun.core.tensors import OPEN, Shape, UnknownError, shape_text
from oprun.programs import obstacles, roles
from oprun.programs.advice import how_to_load
from oprun.programs.graph import Op, Program
from oprun.programs.infer import MALFORMED, Step, follow, key_of
from oprun.programs.loading import load
from oprun.releases import targets
from oprun.releases.rewriting import NoRewriteError, rewritten
from oprun.releases.routes import EXECUTOR, Route, chosen
from oprun.releases.targets import Release
from oprun.results import Result, Run

from .cases import Track, untracked, write_cases
from .effect import changing_sizes, measured_effect, other_form
from .reach import Reach
from .routes import Sides, as_served, departures, exists, worst
from .shared_sizes import SharedSizes
from .sites import Site, sites_of
from .verdict import Verdict, judge, sentences

FAILING = ("changed", "missing", "invalid", "conditional", "uncovered")
MOST_MEASUREMENTS = 20
"""Of how large a change is. Further ops get the table's general words."""

Pair: TypeAlias = tuple[Release, Release]
"""The old and the new one, as a route serves an op."""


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
    routes: tuple[str, ...] = ()
    """As typed."""


def scan(model: Path, request: Request, run: Run | None = None, track: Track = untracked) -> Run:
    """Fills in `run`, which thus keeps the verdicts if the cases then cannot be written."""
    run = run or Run("scan")
    program = load(model)
    old, new = releases_of(program, request.old, request.new)
    routes = _routes(request.routes, new)
    scanned = Scan(
        program,
        old,
        new,
        request.shapes,
        strict=request.strict,
        accept=request.accept,
        routes=routes,
    )
    run.accepted = request.accept
    run.failing = tuple(status for status in FAILING if status not in request.accept)
    run.results, run.totals = scanned.results, scanned.totals()
    run.unchecked += unmeasured_spans(old, new)
    if program.is_pir and request.old is None:
        run.notes.append(f"PIR files name no release, so --from {old.name} is an assumption.")
    run.notes += [
        f"Paddle {release.name} was not measured, so {release.measured} was used in its place. "
        "That it behaves alike is an assumption."
        for release in dict.fromkeys((old, new))
        if release.numbers != targets.release(release.measured).numbers
    ]
    run.notes += scanned.notes()
    if request.output is not None:
        calls = scanned.distinct.values()
        run.notes += write_cases(program, calls, request.output, track, force=request.force)
    return run


def releases_of(program: Program, since: str | None, to: str) -> tuple[Release, Release]:
    new = targets.release(to)
    if since is not None:
        return targets.release(since), new
    if (writer := obstacles.writer(program)) is None:
        raise InputError(f"{program.path} does not say which release saved it; give --from")
    try:
        return targets.release(writer), new
    except InputError as error:
        raise InputError(f"{program.path} names its writer, but {error}; give --from") from None


def _routes(typed: tuple[str, ...], new: Release) -> list[Route]:
    """`all` stands for those that the release has."""
    for route in chosen((entry for entry in typed if entry != "all"), ()):
        if not exists(route, new):
            raise InputError(f"Paddle {new.name} has no route {route.name}; choose another")
    return [route for route in chosen(typed) if exists(route, new)]


def unmeasured_spans(old: Release, new: Release) -> list[str]:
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
        routes: Sequence[Route] = (),
    ) -> None:
        """With no routes, only the table's rows speak: of the executor, and of no hazard."""
        self.program, self.old, self.new = program, old, new
        self.distinct: dict[Hashable, tuple[Op, Call]] = {}
        """Each valid covered call, with the first op that makes it."""
        self._strict, self._accept = strict, accept
        self._is_readable = obstacles.format_obstacle(program, new) is None
        self._verdicts: dict[Hashable, Verdict] = {}
        self._measured: dict[Hashable, str | None] = {}
        steps = follow(program, shapes, old, new)
        self._reach = Reach(program, steps, self._judge)
        self._shared_sizes = SharedSizes(program, shapes, old)
        self._routes = {r.name: Sides.of(r, program, old, new) for r in routes or [EXECUTOR]}
        self._is_served = bool(routes)
        self.results = list(map(self._on_routes, sites_of(steps).values()))

    def totals(self) -> dict[str, Any]:
        open_inputs = {
            name: shape_text(variable.shape)
            for name, variable in self.program.inputs.items()
            if variable.shape and OPEN in variable.shape
        }
        return {
            "model": str(self.program.path),
            "from": self.old.name,
            "to": self.new.name,
            "open_inputs": open_inputs,
        }

    def notes(self) -> list[str]:
        notes = [f"Routes: {', '.join(self._routes)}."]
        if set(self._routes) != {EXECUTOR.name}:
            notes[0] += " A scan knows only the faults of oneDNN, fusions and PIR that were found "
            notes[0] += "before; `oprun replay` runs each route."
        notes += how_to_load(self.program, self.new)
        statuses = Counter(result.status for result in self.results)
        if uncovered := statuses["uncovered"]:
            total = sum(not roles.plumbing(op) for op in self.program.ops)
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

    def _on_routes(self, site: Site) -> Result:
        op = site.step.op
        blank = Result(op.type, op.label, self.new.name, "same", self.old.name)
        plain: dict[Pair, Result] = {}
        by_route = {}
        for name, sides in self._routes.items():
            pair = as_served(site, sides.old), as_served(site, sides.new)
            if pair not in plain:
                plain[pair] = self._result(site.step, pair)
            blank.attrs = plain[pair].attrs
            is_run = self._is_served and not self._obstacle(op)
            more = list(departures(site, sides, blank)) if is_run else []
            by_route[name] = [plain[pair], *map(self._as_accepted, more)]
        return worst(by_route)

    def _result(self, step: Step, pair: Pair) -> Result:
        op, call = step.op, step.call
        verdict = self._verdict(step, pair)
        if obstacle := self._obstacle(op):
            findings = verdict.findings if verdict.status == "missing" else []
            verdict = Verdict("missing", obstacle, findings)
        causes = verdict.causes
        by_route = {row for release in pair for row, _ in release.likenesses}
        is_guess = any(r.neighbour for r in pair) and by_route.issuperset(row.id for row in causes)
        if verdict.status == "changed" and causes and is_guess:
            # The release that was not measured may do by these rows as the route does.
            verdict = replace(verdict, status="conditional")
        result = Result(op.type, op.label, self.new.name, verdict.status, self.old.name)
        result.reason = verdict.reason
        result.cause, result.causes = causes[0].id if causes else None, [row.id for row in causes]
        result.remedy = self._remedy(verdict, None if op.is_pir else call)
        # That a route keeps the old answer is no reason to warn.
        kept = tuple(f"{row}:" for row in by_route)
        result.warnings = [each for each in verdict.warnings if not each.startswith(kept)]
        result.notes = list(verdict.notes)
        if call is not None:
            result.attrs = _shown_attrs(call)
            result.notes[:0] = [
                f"attribute {name} is unknown, and was passed over"
                for name in call.attrs
                if name not in call.signature.accepted_attrs
            ]
            if causes and verdict.status in ("changed", "conditional"):
                self._make_concrete(result, step, call, verdict, pair)
        return self._as_accepted(result, is_malformed=verdict.is_malformed)

    def _verdict(self, step: Step, pair: Pair) -> Verdict:
        if roles.plumbing(step.op):
            return Verdict("same")
        if roles.has(step.op, Trait.RANDOM):
            return Verdict("uncovered", "it is random")
        if (call := step.call) is None:
            is_gap = isinstance(step.problem, UnknownError | UnsupportedError | None)
            return Verdict("uncovered" if is_gap else "invalid", str(step.problem or "") or None)
        verdict = self._judge(call, pair)
        if verdict.status != "invalid" and not verdict.is_malformed:
            self.distinct.setdefault(key_of(call), (step.op, call))
        if verdict.status not in ("same", "changed", "conditional"):
            return verdict
        excuses = {
            found.row.id: self._reach.excuse(step, found)
            or self._shared_sizes.excuse(step.op, found)
            for found in verdict.findings
        }
        if excused := {row: excuse for row, excuse in excuses.items() if excuse}:
            verdict = self._judge(call, pair, excused)
        if not (consequences := self._reach.consequences(step.op)):
            return verdict
        # Another shape is a change only by what becomes of it.
        is_sure = consequences[0].is_sure or any(
            found.is_sure and not found.keeps_values(call) for found in verdict.findings
        )
        told = [c for c in consequences if c.is_sure] if is_sure else consequences
        reason = sentences(verdict.reason, *(each.text for each in told))
        return replace(verdict, status="changed" if is_sure else "conditional", reason=reason)

    def _judge(
        self, call: Call, pair: Pair | None = None, excused: Mapping[str, str] = {}
    ) -> Verdict:
        pair = pair or (self.old, self.new)
        key = key_of(call), pair, *excused.items()
        if key not in self._verdicts:
            try:
                verdict = judge(call, *pair, strict=self._strict, excused=excused)
            except InputError as error:
                verdict = Verdict("invalid", str(error))
            except UnknownError as error:
                verdict = Verdict("uncovered", str(error))
            except MALFORMED:
                verdict = Verdict("uncovered", "its attributes or shapes are beyond oprun's table")
            self._verdicts[key] = verdict
        return self._verdicts[key]

    def _make_concrete(
        self, result: Result, step: Step, call: Call, verdict: Verdict, pair: Pair
    ) -> None:
        key, is_sure = (key_of(call), pair), verdict.status == "changed"
        if is_sure and any(found.stops and found.is_sure for found in verdict.findings):
            result.effect = "The program stops with an error."
            return
        if key not in self._measured and len(self._measured) < MOST_MEASUREMENTS:
            self._measured[key] = (
                measured_effect(call, self.old, self.new)
                if is_sure
                else changing_sizes(call, lambda sized: self._judge(sized, pair))
            )
        measured = self._measured.get(key)
        if not is_sure:
            result.reason, measured = sentences(result.reason, measured), None
        general = " ".join(row.size for row in verdict.causes if row.size)
        result.effect = other_form(step.before, step.after, call) or measured or general or None

    def _remedy(self, verdict: Verdict, call: Call | None) -> str | None:
        """The table's advice holds for a move to a later release, or in place of a lacking op."""
        if verdict.status != "missing" and self.old.numbers >= self.new.numbers:
            return None
        words = " ".join(dict.fromkeys(row.keep_old for row in verdict.causes if row.keep_old))
        if not words or call is None or self.old.numbers >= self.new.numbers:
            return words or None
        try:
            found = rewritten(
                call, verdict.causes, self.old, self.new, wanted=call.kernel.outputs[:1]
            )
        except (NoRewriteError, *MALFORMED):
            return words
        ops = dict.fromkeys(node.call.op for node in found.nodes)
        return f"{words} `oprun migrate` does that, with {', '.join(ops)}." if found.used else words

    def _obstacle(self, op: Op) -> str | None:
        if not self._is_readable:
            return f"Paddle {self.new.name} does not know this file's format"
        return obstacles.obstacle(op, self.new.measured)

    def _as_accepted(self, result: Result, *, is_malformed: bool = False) -> Result:
        """A doubt that no known difference explains is accepted as something skipped."""
        needed = result.causes or ["skipped"] * (result.status == "conditional")
        if result.status == "missing" or not needed or not self._accept.issuperset(needed):
            return result
        result.notes = [*result.notes, f"accepted ({result.status}: {', '.join(needed)})"]
        if is_malformed:
            result.status, result.reason = "uncovered", "oprun has no result for an invalid call"
        else:
            result.status = "pass"
        return result


def _shown_attrs(call: Call) -> dict[str, Any]:
    """The kernel's attributes, with ? for a number that only the run will tell."""

    def shown(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(shown, value))
        return "?" if value is OPEN else value

    try:
        return {name: shown(value) for name, value in call.shown_attrs.items()}
    except (UnknownError, *MALFORMED):
        return {}
