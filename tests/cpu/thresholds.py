"""Makes small tensors take the paths of large ones."""

import contextlib
import importlib
from unittest import mock

from oprun.catalog import bind
from oprun.checks.calls import seeded_backward
from oprun.devices import cpu, open_device
from oprun.devices.base import Settings
from oprun.jit import machine, staging, threads, widening
from tests.cpu.guarded import GuardedCpu
from tests.support import assert_agrees_with_ref

THREE_THREADS = open_device("cpu", Settings(threads=3))
GUARDED = GuardedCpu(Settings(threads=3))


@contextlib.contextmanager
def _threaded():
    with (
        mock.patch.object(threads, "BYTES_PER_THREAD", 1),
        mock.patch.object(cpu, "key_of", lambda _: None),  # No plan is kept, or used again.
    ):
        yield


@contextlib.contextmanager
def lowered(module_name, **thresholds):
    """Every call is threaded, and this module of ops/ has these thresholds."""
    # The kernels size their stacks by the real thresholds, which they take as this imports them.
    module = importlib.import_module(f"oprun.ops.{module_name}")
    with _threaded(), mock.patch.multiple(module, **thresholds):
        yield


@contextlib.contextmanager
def as_if_large():
    """Every call keeps its dtypes, and has all compiled in that a large one has."""
    with (
        lowered("segment_pool.cpu", LARGE_BYTES=0),
        lowered("renorm.cpu", LARGE_BYTES=0),
        mock.patch.multiple(widening, SMALL_BYTES=0, LARGE_BYTES=0),
    ):
        yield


@contextlib.contextmanager
def staged_from(nbytes):
    """Every call is threaded, and one that moves so much writes its result past the cache."""
    with _threaded(), mock.patch.object(staging, "STAGED_BYTES", nbytes):
        yield


def registers(kind):
    """Plans are for this machine's own, or for those of AVX-512 if it has others, else of AVX2."""
    own = machine.register_bytes()
    size = own if kind == "own" else 32 if own == 64 else 64
    return mock.patch.object(machine, "register_bytes", lambda: size)


def assert_agrees_both_ways(op, inputs, device=THREE_THREADS, **attrs):
    """The call and its gradient, against `ref`."""
    call = bind(op, inputs, attrs)
    assert_agrees_with_ref(device, call)
    assert_agrees_with_ref(device, seeded_backward(call))
