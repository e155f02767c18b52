"""The `gpu` device: what it says when it cannot run, and how it carries on after a failure."""

import ctypes
import importlib.util
import subprocess
import sys

import numpy as np
import pytest

from oprun.cases import Case
from oprun.catalog import bind
from oprun.checks.verify import CaseCheck
from oprun.core.errors import DeviceError, InputError, KernelError, UnsupportedError
from oprun.cuda import Card, probe
from oprun.cuda.seam import CardSpoiledError
from oprun.devices import Settings, open_device
from oprun.devices.gpu import Gpu
from oprun.devices.gpu.recovery import RecoveringGpu, Worker
from tests.support import ROOT, assert_agrees_with_ref, oprun

X = np.arange(6, dtype=np.float32).reshape(2, 3)
TRANSPOSE = bind("transpose2", {"X": X}, {"axis": (1, 0)})
RENORM = bind("renorm", {"X": X}, {"p": np.float32("inf"), "axis": 0, "max_norm": 3})


@pytest.fixture
def no_driver(monkeypatch):
    load = ctypes.CDLL
    monkeypatch.setattr(
        ctypes, "CDLL", lambda name, *a, **k: load(name.replace("libcuda", "absent"), *a, **k)
    )


def test_without_a_driver_the_command_exits_3_with_cause_and_remedy(no_driver):
    outcome = oprun("transpose2", "--device", "gpu")
    assert outcome.exit_code == 3
    assert "no NVIDIA driver" in outcome.output
    assert "--device cpu" in outcome.output


def test_without_a_driver_cupy_is_not_imported(no_driver, monkeypatch):
    monkeypatch.setitem(sys.modules, "oprun.cuda.cupy_backend", None)
    with pytest.raises(DeviceError, match="no NVIDIA driver"):
        open_device("gpu")


@pytest.mark.parametrize(
    ("release", "remedy"), [(11, "update"), (12, "cuda12"), (13, "cuda13"), (14, "cuda13")]
)
def test_without_cupy_the_remedy_fits_the_driver(monkeypatch, release, remedy):
    monkeypatch.setattr(probe, "driver_release", lambda: release)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(DeviceError, match=f"CuPy is not installed.*{remedy}"):
        open_device("gpu")


def test_a_card_that_is_not_there(toolkit, monkeypatch):
    monkeypatch.setattr(probe, "driver_release", lambda: 13)
    with pytest.raises(DeviceError, match="no card"):
        open_device("gpu:999")


def test_without_nvrtc(toolkit, monkeypatch):
    from oprun.cuda import cupy_backend

    def missing():
        raise RuntimeError("libnvrtc.so")

    monkeypatch.setattr(probe, "driver_release", lambda: 13)
    monkeypatch.setattr(cupy_backend.runtime, "getDeviceCount", lambda: 1)
    monkeypatch.setattr(cupy_backend.nvrtc, "version", missing)
    with pytest.raises(DeviceError, match=r"NVRTC.*cuda13"):
        open_device("gpu")


@pytest.mark.parametrize("name", ["gpu:", "gpu:-1", "gpu:one", "gpu:0:1"])
def test_bad_card_names(name):
    with pytest.raises(InputError, match="gpu:0"):
        open_device(name)


def test_gpu_is_card_0():
    assert Gpu("gpu", None).identity == Gpu("gpu:0", None).identity != Gpu("gpu:1", None).identity


def test_outputs_are_poisoned_before_a_checked_run(gpu, monkeypatch):
    gpu.run(TRANSPOSE)  # leaves the right answer in memory that a pool hands out again
    monkeypatch.setattr(gpu.backend, "launch", lambda *_: None)
    assert (gpu.run(TRANSPOSE, fill=0x5A)["Out"].view(np.uint8) == 0x5A).all()
    assert CaseCheck(Case("no launch", TRANSPOSE)).on(gpu).status == "mismatch"


