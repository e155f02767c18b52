"""The seam on a real card. Only memory, modules and events come from CuPy; no kernel does."""

import contextlib
import functools
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cupy
from cupy.cuda import driver, runtime

from oprun.core.errors import DeviceError, KernelError
from oprun.core.tensors import Array
from oprun.cuda import cubins, nvrtc
from oprun.cuda.probe import install_advice
from oprun.cuda.seam import Backend, CardSpoiledError
from oprun.cuda.template import Instance
from oprun.environment import available_cores
from oprun.workers.cupy_ops import CupyClock

DEFAULT_STREAM = 0
INSUFFICIENT_DRIVER = 35


class CupyBackend(Backend):
    def __init__(self, number: int, on_compile: Callable[[str | None], None] | None) -> None:
        _require_card(number)
        _require_compiler()
        card = runtime.getDeviceProperties(number)
        self.multiprocessors = card["multiProcessorCount"]
        self._arch = f"sm_{card['major']}{card['minor']}"
        _require_architecture(self._arch)
        self.description = (
            f"{card['name'].decode()} ({self._arch}), "
            f"CuPy {cupy.__version__}, NVRTC {nvrtc.version()}"
        )
        self._number = number
        self._on_compile = on_compile or (lambda _: None)
        self._functions: dict[Instance, Any] = {}
        self._loading = threading.Lock()

    @contextlib.contextmanager
    def _on_card(self) -> Iterator[None]:
        try:
            with cupy.cuda.Device(self._number), cupy.cuda.Stream.null:
                yield
        except cupy.cuda.memory.OutOfMemoryError as error:
            raise KernelError(f"the card's memory is too small for this call: {error}") from None
        except (runtime.CUDARuntimeError, driver.CUDADriverError) as error:
            kind = KernelError if self._still_works() else CardSpoiledError
            raise kind(f"CUDA fault: {error}") from None

    def _still_works(self) -> bool:
        try:
            cupy.cuda.Device(self._number).synchronize()
        except runtime.CUDARuntimeError:
            return False
        return True

    def allocate(self, nbytes: int) -> tuple[int, object]:
        with self._on_card():
            memory = cupy.cuda.alloc(nbytes)
        return memory.ptr, memory

    def upload(self, address: int, source: Array) -> None:
        with self._on_card():
            runtime.memcpy(address, source.ctypes.data, source.nbytes, runtime.memcpyHostToDevice)

    def download(self, destination: Array, address: int) -> None:
        with self._on_card():
            to = destination.ctypes.data
            runtime.memcpy(to, address, destination.nbytes, runtime.memcpyDeviceToHost)

    def fill(self, address: int, byte: int, nbytes: int) -> None:
        with self._on_card():
            runtime.memsetAsync(address, byte, nbytes, DEFAULT_STREAM)

    def copy(self, destination: int, source: int, nbytes: int) -> None:
        with self._on_card():
            kind = runtime.memcpyDeviceToDevice
            runtime.memcpyAsync(destination, source, nbytes, kind, DEFAULT_STREAM)

    def prepare(self, instances: Collection[Instance]) -> None:
        with self._loading:
            found = {i: cubins.cached(i, self._arch) for i in instances if i not in self._functions}
            built = self._build([instance for instance, cubin in found.items() if cubin is None])
            with self._on_card():
                for instance, cached in found.items():
                    cubin = cached or built[instance]
                    module = cupy.cuda.Module()
                    module.load(cubin.code)
                    self._functions[instance] = module.get_function(cubin.symbol)

    def _build(self, instances: Sequence[Instance]) -> dict[Instance, cubins.Cubin]:
        if not instances:
            return {}
        self._on_compile(f"{len(instances)} CUDA kernels" if instances[1:] else str(instances[0]))
        pool = ThreadPoolExecutor(available_cores())
        try:
            built = pool.map(functools.partial(cubins.build, arch=self._arch), instances)
            return dict(zip(instances, built, strict=True))
        finally:
            pool.shutdown(cancel_futures=True)
            self._on_compile(None)

    def launch(
        self, instance: Instance, blocks: int, threads: int, arguments: Sequence[Array]
    ) -> None:
        if instance not in self._functions:
            self.prepare([instance])
        with self._on_card():
            self._functions[instance]((blocks,), (threads,), tuple(arguments))

    def time(self, work: Callable[[], None], repeats: int) -> float:
        with self._on_card():
            return CupyClock().time(work, repeats)


def _require_card(number: int) -> None:
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        too_old = error.status == INSUFFICIENT_DRIVER
        advice = install_advice() if too_old else "check `nvidia-smi` and CUDA_VISIBLE_DEVICES"
        raise DeviceError(f"CUDA finds no card ({error}); {advice}") from None
    if number >= count:
        names = ", ".join(f"gpu:{n}" for n in range(count))
        raise DeviceError(f"there is no card {number}; this machine has {names}")


def _require_compiler() -> None:
    try:
        nvrtc.version()
    except RuntimeError:
        raise DeviceError(f"NVRTC, the CUDA compiler, was not found; {install_advice()}") from None
    if nvrtc.cuda_headers() is None:
        raise DeviceError(f"the CUDA headers were not found; {install_advice()}")


def _require_architecture(arch: str) -> None:
    known = nvrtc.architectures()
    if arch not in known:
        raise DeviceError(
            f"NVRTC {nvrtc.version()} cannot compile for this card ({arch}); it takes {known[0]} "
            f"to {known[-1]}. Older cards need `oprun[cuda12]`, and newer ones a newer NVRTC"
        )
