"""The Python interface."""

import functools
from collections.abc import Mapping
from typing import Any

from oprun import catalog
from oprun.devices import open_device
from oprun.devices.base import OwnDevice
from oprun.errors import InputError
from oprun.mapping import LegacyCall
from oprun.tensors import Array

_MAPPINGS = (dict, Mapping)  # the first is far quicker to test for
_shared_device = functools.cache(open_device)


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
    legacy, opened = _legacy_call(op, inputs, attrs), _shared_device(str(device))
    if opened.paddle_release is not None or not isinstance(opened, OwnDevice):
        catalog.translate(legacy)  # Paddle would be handed an invalid call as it is
    return opened.run(legacy)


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

    result = check_given(_legacy_call(op, inputs, attrs), outputs, Override.of(rtol, atol))
    if result.status != "pass":
        raise AssertionError(failure_text(result))


def _legacy_call(op: str, inputs: object, attrs: object) -> LegacyCall:
    if attrs is None:
        attrs = {}
    if not isinstance(inputs, _MAPPINGS):
        raise InputError(f"inputs must be a dict of arrays by slot, not {type(inputs).__name__}")
    if not isinstance(attrs, _MAPPINGS):
        raise InputError(f"attrs must be a dict of values by name, not {type(attrs).__name__}")
    return LegacyCall(op, inputs, attrs)
