"""One case on one device: run it, compare, and give the verdict."""

import contextlib
import functools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from oprun.cases import Case
from oprun.checks.judgement import Judgement, note_printed
from oprun.checks.refusals import require_well_formed
from oprun.compare.causes import Side, explain_mismatch, likeness, rows
from oprun.compare.elements import is_inexact
from oprun.compare.outputs import compare
from oprun.compare.trial import Trial, run_isolated, tolerances_under
from oprun.core import limits
from oprun.core.declaration import RELEASES
from oprun.core.errors import InputError, KernelError, MisbehaviourError, UnsupportedError
from oprun.core.slots import by_slot, slot_of
from oprun.core.tensors import Array
from oprun.core.tolerance import Override, Tolerance
from oprun.devices import open_device
from oprun.devices.base import Device
from oprun.devices.ref import Reference
from oprun.releases import table
from oprun.releases.imitation import Faults
from oprun.results import OutputDiff, Result

_CHANNELS_LAST = ("NHWC", "NDHWC")


@dataclass(frozen=True)
class Criteria:
    """What a result is held against, and how closely."""

    against: Device | None = None
    """Replaces the case's expected files. With neither, `ref` is used."""
    override: Override | None = None
    accept: frozenset[str] = frozenset()
    """A failure passes if it is explained in full, and all its causes are among these."""
    explain: bool = True
    """Whether to look for causes. A caller that needs only the status saves the time."""
    fill_turn: int | None = None
    """Run once, with this one of the device's fills, for a series of calls that takes turns."""


@dataclass
class Expectation:
    source: str
    """`expected` for the case's files, or a device's name."""
    outputs: dict[str, Array]
    notes: list[str] = field(default_factory=list)
    device: Device | None = None


class _NothingToCompareError(KernelError):
    """The device that should give the expected outputs failed."""

    def __init__(self, reason: str, causes: list[str]) -> None:
        super().__init__(f"nothing to compare with: {reason}")
        self.causes = causes


def _require_expected_files(case: Case, produced: Iterable[str]) -> None:
    lost = [slot for slot in produced if slot not in (*case.expected, *case.ignored)]
    # What Paddle leaves without content cannot have come from it.
    if lost and (
        lost := sorted({*lost} - {*open_device(f"ref@{RELEASES[-1]}").undefined_outputs(case.call)})
    ):
        raise InputError(
            f"expected/{lost[0]}.npy is missing, and the case names a source for it; put it back, "
            f"or write expected = {list(case.expected)} in case.toml to compare it with ref"
        )


