"""The Python interface."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from oprun import catalog
from oprun.devices import open_device
from oprun.devices.base import OwnDevice
from oprun.mapping import LegacyCall, checked_call
from oprun.tensors import Array


@functools.cache
def _runner(name: str) -> Callable[[LegacyCall], dict[str, Array]]:
    device = open_device(name)
    if isinstance(device, OwnDevice) and device.paddle_release is None:
        return device.run

    def validate_and_run(legacy: LegacyCall) -> dict[str, Array]:
        catalog.translate(legacy)  # Paddle would be handed an invalid call as it is.
        return device.run(legacy)

    return validate_and_run


def run(
    op: str,
    inputs: Mapping[str, Array],
    attrs: Mapping[str, Any] | None = None,
    device: str = "cpu",
) -> dict[str, Array]:
    """Run a legacy op, and return its outputs by legacy name.

    >>> run("transpose2", {"X": numpy.eye(2, 3)}, {"axis": [1, 0]})["Out"].shape
    (3, 2)

    The inputs are never changed, and a later call never changes an earlier result. Raises
    `InputError` for bad input and `DeviceError` for a device that is not available.
    """
    legacy = checked_call(op, inputs, attrs)
    return _runner(str(device))(legacy)


def assert_matches(
    op: str,
    inputs: Mapping[str, Array],
    attrs: Mapping[str, Any] | None,
    outputs: Mapping[str, Array],
    *,
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Assert that `outputs`, by legacy name, are what the op gives for this call.

    They are compared with `ref` as the commands would compare them: within the op's own bound,
    unless `rtol` or `atol` replaces it. Raises `AssertionError`, or `InputError` for a bad call.
    """
    __tracebackhide__ = True
    from oprun.checks.given import check_given
    from oprun.reports.wording import failure_text
    from oprun.tolerance import Override

    result = check_given(checked_call(op, inputs, attrs), outputs, Override.of(rtol, atol))
    if result.status != "pass":
        raise AssertionError(failure_text(result))
