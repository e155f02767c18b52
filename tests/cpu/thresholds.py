"""Makes small tensors take the paths of large ones."""

import contextlib
import importlib
from unittest import mock

from oprun.catalog import bind
from oprun.checks.calls import seeded_backward
from oprun.devices import cpu, open_device
from oprun.devices.base import Settings
from oprun.jit import threads
from tests.support import assert_agrees_with_ref

THREE_THREADS = open_device("cpu", Settings(threads=3))


@contextlib.contextmanager
def lowered(module_name, **thresholds):
    """Every call is threaded, and this module of ops/ has these thresholds."""
    # The kernels size their stacks by the real thresholds, which they take as this imports them.
    module = importlib.import_module(f"oprun.ops.{module_name}")
    with (
        mock.patch.object(threads, "BYTES_PER_THREAD", 1),
        mock.patch.object(cpu, "key_of", lambda _: None),  # No plan is kept, or used again.
        mock.patch.multiple(module, **thresholds),
    ):
        yield


def assert_agrees_both_ways(op, inputs, **attrs):
    """The call and its gradient, against `ref`."""
    call = bind(op, inputs, attrs)
    assert_agrees_with_ref(THREE_THREADS, call)
    assert_agrees_with_ref(THREE_THREADS, seeded_backward(call))
