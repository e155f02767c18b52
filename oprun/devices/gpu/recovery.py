"""Carries on after a CUDA fault.

An illegal address spoils CUDA for the rest of the process. Until one happens, calls run here and
their tensors cross no pipe. From then on they run in a child, which each new fault replaces.
"""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

from oprun.catalog import bind
from oprun.core.call import Call
from oprun.core.errors import DeviceError, KernelError
from oprun.core.slots import flatten
from oprun.core.tensors import Array
from oprun.cuda.seam import Backend, CardSpoiledError
from oprun.devices import open_device
from oprun.devices.base import Device, Settings, Stopwatch
from oprun.devices.child import Child
from oprun.devices.gpu.device import Gpu


class RecoveringGpu(Gpu):
    worker: ClassVar[str] = "oprun.devices.gpu.recovery:Worker"
    spoiled: ClassVar[set[str]] = set()
    """The cards that this process can no longer use."""

    def __init__(self, name: str, backend: Backend, settings: Settings) -> None:
        super().__init__(name, backend)
        self._timeout = settings.timeout
        self._child: Child | None = None

    def run(self, call: Call, fill: int | None = None) -> dict[str, Array]:
        if self.identity in self.spoiled:
            return dict(self._ask("run", call=_plain(call), fill=fill))
        with self._watched():
            return super().run(call, fill)

    def stopwatch(self, call: Call) -> Stopwatch:
        prepare = super().stopwatch
        return self._either(lambda: prepare(call), "time_call", call=_plain(call))

    def copy_stopwatch(self, nbytes: int) -> Stopwatch:
        prepare = super().copy_stopwatch
        return self._either(lambda: prepare(nbytes), "time_copy", nbytes=nbytes)

    def _either(self, prepare: Callable[[], Stopwatch], method: str, **what: object) -> Stopwatch:
        with self._watched():
            here = None if self.identity in self.spoiled else prepare()

        def measure(repeats: int) -> float:
            if here is None or self.identity in self.spoiled:
                return float(self._ask(method, repeats=repeats, **what))
            with self._watched():
                return here(repeats)

        return measure

    @contextlib.contextmanager
    def _watched(self) -> Iterator[None]:
        try:
            yield
        except CardSpoiledError:
            self.spoiled.add(self.identity)
            raise

    def _ask(self, method: str, **arguments: object) -> Any:
        if self._child is None:
            environment = {"PYTHONPATH": os.pathsep.join(sys.path)}
            try:
                self._child = Child(self.worker, {"name": self.name}, environment=environment)
            except DeviceError as error:
                raise KernelError(f"the card did not recover from a fault: {error}") from None
        try:
            return self._child.request(method, arguments, self._timeout)
        except KernelError:
            self._child.stop()
            raise

    def close(self) -> None:
        if self._child is not None:
            self._child.close()


def _plain(call: Call) -> tuple[str, Mapping[str, Any], Mapping[str, Any]]:
    """Validated here, so that bad input is refused in the same words as before the fault."""
    inputs = call.signature.to_legacy(flatten(call.validated().tensors))
    return call.op, inputs, call.signature.to_legacy_attrs(call.settings)


class Worker:
    """The child's side."""

    def __init__(self, name: str) -> None:
        self.device: Device = open_device(name)

    def introduce(self) -> None:
        pass

    def run(self, call: list[Any], fill: int | None) -> dict[str, Array]:
        return self.device.run(bind(*call), fill)

    def time_call(self, call: list[Any], repeats: int) -> float:
        return self.device.stopwatch(bind(*call))(repeats)

    def time_copy(self, nbytes: int, repeats: int) -> float:
        stopwatch = self.device.copy_stopwatch(nbytes)
        assert stopwatch is not None
        return stopwatch(repeats)
