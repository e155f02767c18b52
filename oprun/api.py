"""The Python interface."""

import functools
from collections.abc import Mapping
from typing import Any

from oprun.devices import open_device
from oprun.errors import InputError
from oprun.mapping import LegacyCall
from oprun.tensors import Array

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
    return _shared_device(device).run(_legacy_call(op, inputs, attrs))


def _legacy_call(op: str, inputs: object, attrs: object) -> LegacyCall:
    if attrs is None:
        attrs = {}
    if not isinstance(inputs, dict | Mapping):
        raise InputError(f"inputs must be a dict of arrays by slot, not {type(inputs).__name__}")
    if not isinstance(attrs, dict | Mapping):
        raise InputError(f"attrs must be a dict of values by name, not {type(attrs).__name__}")
    return LegacyCall(op, inputs, attrs)
