"""The CuPy side of the seam, with the shim in the driver's place.

This covers its own logic: compiling, caching, timing and telling faults apart. That the real
driver answers as it does here is for the card check to show.
"""

import contextlib
from types import SimpleNamespace

import numpy as np
import pytest

from oprun.catalog import bind
from oprun.core.errors import DeviceError, KernelError
from oprun.cuda import probe
from oprun.cuda.seam import CardSpoiledError
from oprun.devices import Settings, open_device
from oprun.devices.gpu.recovery import RecoveringGpu
from tests.cuda import support
from tests.support import assert_agrees_with_ref

pytestmark = [pytest.mark.cuda_host, pytest.mark.nvrtc]

X = np.arange(6, dtype=np.float32).reshape(2, 3)
TRANSPOSE = bind("transpose2", {"X": X}, {"axis": (1, 0)})
LAUNCHED = "transpose_tiles<u32, int>"
ILLEGAL_ADDRESS = 700


@pytest.fixture
def driver(shim_backend, monkeypatch, tmp_path):
    """Notes what is asked of it in `log`, and fails to synchronize once `spoiled`."""
    import cupy
    from cupy.cuda import runtime

    from oprun.cuda import cubins

    driver = SimpleNamespace(log=[], spoiled=False)
    (instance,) = [i for i in support.instances("transpose") if str(i) == LAUNCHED]

    class Device(contextlib.nullcontext):
        def synchronize(self):
            if driver.spoiled:
                raise runtime.CUDARuntimeError(ILLEGAL_ADDRESS)

    class Module:
        def load(self, code):
            assert code.startswith(b"\x7fELF")
            self.code = code

        def get_function(self, symbol):
            assert f".text.{symbol}\0".encode() in self.code
            return launch

    def launch(grid, block, arguments):
        driver.log.append("launch")
        assert all(argument.size == 1 for argument in arguments)
        shim_backend.launch(instance, *grid, *block, arguments)

    def alloc(nbytes):
        address, owner = shim_backend.allocate(nbytes)
        return SimpleNamespace(
            ptr=address, owner=owner, memset_async=lambda byte, n: driver.log.append("evict")
        )

    def event():
        return SimpleNamespace(
            record=lambda: driver.log.append("event"), synchronize=lambda: driver.log.append("wait")
        )

    driver.card = {"name": b"Stand-in", "major": 9, "minor": 0, "multiProcessorCount": 2}
    replacements = {
        cupy.cuda: {
            "Device": Device,
            "Stream": SimpleNamespace(null=contextlib.nullcontext()),
            "Module": Module,
            "Event": event,
            "get_elapsed_time": lambda start, end: 250.0,
            "alloc": alloc,
        },
        runtime: {
            "getDeviceCount": lambda: 1,
            "getDeviceProperties": lambda number: driver.card,
            "getDevice": lambda: 0,
            "memcpy": lambda to, source, n, kind: shim_backend.copy(to, source, n),
            "memcpyAsync": lambda to, source, n, kind, stream: driver.log.append(f"copy {n}"),
            "memsetAsync": lambda to, byte, n, stream: shim_backend.fill(to, byte, n),
        },
        probe: {"driver_release": lambda: 13},
        cubins: {"cache_folder": lambda: tmp_path},
        RecoveringGpu: {"spoiled": set()},
    }
    for owner, members in replacements.items():
        for name, member in members.items():
            monkeypatch.setattr(owner, name, member)
    return driver


def test_a_kernel_is_compiled_once_and_then_comes_from_the_cache(driver):
    announced = []
    for _ in range(2):
        gpu = open_device("gpu", Settings(on_compile=announced.append))
        assert_agrees_with_ref(gpu, TRANSPOSE)
    assert announced == [LAUNCHED, None]
    assert "Stand-in (sm_90)" in gpu.describe()


def test_a_card_that_the_compiler_has_dropped_is_unavailable(driver):
    driver.card["major"] = 7  # a V100, whose driver may well be one for CUDA 13
    with pytest.raises(DeviceError, match=r"sm_70.*cuda12"):
        open_device("gpu")


def test_only_the_call_lies_between_the_events(driver):
    gpu = open_device("gpu")
    stopwatches = {"launch": gpu.stopwatch(TRANSPOSE), "copy 32": gpu.copy_stopwatch(64)}
    for work, stopwatch in stopwatches.items():
        driver.log.clear()
        assert stopwatch(2) == 0.25
        assert driver.log == [*["evict"] * 4, "event", work, "event"] * 2 + ["wait"] * 2


@pytest.mark.parametrize("failure", ["memory", "passing", "lasting"])
def test_only_a_lasting_fault_gives_the_card_up(driver, monkeypatch, failure):
    import cupy

    def alloc(nbytes):
        driver.spoiled = failure == "lasting"
        if failure == "memory":
            raise cupy.cuda.memory.OutOfMemoryError(nbytes, 0)
        raise cupy.cuda.runtime.CUDARuntimeError(ILLEGAL_ADDRESS)

    gpu = open_device("gpu")
    monkeypatch.setattr(cupy.cuda, "alloc", alloc)
    with pytest.raises(KernelError, match=r"too small|CUDA fault") as raised:
        gpu.run(TRANSPOSE)
    assert (raised.type is CardSpoiledError) == bool(gpu.spoiled) == (failure == "lasting")