class CaseCheck:
    """Checks one case on any number of devices, working out only once what they share.

    Raises `InputError` if the case is not a valid call and does not say so.
    """

    def __init__(self, case: Case, criteria: Criteria | None = None) -> None:
        self.case = case
        self.criteria = criteria or Criteria()
        self.actual: dict[str, Array] = {}
        """What the last device returned."""
        if case.error is None:
            self._trial = Trial(case.call)
            limits.require_room_to_check(self._trial.produced)
            self.require_outputs(case.expected)
            if case.expects_all:
                _require_expected_files(case, self._trial.produced)
        else:
            require_well_formed(case)

    def require_outputs(self, names: Collection[str]) -> None:
        """Refuses outputs that the op lacks, and tensors past the end of a list."""
        self.case.call.signature.require_known_outputs(names)
        lists = by_slot(self._trial.produced)
        for name in names:
            if name not in self._trial.produced and (listed := lists.get(slot_of(name))):
                raise InputError(f"there is no {name}: this call's list ends at {listed[-1]}")

    def on(self, device: Device) -> Result:
        result = Result(self.case.call.op, self.case.name, device.name, "pass")
        self.actual = {}
        judgement = Judgement(result, self.criteria.accept, explain=self.criteria.explain)
        try:
            if self.case.error is None:
                self._check_outputs(device, judgement)
            else:
                self._check_refusal(device, judgement)
        except MemoryError:
            raise InputError("there is not enough memory to check this call") from None
        except UnsupportedError as error:
            if not judgement.is_final:
                result.status, result.reason = "skipped", str(error)
        except _NothingToCompareError as error:
            self._judge_without_expectation(device, judgement, error)
        except (InputError, KernelError) as error:
            self._judge_failure(device, judgement, error)
        return judgement.close()

    def _judge_failure(
        self, device: Device, judgement: Judgement, error: InputError | KernelError
    ) -> None:
        if isinstance(error, InputError):
            if missing := rows.lacking(self.case.call, device.paddle_release):
                judgement.result.status, judgement.result.reason = "skipped", missing
                return
            status, reason = "error", f"refused a valid call: {error}"
        elif error.cause is not None:
            # With no outputs to look at, this may not be all that is wrong.
            judgement.fail(error.status, str(error), lambda: [error.cause or ""], complete=False)
            return
        else:
            status, reason = error.status, str(error)
            note_printed(judgement.result, error)
        release = device.paddle_release
        judgement.fail(
            status,
            reason,
            lambda: rows.explain_failure(self.case.call, release, error),
            shared=functools.partial(self._rows_shared, device),
        )

    def _rows_shared(self, device: Device, causes: list[str], release: str) -> set[str]:
        return likeness.rows_shared(self.case.call, causes, device.paddle_release, release)

    def _judge_without_expectation(
        self, device: Device, judgement: Judgement, error: _NothingToCompareError
    ) -> None:
        """Where a known fault leaves no expected result, the device can at most fail alike."""
        own: list[str] = []
        if error.causes:
            try:
                if not run_isolated(device, self.case.call, device.fills[0]):
                    own = rows.explain_no_output(self.case.call, device.paddle_release)
            except UnsupportedError:
                own = error.causes
            except (InputError, KernelError) as failure:
                own = rows.explain_failure(self.case.call, device.paddle_release, failure)
        shared = functools.partial(self._rows_shared, self._against)
        judgement.fail("error", str(error), lambda: error.causes, shared=shared)
        if error.causes and (own == error.causes or not judgement.is_final):
            judgement.result.status, judgement.is_final = "skipped", True

    def _check_refusal(self, device: Device, judgement: Judgement) -> None:
        judgement.result.must_refuse, against = True, self.criteria.against
        if against is not None and against.identity == device.identity:
            raise UnsupportedError(f"{device.name} would be compared with itself")
        if not device.judges_bad_calls:
            raise UnsupportedError("an invalid call would test only oprun's own validation")
        try:
            outputs = run_isolated(device, self.case.call, None)
        except UnsupportedError:
            raise
        except InputError as error:
            judgement.result.notes.append(f"refused: {error}")
        else:
            judgement.fail(
                "mismatch",
                f"accepted a call that must be refused: {self.case.error}",
                lambda: rows.explain_acceptance(self.case.call, device.paddle_release, outputs),
                shared=functools.partial(self._rows_shared, device),
            )

    def _check_outputs(self, device: Device, judgement: Judgement) -> None:
        result = judgement.result
        result.attrs = self.case.call.shown_attrs
        expectation = self._expectation_for(device)
        result.against, result.notes = expectation.source, list(expectation.notes)
        expected = dict(expectation.outputs)
        for slot in device.undefined_outputs(self.case.call):
            if expected.pop(slot, None) is not None:
                result.notes.append(f"{slot} was not compared: {device.name} does not define it")
        for slot in self.case.ignored:
            if expected.pop(slot, None) is not None:
                result.notes.append(f"{slot} was not compared: the case ignores it")
        if not expected:
            raise UnsupportedError("there is no output to compare")
        self._run_with_each_fill(device, judgement, Side(expected, expectation.device))

    def _run_with_each_fill(self, device: Device, judgement: Judgement, expected: Side) -> None:
        result, turn = judgement.result, self.criteria.fill_turn
        matched: Mapping[str, Array] = {}
        for fill in device.fills if turn is None else [device.fills[turn % len(device.fills)]]:
            self._make_earlier_calls(device, fill)
            try:
                self.actual = run_isolated(device, self.case.call, fill)
            except MisbehaviourError as error:
                if error.outputs is None or error.cause is None:
                    raise
                self.actual = error.outputs
                judgement.fail("mismatch", str(error), functools.partial(list, error.causes))
            result.outputs = self.compare(self.actual, expected.outputs, expected.device)
            if all(diff.matches for diff in result.outputs):
                if any(x.tobytes() != self.actual[slot].tobytes() for slot, x in matched.items()):
                    result.notes.append("varies between runs, within the tolerance")
                matched = {slot: self.actual[slot] for slot in expected.outputs}
            else:
                varies = "varies between runs: the first matched, and the second did not"
                result.notes += device.remarks
                is_only_fault = not judgement.is_final
                judgement.fail(
                    "mismatch",
                    varies if matched else result.reason,
                    lambda: self._explain(device, expected),
                    shared=functools.partial(self._causes_shared, device, expected),
                )
                own = self._side(device, expected)
                if own and is_only_fault and judgement.is_final and result.causes:
                    result.notes += filter(None, [likeness.remark(self._trial, own)])
            if judgement.is_final:
                break

    def _make_earlier_calls(self, device: Device, fill: int | None) -> None:
        """They only leave behind what the case's own call is to meet, and are not judged."""
        if self.case.earlier:
            device.forget()
        for call in self.case.earlier:
            with contextlib.suppress(InputError, KernelError):
                run_isolated(device, call, fill)

    def _side(self, device: Device, expected: Side) -> Side | None:
        """None if the device left an output out."""
        if not self.actual.keys() >= expected.outputs.keys():
            return None
        return Side({slot: self.actual[slot] for slot in expected.outputs}, device)

    def _causes_shared(
        self, device: Device, expected: Side, causes: list[str], release: str
    ) -> set[str]:
        if (own := self._side(device, expected)) is None:
            return self._rows_shared(device, causes, release)
        return likeness.causes_shared(self._trial, (own, expected), causes, release)

    def _explain(self, device: Device, expected: Side) -> list[str]:
        if (own := self._side(device, expected)) is None:
            return rows.explain_no_output(self.case.call, device.paddle_release)
        return explain_mismatch(self._trial, own, expected)

    def compare(
        self,
        actual: Mapping[str, Array],
        expected: Mapping[str, Array],
        source: Device | None = None,
    ) -> list[OutputDiff]:
        """`source` gave `expected`. A release has the bound of what it really computes."""
        override, call = self.criteria.override or self.case.tolerance, self.case.call
        bounds: Mapping[str, Tolerance | Override]
        bounds = {slot: self._trial.tolerance(slot, wanted) for slot, wanted in expected.items()}
        if source is not None and (release := source.paddle_release) in RELEASES:
            faults = Faults(release, table.departures(call, release))
            if faults.rows and not any(each.needs_model for each in faults.rows.values()):
                bounds = tolerances_under(call, faults, expected)
        if override is not None:
            # A test's tolerance holds for integers too, as where an image is rounded to uint8.
            whole = Tolerance(override.atol // 1) if override is self.case.tolerance else override
            bounds = {s: override if is_inexact(x.dtype) else whole for s, x in expected.items()}
        last = any(
            value in _CHANNELS_LAST for value in call.attrs.values() if isinstance(value, str)
        )
        return [
            compare(slot, actual.get(slot), x, bounds[slot], channels_last=last)
            for slot, x in expected.items()
        ]

    def _expectation_for(self, device: Device) -> Expectation:
        if self.criteria.against is not None or not self.case.expected:
            if device.identity == self._against.identity:
                raise UnsupportedError(f"{device.name} would be compared with itself")
            return self._from_device
        produced = self._trial.produced
        expectation = Expectation("expected", {})
        for slot, array in self.case.expected.items():
            if slot in produced:
                expectation.outputs[slot] = array
            else:
                expectation.notes.append(f"{slot} was not compared: it has no defined content")
        for slot in (s for s in produced if s not in (*self.case.expected, *self.case.ignored)):
            if device.identity == self._against.identity:
                expectation.notes.append(f"{slot} was not compared: it has no expected file")
            else:
                expectation.outputs[slot] = self._from_device.outputs[slot]
                expectation.notes.append(f"{slot} has no expected file, and was compared with ref")
        return expectation

    @property
    def _against(self) -> Device:
        return self.criteria.against or Reference()

    @functools.cached_property
    def _from_device(self) -> Expectation:
        against, call = self._against, self.case.call
        try:
            if self.criteria.against is None:
                outputs = self._trial.reference
            else:
                outputs = run_isolated(against, call, against.fills[0])
        except UnsupportedError as error:
            raise UnsupportedError(f"nothing to compare with on {against.name}: {error}") from None
        except (InputError, KernelError) as error:
            if isinstance(error.__cause__, MemoryError):
                raise error.__cause__ from None
            causes = rows.explain_failure(call, against.paddle_release, error)
            raise _NothingToCompareError(f"{against.name} failed: {error}", causes) from None
        expectation = Expectation(against.name, {}, device=against)
        for slot in self._trial.produced:
            if slot in against.undefined_outputs(call):
                expectation.notes.append(
                    f"{slot} was not compared: {against.name} does not define it"
                )
            elif slot in outputs:
                expectation.outputs[slot] = outputs[slot]
            else:
                causes = rows.explain_no_output(call, against.paddle_release)
                raise _NothingToCompareError(f"{against.name} returned no {slot}", causes)
        return expectation
