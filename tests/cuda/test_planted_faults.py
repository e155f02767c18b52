"""The shim catches each kind of fault that it is there to catch, and passes the right kernels."""

from pathlib import Path

import numpy as np
import pytest

from oprun.core.errors import KernelError
from oprun.cuda import Card, Template

pytestmark = pytest.mark.cuda_host

PLANTED = Path(__file__).with_name("planted.cu")
REVERSE_FAULTS = {
    "NO_BARRIER": "race in shared memory",
    "NO_LOOP_BARRIER": "race in shared memory",
    "BARRIER_IN_BRANCH": "divergent barrier",
    "SHARED_OVERRUN": "index out of range",
}
SCALE_FAULTS = {
    "OVERRUN": "4 bytes at offset 396 of 396",
    "UNDERRUN": "4 bytes at offset -4 of 396",
    "FAR_OVERRUN": "outside any buffer",
    "MISALIGNED": "misaligned",
    "INPUT_WRITTEN": "write to an input",
}
TOTAL_FAULTS = {"NO_ATOMIC": "race in global memory", "LANE_EXITS": "divergent barrier or shuffle"}

REVERSE = Template(PLANTED, "reverse_rows", FAULT=["NONE", "UNWRITTEN_SHARED", *REVERSE_FAULTS])
SCALE = Template(PLANTED, "scale", FAULT=["NONE", "UNWRITTEN", *SCALE_FAULTS])
TOTAL = Template(PLANTED, "total", FAULT=["NONE", *TOTAL_FAULTS])

X = np.arange(256, dtype=np.float32)


def run(backend, instance, x, size, blocks, threads, *scalars, zeroed=False):
    card = Card(backend, poison=0xFF)
    out = card.empty((size,), x.dtype)
    if zeroed:
        card.fill(out, 0)
    card.launch(instance, blocks, threads, card.upload(x), out, *scalars)
    card.run()
    return card.download(out)


def reverse(backend, fault, blocks=2):
    return run(backend, REVERSE(FAULT=fault), X, 256, blocks, 64, 4).reshape(4, 64)


def scale(backend, fault):
    return run(backend, SCALE(FAULT=fault), X[:99], 99, 2, 32, 99, 1.5)


def total(backend, fault, blocks=2):
    return run(backend, TOTAL(FAULT=fault), X, 1, blocks, 256 // blocks, zeroed=True)


def assert_right_kernels_pass(backend):
    assert (reverse(backend, "NONE") == X.reshape(4, 64)[:, ::-1]).all()
    assert (scale(backend, "NONE") == 1.5 * X[:99]).all()
    assert total(backend, "NONE") == X.sum()


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize(
    ("kernel", "fault", "message"),
    [
        (kernel, fault, message)
        for kernel, faults in {
            reverse: REVERSE_FAULTS,
            scale: SCALE_FAULTS,
            total: TOTAL_FAULTS,
        }.items()
        for fault, message in faults.items()
    ],
)
def test_fault_is_reported_and_later_launches_work(shim_backend, kernel, fault, message, backwards):
    shim_backend.reversed = backwards
    with pytest.raises(KernelError, match=message):
        kernel(shim_backend, fault)
    assert_right_kernels_pass(shim_backend)


@pytest.mark.parametrize("blocks", [1, 8], ids=["between warps", "between blocks"])
def test_missing_atomic(shim_backend, blocks):
    with pytest.raises(KernelError, match="race in global memory"):
        total(shim_backend, "NO_ATOMIC", blocks)


def test_unwritten_output_keeps_its_poison(shim_backend):
    assert np.isnan(scale(shim_backend, "UNWRITTEN")).tolist() == [False] * 98 + [True]


def test_shared_memory_is_not_inherited_from_the_block_before(shim_backend):
    rows = reverse(shim_backend, "UNWRITTEN_SHARED", blocks=4)
    assert np.isnan(rows).all(axis=1).tolist() == [False, True, True, True]
