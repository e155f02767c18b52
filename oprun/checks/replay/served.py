"""Holds the whole model on the new side against the old, route by route."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from oprun.core.errors import InputError, KernelError, UnsupportedError
from oprun.core.tensors import Array
from oprun.core.tolerance import Override
from oprun.programs.graph import Variable
from oprun.releases.routes import EXECUTOR, ROUTES, Route
from oprun.results import FAILED, Latency, Result, RouteVerdict, tally

from . import latency
from .answers import WHOLE, Judge, Worst
from .blame import Cure, find_cure
from .config import Setting
from .sides import CALLS_IN_A_RUN, Answer, ConfigureError, Side, Tensors
from .store import NoRoomError

ALL_OUTPUTS = "all outputs"


class SideError(Exception):
    """A side gave no answer."""

    def __init__(self, side: Side, error: Exception) -> None:
        super().__init__(str(error))
        self.side = side
        self.status = error.status if isinstance(error, KernelError) else "error"
        self.is_unsupported = isinstance(error, UnsupportedError)


def _on(side: Side, work: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return work(*arguments)
    except (ConfigureError, NoRoomError):
        raise
    except (InputError, KernelError, UnsupportedError) as error:
        raise SideError(side, error) from None


def nothing_to_compare(old: Side, why: object) -> InputError:
    return InputError(
        f"{old.device.name} could not run the model, so there is nothing to compare with ({why})"
    )


@dataclass
class Served:
    old: Side
    new: Side
    samples: Mapping[str, Callable[[], Tensors]]
    """By name. Each is read when its turn comes."""
    override: Override | None
    by_chance: Collection[Variable]
    why_no_proof: Callable[[Variable, Array], str | None]
    track: Callable[[Iterable[Any], str], Iterable[Any]]
    against_executor: bool = False
    sample: str = ""
    """The one in hand, and after `check`, the one on which the route failed."""
    _lost: dict[str, str] = field(default_factory=dict)
    """How the old side failed, by route."""
    _kept: dict[tuple[bool, str, str], Answer | None] = field(default_factory=dict)
    """Answers that an explanation may need, by whether the side is new, route and sample."""

    def check(self, route: Route) -> tuple[RouteVerdict, list[Result]]:
        old, new = self.old, self.new
        is_itself = old.device.identity == new.device.identity and old.program is new.program
        stands_in = is_itself or self.against_executor or not (old.is_real and old.can_be_served)
        verdict = RouteVerdict(route.name, EXECUTOR.name if stands_in else route.old_side)
        if is_itself and route is EXECUTOR:
            reason = f"{new.device.name} would be compared with itself"
            results = [self._result(name, "skipped", reason) for name in old.output_names]
        else:
            results = self._results(route, verdict)
        for result in results:
            result.route = route.name
        verdict.status = next(iter(tally(results)), "skipped")
        verdict.blamed_pass = next((r.blamed_pass for r in results if r.blamed_pass), None)
        return verdict, results

    def _result(self, name: str, status: str, reason: str) -> Result:
        return Result(WHOLE, name, self.new.device.name, status, self.old.device.name, reason)

    def _results(self, route: Route, verdict: RouteVerdict) -> list[Result]:
        if how := self._lost.get(verdict.against):
            verdict.against = EXECUTOR.name
            results = self._results(route, verdict)
            for result in results:
                result.warnings.append(f"{how}, so {route.name} was held against the old executor")
            return results
        before = ROUTES[verdict.against]
        try:
            results, verdict.latency = self._hold(route, before)
        except SideError as failure:
            if failure.side is self.old:
                self._lost[before.name] = self._how_lost(before, failure)
                return self._results(route, verdict)
            if failure.is_unsupported and self._cannot_tell(route):
                return [self._result(ALL_OUTPUTS, "skipped", str(failure))]
            self._kept[True, route.name, self.sample] = None
            where = f" on the sample {self.sample}" if len(self.samples) > 1 else ""
            reason = f"the model does not run{where}: {failure}"
            results = [self._result(ALL_OUTPUTS, failure.status, reason)]
        failed = [result for result in results if result.status in FAILED]
        if failed and route is not EXECUTOR:
            self._explain(route, before, failed)
        return results

    def _cannot_tell(self, route: Route) -> bool:
        """An imitation that lacks an op because its release does has found a failure."""
        return route is not EXECUTOR or self.new.is_real or not self.new.meets_obstacle

    def _how_lost(self, before: Route, failure: SideError) -> str:
        if before is EXECUTOR:
            where = f"on the sample {self.sample}: " if len(self.samples) > 1 else ""
            raise nothing_to_compare(self.old, f"{where}{failure}")
        judge = self._judge()
        cure = self._cure(self.old, before, judge, [self._known(self.old, EXECUTOR, judge)])
        return f"the old side fails on {before.name} ({failure}){_because(cure)}"

    def _judge(self) -> Judge:
        inputs = self.samples[self.sample]()
        return Judge(self.old, self.new, inputs, self.override, self.by_chance)

    def _hold(self, route: Route, before: Route) -> tuple[list[Result], Latency | None]:
        old, new = self.old, self.new
        outputs = [Worst() for _ in old.outputs]
        self.sample, ours = next(iter(self.samples)), None
        kept: list[dict[tuple[bool, str, str], Answer]] = []
        with contextlib.ExitStack() as running:
            theirs = _on(old, running.enter_context, old.serving(before))
            for name in self.track(self.samples, f"serving on {route.name}"):
                self.sample = name
                judge = self._judge()
                expected = _on(old, theirs.answer, judge.inputs)
                if ours is None:
                    ours = _on(new, running.enter_context, new.serving(route, (), self._patience))
                actual = _on(new, ours.answer, judge.inputs)
                found = zip(outputs, judge.results(actual, expected), actual, expected, strict=True)
                for worst, result, *pair in found:
                    worst.add(name, result, pair)
                # Only those of the first sample and of the worst so far are kept.
                if not kept or _worst_failing(outputs) == name:
                    kept[1:] = [
                        {(False, before.name, name): expected, (True, route.name, name): actual}
                    ]
            took = None
            if ours is not None and ours.stopwatch is not None:
                took = latency.measure(
                    theirs.stopwatch and (lambda repeats: _on(old, theirs.stopwatch, repeats)),
                    lambda repeats: _on(new, ours.stopwatch, repeats),
                )
        for answers in kept:
            self._kept |= answers
        self.sample = _worst_failing(outputs) or self.sample
        results = list(map(self._summed_up, old.outputs, outputs))
        others = (variable for variable in old.program.outputs if variable.shape is None)
        results += [self._result(v.name, "skipped", "it is not a tensor") for v in others]
        return results, took

    @property
    def _patience(self) -> float | None:
        """A hang is told by the time that the old side took, where that is known."""
        return self.old.slowest * CALLS_IN_A_RUN if self.old.is_real else None

    def _summed_up(self, variable: Variable, worst: Worst) -> Result:
        result = worst.result
        assert result is not None
        if len(self.samples) > 1:
            result.samples = worst.tally
        is_doubtful = result.status == "pass" and not worst.moved
        first = worst.first if is_doubtful else None
        if first is not None and (reason := self.why_no_proof(variable, first)):
            result.status, result.reason = "skipped", reason
        return result

    def _once(
        self, side: Side, route: Route, judge: Judge, changes: Sequence[Setting] = ()
    ) -> Answer | None:
        """None if there is no answer. It asks twice, as a damaged heap may take that to show."""
        patience = self._patience if side is self.new else None
        with contextlib.suppress(SideError), contextlib.ExitStack() as running:
            server = _on(side, running.enter_context, side.serving(route, changes, patience))
            answer: Answer = _on(side, server.answer, judge.inputs)
            if route is not EXECUTOR:
                _on(side, server.answer, judge.inputs)
            return answer
        return None

    def _known(self, side: Side, route: Route, judge: Judge) -> Answer | None:
        key = side is self.new, route.name, self.sample
        if key not in self._kept:
            self._kept[key] = self._once(side, route, judge)
        return self._kept[key]

    def _cure(
        self, side: Side, route: Route, judge: Judge, goals: Sequence[Answer | None]
    ) -> Cure | None:
        """What makes a predictor give one of the `goals`."""
        if not route.is_predictor or not any(goals):
            return None
        steps = iter(self.track(iter(int, 1), f"looking for the pass to blame on {route.name}"))

        def is_right(changes: Sequence[Setting]) -> bool:
            next(steps)
            answer = self._once(side, route, judge, changes)
            return any(judge.agree(answer, goal) for goal in goals)

        return find_cure(route, is_right, side.logged_passes, configured=bool(side.configure))

    def _explain(self, route: Route, before: Route, failed: Sequence[Result]) -> None:
        """Says which side left its executor, and why."""
        old, new, judge = self.old, self.new, self._judge()
        ours, our_executor = (self._known(new, each, judge) for each in (route, EXECUTOR))
        theirs, their_executor = (self._known(old, each, judge) for each in (before, EXECUTOR))
        notes, cure, lines = [], None, []
        if their_executor and theirs and not judge.agree(theirs, their_executor):
            cure = self._cure(old, before, judge, [their_executor])
            notes.append(f"On the old side, {before.name} leaves its own executor{_because(cure)}.")
        if judge.agree(ours, our_executor):
            notes.append(f"On the new side, {route.name} gives what its executor gives.")
        elif our_executor is None and ours is None:
            notes.append("On the new side, the executor fails too.")
        else:
            cure = self._cure(new, route, judge, [theirs, our_executor])
            notes.append(f"On the new side, {route.name} leaves its own executor{_because(cure)}.")
            if cure and self._is_cured(route, before, cure):
                lines = list(map(str, cure.settings))
            elif cure:
                typed = "; ".join(map(str, cure.settings))
                notes.append(f"With {typed} it runs, but does not always give the old answer.")
            elif route.is_predictor:
                notes.append("No pass or setting that was tried cures it.")
            if new.configure and route.is_predictor:
                bare = replace(new, configure=None, folder=new.folder.with_name(route.name))
                if judge.agree(self._once(bare, route, judge), theirs):
                    notes.append(f"It is right without the calls of {new.configure}.")
        for result in failed:
            result.notes += notes
            result.blamed_pass = cure.passes[0] if cure and cure.passes else None
            result.cure = lines

    def _is_cured(self, route: Route, before: Route, cure: Cure) -> bool:
        """On every sample."""
        old, new = self.old, self.new
        with contextlib.suppress(SideError), contextlib.ExitStack() as running:
            theirs = _on(old, running.enter_context, old.serving(before))
            cured = new.serving(route, cure.settings, self._patience)
            ours = _on(new, running.enter_context, cured)
            for read in self.track(self.samples.values(), "trying the cure"):
                judge = Judge(old, new, read(), self.override, self.by_chance)
                actual = _on(new, ours.answer, judge.inputs)
                if not judge.agree(actual, _on(old, theirs.answer, judge.inputs)):
                    return False
            return True
        return False


def _worst_failing(outputs: Sequence[Worst]) -> str | None:
    return next((worst.tally.worst for worst in outputs if worst.tally.failing), None)


def _because(cure: Cure | None) -> str:
    if cure is None:
        return ""
    if cure.passes:
        return f", because of {' and '.join(cure.passes)}"
    return f", unless it has {'; '.join(map(str, cure.settings))}"
