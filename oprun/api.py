"""The Python interface."""

import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

from oprun import catalog
from oprun.core.call import Call
from oprun.core.rule import Signature
from oprun.core.slots import Lod, gather
from oprun.core.tensors import Array
from oprun.devices import default_device, open_device


@functools.cache
def _runner(name: str) -> Callable[[Call], dict[str, Array]]:
    device = open_device(name)
    if device.validates:
        return device.run
    return lambda call: device.run(call.validated())  # Paddle would take an invalid call as it is


_PLAIN_CALLS: dict[
    tuple[str | None, ...], tuple[Signature, Callable[[Call], dict[str, Array]]]
] = {}
"""Those without lists, by op, device and slots. Binding takes as long as a small kernel does."""


def run(
    op: str,
    inputs: Mapping[str, Array | list[Array]],
    attrs: Mapping[str, Any] | None = None,
    device: str | None = None,
    *,
    lod: Mapping[str, Lod] | None = None,
) -> dict[str, Any]:
    """Run a legacy op, and return its outputs by legacy name.

    >>> run("transpose2", {"X": numpy.eye(2, 3)}, {"axis": [1, 0]})["Out"].shape
    (3, 2)

    A slot that holds several tensors is a list. `lod` has the sequence offsets of inputs. With no
    device named, the call runs on `cpu` if the op has a tuned kernel, and else on `ref`.

    The inputs are never changed, and a later call never changes an earlier result. Raises
    `InputError` for bad input and `DeviceError` for a device that is not available.
    """
    device = device if device is None else str(device)
    is_plain = lod is None and type(inputs) is dict and type(attrs) is dict and type(op) is str
    if is_plain and (found := _PLAIN_CALLS.get((op, device, *inputs))):
        return found[1](Call(op, inputs, attrs or {}, found[0]))
    call = catalog.bind_given(op, inputs, attrs, lod)
    runner = _runner(default_device(call.kernel) if device is None else device)
    outputs = gather(runner(call))
    if call.signature.lists.isdisjoint([*inputs, *call.signature.outputs]):
        _PLAIN_CALLS[op, device, *inputs] = call.signature, runner
    return outputs


def run_model(
    model: str | os.PathLike[str],
    inputs: Mapping[str, Array],
    device: str = "ref",
    lod: Mapping[str, Lod] | None = None,
) -> dict[str, Array]:
    """Run a saved model with the weights beside it. Returns its outputs by name, in fetch order.

    `model` is the program's file, its folder or its prefix. `ref` and `ref@RELEASE` need no Paddle.
    `lod` has the sequence offsets of inputs, as in `{"words": [[0, 4, 13]]}`.

    Raises `InputError` for bad input, and for an op that the device lacks or refuses, and
    `DeviceError` for a device that is not available.
    """
    from oprun.programs.running import run_saved

    return run_saved(model, inputs, str(device), {} if lod is None else lod)


def assert_matches(
    op: str,
    inputs: Mapping[str, Array | list[Array]],
    attrs: Mapping[str, Any] | None,
    outputs: Mapping[str, Array | list[Array]],
    *,
    rtol: float | None = None,
    atol: float | None = None,
    lod: Mapping[str, Lod] | None = None,
) -> None:
    """Assert that `outputs`, by legacy name, are what the op gives for this call.

    They are compared with `ref` as the commands would compare them: within the op's own bound,
    unless `rtol` or `atol` replaces it. Raises `AssertionError`, or `InputError` for a bad call.
    """
    __tracebackhide__ = True
    from oprun.checks.given import check_given
    from oprun.core.tolerance import Override
    from oprun.reports.wording import failure_text

    call = catalog.bind_given(op, inputs, attrs, lod)
    result = check_given(call, outputs, Override.of(rtol, atol))
    if result.status != "pass":
        raise AssertionError(failure_text(result))
