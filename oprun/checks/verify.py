"""One case on one device: run it, compare, and give the verdict."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from oprun import catalog
from oprun.cases import Case
from oprun.checks.compare import Override, compare
from oprun.devices.base import Device
from oprun.devices.ref import Reference
from oprun.errors import InputError, KernelError, MisbehaviourError, UnsupportedError, unknown_name
from oprun.kernel import Call
from oprun.mapping import LegacyCall, Rule
from oprun.results import OutputDiff, Result
from oprun.tensors import FLOATS, Array
from oprun.tolerance import SELECTED, Tolerance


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


@dataclass
class Expectation:
    source: str
    """`expected` for the case's files, or a device's name."""
    outputs: dict[str, Array]
    notes: list[str] = field(default_factory=list)


def tolerances(rule: Rule, call: Call) -> dict[str, Tolerance]:
    """By legacy slot, for every output that the call produces."""
    declared: Mapping[str, Tolerance] = {}
    inexact = call.dtype in FLOATS or call.dtype.kind == "c"
    if inexact and any(meta.size for meta in call.outputs.values()):
        with np.errstate(all="ignore"):
            declared = call.invoke(call.kernel.tolerance)
    return rule.to_legacy({name: declared.get(name, SELECTED) for name in call.outputs})


def run_isolated(device: Device, legacy: LegacyCall, fill: int | None) -> dict[str, Array]:
    """Run on copies of the inputs, and insist that those are left as they were."""
    copies = {slot: array.copy() for slot, array in legacy.inputs.items()}
    try:
        outputs = device.run(legacy._replace(inputs=copies), fill)
    except (InputError, KernelError):
        raise
    except Exception as error:
        raise KernelError(f"{type(error).__name__}: {error}") from error
    for slot, copy in copies.items():
        if copy.tobytes() != legacy.inputs[slot].tobytes():
            raise MisbehaviourError(f"the kernel changed its input {slot}", "input-modified")
    return outputs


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
            self.rule, self.call = catalog.translate(case.call)
            for slot in case.expected:
                if slot not in (*self.rule.outputs, *self.rule.ignored_outputs):
                    raise unknown_name("expected output", slot, self.rule.outputs)
        else:
            catalog.rule(case.call.op)  # a mistyped op must not pass as refused

    def on(self, device: Device) -> Result:
        result = Result(self.case.call.op, self.case.name, device.name, "pass")
        self.actual = {}
        try:
            if self.case.error is None:
                self._check_outputs(device, result)
            else:
                self._check_refusal(device, result)
        except UnsupportedError as error:
            result.status, result.reason = "skipped", str(error)
        except InputError as error:
            result.status, result.reason = "error", f"refused a valid call: {error}"
        except KernelError as error:
            result.status, result.reason, result.cause = error.status, str(error), error.cause
            result.causes = [error.cause] if error.cause else []
        return result

    def _check_refusal(self, device: Device, result: Result) -> None:
        if not device.judges_bad_calls:
            raise UnsupportedError("an invalid call would test only oprun's own validation")
        try:
            run_isolated(device, self.case.call, None)
        except UnsupportedError:
            raise
        except InputError as error:
            result.notes.append(f"refused: {error}")
        else:
            raise MisbehaviourError(f"accepted a call that must be refused: {self.case.error}")

    def _check_outputs(self, device: Device, result: Result) -> None:
        result.attrs = self.rule.to_legacy(self.call.attrs)
        expectation = self._expectation_for(device)
        result.against, result.notes = expectation.source, list(expectation.notes)
        expected = dict(expectation.outputs)
        for slot in device.undefined_outputs(self.case.call):
            if expected.pop(slot, None) is not None:
                result.notes.append(f"{slot} was not compared: {device.name} does not define it")
        if not expected:
            raise UnsupportedError("there is no output to compare")
        for fill in device.fills:
            self.actual = run_isolated(device, self.case.call, fill)
            result.outputs = self.compare(self.actual, expected)
            if not all(diff.matches for diff in result.outputs):
                result.status = "mismatch"
                break

    def compare(
        self, actual: Mapping[str, Array], expected: Mapping[str, Array]
    ) -> list[OutputDiff]:
        return [
            compare(slot, actual.get(slot), wanted, self._tolerance(slot, wanted))
            for slot, wanted in expected.items()
        ]

    def _tolerance(self, slot: str, expected: Array) -> Tolerance | Override:
        if self.criteria.override is not None:
            return self.criteria.override
        inferred = self.call.outputs[self.rule.kernel_names[slot]]
        return self.tolerances[slot] if inferred.shape == expected.shape else SELECTED

    @functools.cached_property
    def tolerances(self) -> dict[str, Tolerance]:
        return tolerances(self.rule, self.call)

    def _expectation_for(self, device: Device) -> Expectation:
        if self.criteria.against is not None or not self.case.expected:
            if device.identity == self._against.identity:
                raise UnsupportedError(f"{device.name} would be compared with itself")
            return self._from_device
        produced = self.rule.to_legacy(self.call.outputs)
        expectation = Expectation("expected", {})
        for slot, array in self.case.expected.items():
            if slot in produced:
                expectation.outputs[slot] = array
            else:
                expectation.notes.append(f"{slot} was not compared: it has no defined content")
        for slot in (slot for slot in produced if slot not in self.case.expected):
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
        against = self._against
        try:
            outputs = run_isolated(against, self.case.call, against.fills[0])
        except UnsupportedError as error:
            raise UnsupportedError(f"nothing to compare with on {against.name}: {error}") from None
        except (InputError, KernelError) as error:
            raise KernelError(f"nothing to compare with: {against.name} failed: {error}") from None
        expectation = Expectation(against.name, {})
        for slot in self.rule.to_legacy(self.call.outputs):
            if slot in against.undefined_outputs(self.case.call):
                expectation.notes.append(
                    f"{slot} was not compared: {against.name} does not define it"
                )
            elif slot in outputs:
                expectation.outputs[slot] = outputs[slot]
            else:
                raise KernelError(f"nothing to compare with: {against.name} returned no {slot}")
        return expectation
