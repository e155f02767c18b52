"""What the devices that run in a child process have in common."""

import itertools
import weakref
from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from oprun.core.call import Call
from oprun.devices.base import Device, Settings, Stopwatch
from oprun.devices.child import Child


class OutsideDevice(Device):
    def __init__(self, name: str, what: str, python: str, child: Child, settings: Settings) -> None:
        self.name = name
        self.python = python
        self.child = child
        self.settings = settings
        self.version: str = child.introduction["version"]
        """Of the framework."""
        self._what = what
        self._tickets = itertools.count()
        self._dropped: list[int] = []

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
    def worker_call(self, call: Call) -> Mapping[str, Any]:
        """The call as the worker's `prepare` takes it."""

    def stopwatch(self, call: Call) -> Stopwatch:
        arguments = self.worker_call(call)
        ticket = next(self._tickets)
        prepared_in = None

        def prepare() -> None:
            nonlocal prepared_in
            if prepared_in != self.child.starts or not self.child.running:
                dropped = [self._dropped.pop() for _ in range(len(self._dropped))]
                self.request("stop_timing", tickets=dropped)
                self.request("start_timing", ticket=ticket, **arguments)
                prepared_in = self.child.starts

        def measure(repeats: int) -> float:
            with self.child.lock:
                prepare()
                asked = {"ticket": ticket, "repeats": repeats}
                return float(self.child.request("time", asked, self.settings.timeout * repeats))

        # Only noted here: a finalizer may run in the middle of another request.
        weakref.finalize(measure, self._dropped.append, ticket)
        with self.child.lock:
            prepare()
        return measure

    def forget(self) -> None:
        self.child.stop()

    def come_to_rest(self) -> None:
        self.request("come_to_rest")

    def close(self) -> None:
        self.child.close()
