"""One op's generated calls on one device: check them, group the failures, and shrink each kind."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from oprun.cases import Case
from oprun.checks.fuzz import history
from oprun.checks.fuzz.plan import SMALL_BUDGETS, Generated, Plan
from oprun.checks.fuzz.shrink import Failure, Shrinker
from oprun.checks.fuzz.symptoms import Symptom, Traits, elements, symptoms, traits
from oprun.checks.gaps import OneSidedKernels
from oprun.checks.verify import CaseCheck, Criteria
from oprun.compare.trial import run_isolated
from oprun.core.call import Call
from oprun.core.errors import InputError, KernelError
from oprun.core.tensors import shape_text, widen
from oprun.devices.base import Device
from oprun.devices.ref import Reference
from oprun.releases import table
from oprun.results import Result

GIVE_UP_AFTER = 200
"""Forward calls. A device that has skipped them all, gradients too, lacks the op."""
PATIENCE = {"timeout": 2, "crash": 25}
"""After so many, calls with all the traits that those shared are skipped: each costs a restart."""
SHRINK_SECONDS = (8.0, 60.0)
"""For one symptom. In between, it is the time of 20 failing calls."""
EXAMPLES_TRIED = 4
"""For an unexplained symptom, since several faults may spoil one output."""
MOST_EXPLAINED = 2**28
"""Input elements. The search for a larger failure's cause would take many minutes."""
VALUES_SHOWN = 24
EARLIER_SHOWN = 4


class Finding(NamedTuple):
    case: Case
    result: Result


@dataclass
class _Group:
    """The failures with one symptom."""

    smallest: dict[Traits, Failure] = field(default_factory=dict)
    seconds: float = 0.0
    """That the slowest took."""


