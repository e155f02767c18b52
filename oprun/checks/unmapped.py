"""The check of a case whose op goes to Paddle as it is recorded, with no mapping."""

from collections.abc import Mapping

import numpy as np

from oprun.cases import Case
from oprun.checks.compare import compare
from oprun.checks.verify import Criteria
from oprun.devices.base import Device
from oprun.devices.outside.paddle_programs import run_alone
from oprun.errors import InputError, KernelError, UnsupportedError
from oprun.op_layout import OpLayout
from oprun.programs import jobs
from oprun.results import Result
from oprun.tensors import Array
from oprun.tolerance import Override, Tolerance

# Nothing is known of the arithmetic, so an error is measured against the tensor's largest value.
# oneDNN moves float32 results by up to 2e-6 of it, and single elements by far more of their own.
SHARE_OF_LARGEST = {
    "float16": 2e-3,
    "bfloat16": 1.6e-2,
    "float32": 5e-5,
    "complex64": 5e-5,
    "float64": 1e-10,
    "complex128": 1e-10,
}


def judge_outputs(
    result: Result,
    actual: Mapping[str, Array],
    expected: Mapping[str, Array],
    override: Override | None,
    leniency: float = 1.0,
) -> None:
    """Sets the result's outputs and status."""
    for slot, wanted in expected.items():
        tolerance = override or Tolerance(leniency * _allowed_error(wanted))
        result.outputs.append(compare(slot, actual.get(slot), wanted, tolerance))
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


def _allowed_error(wanted: Array) -> float:
    share = SHARE_OF_LARGEST.get(wanted.dtype.name)
    return share * float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0)) if share else 0.0


def _is_all_nan(array: Array) -> bool:
    return array.dtype.name in SHARE_OF_LARGEST and bool(np.isnan(array).all())


class UnmappedCheck:
    """As `CaseCheck`. Raises `InputError` if the case cannot be made into a program."""

    def __init__(self, case: Case, layout: OpLayout, criteria: Criteria) -> None:
        if case.error is not None:
            raise InputError("error is only for an op that oprun has a mapping for")
        self.case, self.layout, self.criteria = case, layout, criteria
        self.actual: dict[str, Array] = {}
        self._wanted = list(case.expected or layout.outputs)
        jobs.alone(case.call, layout, self._wanted)

    def on(self, device: Device) -> Result:
        call, against = self.case.call, self.criteria.against
        result = Result(call.op, self.case.name, device.name, "error", attrs=dict(call.attrs))
        result.against = against.name if against else "expected"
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
            judge_outputs(result, shaped, expected, self.criteria.override)
        return result

    def run(self, device: Device) -> dict[str, Array]:
        return run_alone(device, self.case.call, self.layout, self._wanted)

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


def _shaped(slot: str, expected: Mapping[str, Array], actual: Array, result: Result) -> Array:
    """Paddle 2.5 made scalars of what had the shape [1]. Later ops take either."""
    if slot not in expected or {actual.shape, expected[slot].shape} != {(), (1,)}:
        return actual
    result.warnings.append(f"{slot} is a scalar on one side, and has the shape [1] on the other")
    return actual.reshape(expected[slot].shape)
