"""The check of a case whose op goes to Paddle as it is recorded, with no mapping."""

import functools
from collections.abc import Mapping

import numpy as np

from oprun.cases import Case
from oprun.checks import backward_pass
from oprun.checks.verify import Criteria
from oprun.compare import local_bounds
from oprun.compare.local_bounds import Nudge, Rerun
from oprun.compare.outputs import compare
from oprun.core.call import Call
from oprun.core.errors import InputError, KernelError, UnsupportedError
from oprun.core.tensors import Array, widen
from oprun.core.tolerance import Override, Tolerance
from oprun.devices.base import Device
from oprun.programs import jobs
from oprun.programs.on_paddle import run_alone
from oprun.results import OutputDiff, Result


def judge_outputs(
    result: Result,
    actual: Mapping[str, Array],
    expected: Mapping[str, Array],
    override: Override | None,
    rerun: Rerun,
    leniency: float = 1.0,
) -> None:
    """Sets the result's outputs and status."""

    def within(bounds: Mapping[str, Tolerance | Override]) -> list[OutputDiff]:
        return [compare(slot, actual.get(slot), x, bounds[slot]) for slot, x in expected.items()]

    if override is not None:
        result.outputs = within(dict.fromkeys(expected, override))
    else:
        result.outputs = within(local_bounds.widest(expected, leniency))
        if all(d.matches for d in result.outputs) and any(d.worst_absolute for d in result.outputs):
            for bounds in local_bounds.widening(expected, rerun, leniency):
                result.outputs = within(bounds)
                if all(diff.matches for diff in result.outputs):
                    break
    all_nan = [slot for slot, wanted in expected.items() if wanted.size and _is_all_nan(wanted)]
    if not all(diff.matches for diff in result.outputs):
        result.status = "mismatch"
    elif all_nan:
        result.status = "error"
        result.reason = f"{all_nan[0]} is all NaN on both sides, so their agreeing proves nothing"
    elif not any(diff.compared for diff in result.outputs):
        result.status, result.reason = "skipped", "its outputs are empty"
    else:
        result.status = "pass"


def _is_all_nan(array: Array) -> bool:
    return array.dtype.name in local_bounds.SHARE and bool(np.isnan(array).all())


class UnmappedCheck:
    """As `CaseCheck`. Raises `InputError` if the case cannot be made into a program.

    The bounds are measured on `trusted`, or else on `against`, or else on the device itself.
    """

    def __init__(self, case: Case, criteria: Criteria, trusted: Device | None = None) -> None:
        if case.error is not None:
            raise InputError("error is only for an op that oprun has a mapping for")
        self.case, self.criteria = case, criteria
        self.actual: dict[str, Array] = {}
        self._trusted = trusted or criteria.against
        self._wanted = list(case.expected or case.call.writes or ())
        if case.backward_of is None:
            jobs.alone(case.call, self._wanted)

    def on(self, device: Device) -> Result:
        call, against = self.case.call, self.criteria.against
        result = Result(call.op, self.case.name, device.name, "error", attrs=dict(call.attrs))
        result.against = against.name if against else "expected"
        self.actual = {}
        try:
            self.actual = self.run(device)
            expected = self._expected(device)
        except UnsupportedError as error:
            result.status, result.reason = "skipped", str(error)
        except InputError as error:
            result.reason = f"refused the call: {error}"
        except KernelError as error:
            result.status, result.reason = error.status, str(error)
        else:
            shaped = {slot: _shaped(slot, expected, x, result) for slot, x in self.actual.items()}
            rerun = functools.partial(self._run_nudged, self._trusted or device)
            override = self.criteria.override or self.case.tolerance
            if self.case.any_dtype and against is None:
                shaped, expected = _in_common_dtypes(shaped, expected)
            judge_outputs(result, shaped, expected, override, rerun)
        return result

    def run(self, device: Device) -> dict[str, Array]:
        return self._run(device, self.case.call)

    def _run(self, device: Device, call: Call) -> dict[str, Array]:
        if self.case.backward_of is None:
            return run_alone(device, call, self._wanted)
        upstream = {n.replace("@GRAD", ""): x for n, x in call.inputs.items() if "@GRAD" in n}
        inputs = {name: x for name, x in call.inputs.items() if "@GRAD" not in name}
        forward = call.replace(op=self.case.backward_of, inputs=inputs, writes=list(upstream))
        varied = [name.replace("@GRAD", "") for name in self._wanted]
        return backward_pass.gradients(device, forward, upstream, varied)

    def _run_nudged(self, device: Device, nudge: Nudge) -> dict[str, Array]:
        inputs = {name: nudge(array) for name, array in self.case.call.inputs.items()}
        return self._run(device, self.case.call.replace(inputs=inputs))

    def _expected(self, device: Device) -> Mapping[str, Array]:
        against = self.criteria.against
        if against is None:
            if not self.case.expected:
                raise UnsupportedError("the case has no expected files; give --against")
            return self.case.expected
        if against.identity == device.identity:
            raise UnsupportedError(f"{device.name} would be compared with itself")
        try:
            return self.run(against)
        except UnsupportedError as error:
            raise UnsupportedError(f"nothing to compare with on {against.name}: {error}") from None
        except (InputError, KernelError) as error:
            raise KernelError(f"nothing to compare with: {against.name} failed: {error}") from None


def _in_common_dtypes(
    actual: Mapping[str, Array], expected: Mapping[str, Array]
) -> tuple[dict[str, Array], dict[str, Array]]:
    ours, theirs = dict(actual), dict(expected)
    for slot in ours.keys() & theirs.keys():
        if ours[slot].dtype != theirs[slot].dtype:
            common = np.result_type(widen(ours[slot]), widen(theirs[slot]))
            ours[slot], theirs[slot] = ours[slot].astype(common), theirs[slot].astype(common)
    return ours, theirs


def _shaped(slot: str, expected: Mapping[str, Array], actual: Array, result: Result) -> Array:
    """Paddle 2.5 made scalars of what had the shape [1]. Later ops take either."""
    if slot not in expected or {actual.shape, expected[slot].shape} != {(), (1,)}:
        return actual
    result.warnings.append(f"{slot} is a scalar on one side, and has the shape [1] on the other")
    return actual.reshape(expected[slot].shape)
