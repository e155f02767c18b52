"""What the devices that run in a child process have in common."""

import os
from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from oprun.devices.base import Device, Settings, Stopwatch
from oprun.devices.child import Child
from oprun.mapping import LegacyCall


def thread_count(settings: Settings) -> int:
    if settings.threads is not None:
        return settings.threads
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class OutsideDevice(Device):
    def __init__(self, name: str, what: str, python: str, child: Child, settings: Settings) -> None:
        self.name = name
        self.python = python
        self.child = child
        self.settings = settings
        self.version: str = child.introduction["version"]
        """Of the framework."""
        self._what = what
        self._timed: tuple[object, int] | None = None

    def describe(self) -> str:
        return str(self.child.introduction["description"])

    @property
    def identity(self) -> str:
        # bin/python and bin/python3 are one environment, but the links lead out of it.
        python = Path(self.python)
        return f"{self._what}@{python.parent.resolve()}/{python.resolve().name}"

    def request(self, method: str, **arguments: Any) -> Any:
        return self.child.request(method, arguments, self.settings.timeout)

    @abstractmethod
    def worker_call(self, legacy: LegacyCall) -> Mapping[str, Any]:
        """The call as the worker's `prepare` takes it."""

    def stopwatch(self, legacy: LegacyCall) -> Stopwatch:
        call = self.worker_call(legacy)
        token = object()

        def prepare() -> None:
            # The worker holds one call at a time, and none after a restart.
            if self._timed != (token, self.child.starts) or not self.child.running:
                self._timed = None
                self.request("start_timing", **call)
                self._timed = (token, self.child.starts)

        def measure(repeats: int) -> float:
            with self.child.lock:
                prepare()
                timeout = self.settings.timeout * repeats
                return float(self.child.request("time", {"repeats": repeats}, timeout))

        with self.child.lock:
            prepare()
        return measure

    def close(self) -> None:
        self.child.close()