class Campaign:
    def __init__(self, plan: Plan, device: Device, criteria: Criteria) -> None:
        self.plan, self.device, self.criteria = plan, device, criteria
        self.results: list[tuple[int, Result]] = []
        """One for each call, with the call's number. A shrunk call's takes its original's place."""
        self.notes: list[str] = []
        self.menu = plan.menu()
        self._history = history.History()
        self.one_sided = OneSidedKernels(criteria.against)
        self.counts: Counter[Symptom] = Counter()
        self._groups: defaultdict[Symptom, _Group] = defaultdict(_Group)
        self._costly: defaultdict[tuple[str, str], list[Traits]] = defaultdict(list)

    def explore(self, rounds: Iterable[Iterable[Generated]]) -> None:
        """Check the plan's rounds for `menu`, which the caller may wrap to show progress."""
        for calls in rounds:
            done = max((number for number, _ in self.results[-2:]), default=0)
            if done >= GIVE_UP_AFTER and not self.menu.proven:
                self.notes.append(
                    f"{self.plan.op}: stopped after {done} cases, as {self.device.name} skipped all"
                )
                return
            tried = [(made, self._try(made)) for made in calls]
            self.results += [(made.number, result) for made, result in tried]
            if tried:
                ran = any(result.status != "skipped" for _, result in tried)
                self.menu.see(tried[0][0].dtype, ran=ran)
        if self.plan.large and (why := self.plan.why_not_beyond_int32):
            self.notes.append(f"{self.plan.op}: no call had over 2**31 elements, as {why}")

    def findings(self, symptom: Symptom) -> Iterator[Finding]:
        """Shrunk calls with a symptom from `counts`, each of which fails for its own reason."""
        group = self._groups[symptom]
        seconds = float(np.clip(20 * group.seconds, *SHRINK_SECONDS))
        shrinker = Shrinker(
            self._check, symptom, seconds, lambda call: self.plan.allows(call.dtype)
        )
        found: dict[Traits, Failure] = {}
        tries = 1 if symptom.cause else EXAMPLES_TRIED
        for kind, failure in sorted(group.smallest.items(), key=lambda item: _rank(item[1])):
            if found and (not tries or shrinker.exhausted):
                return
            if any(shrinker.exhausted or shrinker.fails_with(f, kind) for f in found.values()):
                continue
            tries -= 1
            shrunk = self._reproducible(failure, symptom, shrinker)
            if found.setdefault(traits(shrunk.call), shrunk) is shrunk:
                yield self._finding(symptom, failure, shrunk)
            if shrunk.earlier:
                return  # whether another failure is like it cannot be told from a single call

    def _reproducible(self, failure: Failure, symptom: Symptom, shrinker: Shrinker) -> Failure:
        """The failure as it comes again in a new process, with only the earlier calls it needs."""
        alone = failure._replace(earlier=())
        if symptom.cause in table.rows():
            return shrinker.shrink(alone)  # a model with no memory gives these very outputs
        deadline = time.monotonic() + SHRINK_SECONDS[1]

        def fails_after(earlier: tuple[Call, ...], call: Call = failure.call) -> bool:
            if earlier and time.monotonic() > deadline:
                return False
            self.device.forget()
            return symptom in symptoms(self._check(call, earlier=earlier))

        if symptom.status == "timeout" or fails_after(()):
            shrunk = shrinker.shrink(alone)
            # One attempt may have failed only for what the one before it left behind.
            is_sure = symptom.status in ("timeout", "crash") or shrunk is alone
            return shrunk if is_sure or fails_after((), shrunk.call) else alone
        needed = history.needed(failure.earlier, failure.call, fails_after)
        if needed is None:
            failure.result.notes.append("It did not fail in this way when it was run again.")
        return failure._replace(earlier=needed or ())

    def _try(self, made: Generated) -> Result:
        name = self._name(made.number) + (f".{made.attempt}" if made.attempt else "")
        if self._costly and (reason := self._why_avoided(made)):
            return Result(made.call.op, name, self.device.name, "skipped", reason=reason)
        start = time.monotonic()
        # Calls of each size take turns with the fills, in place of running once with each.
        result = self._check(made.call, name, made.number // len(SMALL_BUDGETS))
        seconds = time.monotonic() - start
        self.one_sided.see(Case(name, made.call), self.device, result)
        for symptom in symptoms(result):
            failure = Failure(made.number, made.recipe, made.call, result, self._history.so_far())
            self.counts[symptom] += 1
            group, kind = self._groups[symptom], traits(made.call)
            group.smallest[kind] = min(group.smallest.get(kind, failure), failure, key=_rank)
            group.seconds = max(group.seconds, seconds)
        if result.status != "skipped":
            self._history.add(made.call)
        if result.status == "timeout" or (result.status == "crash" and not result.causes):
            self._costly[result.op, result.status].append(_traits_and_size(made))
        return result

    def _why_avoided(self, made: Generated) -> str | None:
        for (op, status), met in self._costly.items():
            worn_out = op == made.call.op and len(met) >= PATIENCE[status]
            if worn_out and frozenset.intersection(*met) <= _traits_and_size(made):
                return f"{op} calls like this one kept ending in a {status}"
        return None

    def _check(
        self,
        call: Call,
        name: str = "shrunk",
        turn: int | None = None,
        earlier: tuple[Call, ...] = (),
    ) -> Result:
        explain = self.criteria.explain and elements(call) <= MOST_EXPLAINED
        criteria = replace(self.criteria, explain=explain, fill_turn=turn)
        return CaseCheck(Case(name, call, earlier=earlier), criteria).on(self.device)

    def _name(self, number: int) -> str:
        return f"seed{self.plan.seed}-{number}"

    def _finding(self, symptom: Symptom, original: Failure, shrunk: Failure) -> Finding:
        call, name = shrunk.call, f"{symptom.cause or symptom.status}-{self._name(shrunk.number)}"
        notes = [*shrunk.result.notes, *(_input_text(slot, call) for slot in call.inputs)]
        result = replace(shrunk.result, case=name, notes=notes)
        if shrunk.earlier:
            result.notes.append("It passes alone, and fails after:")
            result.notes += [f"  {_call_text(each)}" for each in shrunk.earlier[:EARLIER_SHOWN]]
            if more := shrunk.earlier[EARLIER_SHOWN:]:
                result.notes.append(f"  and {len(more):,} more")
        if call is not original.call:
            result.notes.append(f"Shrunk from {elements(original.call):,} input elements.")
        self.results = [entry for entry in self.results if entry[1] is not original.result]
        self.results.insert(0, (shrunk.number, result))

        against = self.criteria.against or Reference()
        try:
            outputs = run_isolated(against, call, None)
        except (InputError, KernelError):
            outputs = {}  # that is the failure, and the case is then diffed against `ref`
        undefined = against.undefined_outputs(call)
        expected = {slot: array for slot, array in outputs.items() if slot not in undefined}
        source = f"{against.describe()}; found by oprun fuzz {self.plan.op} --seed {self.plan.seed}"
        return Finding(Case(result.case, call, expected, source, earlier=shrunk.earlier), result)


def _traits_and_size(made: Generated) -> Traits:
    return traits(made.call) | {("is large", made.budget > 10_000)}


def _rank(failure: Failure) -> tuple[int, bool, bool, int]:
    """The best start for shrinking has one cause, is small and not empty, and is in float32."""
    size = elements(failure.call)
    dtype = failure.call.dtype
    return len(failure.result.causes), not 0 < size < 1000, dtype != np.float32, size


def _call_text(call: Call) -> str:
    shapes = [f"{slot}: {shape_text(x.shape)} {x.dtype}" for slot, x in call.inputs.items()]
    return ", ".join([call.op, *shapes, *(f"{name}={x}" for name, x in call.attrs.items())])


def _input_text(slot: str, call: Call) -> str:
    array = call.inputs[slot]
    text = f"{slot}: {shape_text(array.shape)} {array.dtype}"
    if not 0 < array.size <= VALUES_SHOWN:
        return text
    values = widen(array).ravel().tolist()
    return f"{text} [{', '.join(f'{v:g}' if isinstance(v, float) else str(v) for v in values)}]"