def test_running_out_of_memory_costs_one_call(gpu):
    with pytest.raises(KernelError, match=r"memory|cannot map"):
        Card(gpu.backend).empty((2**50,), np.dtype(np.uint8))
    assert_agrees_with_ref(gpu, TRANSPOSE)


def test_subnormals_are_kept(gpu):
    tiny = np.full((3, 1), 1e-42, np.float32)
    inputs = {"X": tiny, "SegmentIds": np.zeros(3, np.int32)}
    assert gpu.run(bind("segment_pool", inputs, {}))["Out"] == 3 * tiny[0] > 0


def test_warm_up_prepares_what_the_valid_calls_launch(gpu, monkeypatch):
    prepared = []
    monkeypatch.setattr(gpu.backend, "prepare", prepared.extend)
    gpu.warm_up([TRANSPOSE.replace(attrs={}), TRANSPOSE])
    assert list(map(str, prepared)) == ["transpose_tiles<u32, int>"]


@pytest.mark.cuda_host
def test_the_shim_gives_no_timing(shim_backend):
    with pytest.raises(UnsupportedError, match="not a card"):
        Gpu("gpu", shim_backend).stopwatch(TRANSPOSE)(1)


@pytest.mark.card
def test_stopwatches_leave_transfers_out(card_backend):
    gpu, x = Gpu("gpu", card_backend), np.ones((8192, 8192), np.float32)
    transpose = gpu.stopwatch(TRANSPOSE.replace(inputs={"X": x}))(3)
    assert 0.5 < transpose / gpu.copy_stopwatch(2 * x.nbytes)(3) < 10


def fragile_backend():
    """The shim, spoiled for good by any renorm, as a card is by an illegal address."""
    from tests.cuda.shim.backend import ShimBackend

    class Fragile(ShimBackend):
        spoiled = False

        def launch(self, instance, *arguments):
            self.spoiled |= instance.template.name == "renorm"
            if self.spoiled:
                raise CardSpoiledError("CUDA fault: illegal address")
            super().launch(instance, *arguments)

        def time(self, work, repeats):
            work()
            return 0.25

    return Fragile()


class FragileWorker(Worker):
    def __init__(self, name):
        self.device = Gpu(name, fragile_backend())


@pytest.mark.cuda_host
def test_each_fault_costs_one_call(shim_backend, monkeypatch):
    monkeypatch.setattr(RecoveringGpu, "worker", f"{__name__}:FragileWorker")
    monkeypatch.setattr(RecoveringGpu, "spoiled", set())
    with RecoveringGpu("gpu", fragile_backend(), Settings(timeout=300)) as gpu:
        made_before = gpu.stopwatch(TRANSPOSE)
        for _ in range(2):
            result = CaseCheck(Case("faulty", RENORM)).on(gpu)
            assert result.status in ("crash", "error")
            assert "illegal address" in result.reason
            assert_agrees_with_ref(gpu, TRANSPOSE)
        assert made_before(1) == gpu.copy_stopwatch(64)(1) == 0.25
        with pytest.raises(InputError, match="axis"):
            gpu.run(TRANSPOSE.replace(attrs={"axis": [0, 0]}))


def fault_on_a_card_and_carry_on():
    with open_device("gpu") as gpu:
        launch = gpu.backend.launch

        def with_null_input(instance, blocks, threads, arguments):
            launch(instance, blocks, threads, [np.zeros(1, np.uint64), *arguments[1:]])

        gpu.backend.launch = with_null_input
        result = CaseCheck(Case("faulty", TRANSPOSE)).on(gpu)
        assert result.status == "crash", result
        assert_agrees_with_ref(gpu, RENORM)
        assert gpu.stopwatch(TRANSPOSE)(1) > 0


@pytest.mark.card
def test_a_real_fault_costs_one_call(card_backend):
    code = f"import {__name__} as tests; tests.fault_on_a_card_and_carry_on()"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
