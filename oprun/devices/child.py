"""A long-lived child process that answers requests, and whose failures cost one request each."""

import os
import re
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from oprun.core.errors import DeviceError, InputError, KernelError, UnsupportedError
from oprun.devices.process import Fork, Interpreter, Process

STARTUP_SECONDS = 300.0
"""Importing a framework from a cold disk is slow, and no kernel's fault."""

_FAILURES = {"unsupported": UnsupportedError, "refused": InputError, "error": KernelError}


class Child:
    """An object of the class `worker` in another process, made again whenever it is lost.

    `worker` is `.module:Class` for a file of oprun/workers, or an absolute `module:Class`. The
    class takes `setup` as keywords, and its `introduce()` gives `introduction`. Arguments and
    results are JSON values with NumPy arrays anywhere in them. Safe to use from several threads.
    Raises `DeviceError` if the worker cannot be made.

    With `forks`, the object is made once, and each process is a fork of the one that made it.
    That suits a worker that is slow to make, and that has started no threads and no GPU by then.
    """

    def __init__(
        self,
        worker: str,
        setup: Mapping[str, Any],
        *,
        python: str = sys.executable,
        environment: Mapping[str, str] | None = None,
        show_prints: bool = False,
        streams: bool = False,
        forks: bool = False,
    ) -> None:
        self._greeting = (worker, dict(setup), forks)
        variables = {**os.environ, **(environment or {})}
        self._launch = (python, variables, Path.cwd(), show_prints, streams)
        self._forks = forks
        self._interpreter: Interpreter | None = None
        self._process: Process | None = None
        self.lock = threading.RLock()
        """Hold it across requests that belong together."""
        self.starts = 0
        """What a request left in the worker is gone once this has changed."""
        self.introduction: Any = None
        try:
            self._running()
        except (InputError, KernelError) as error:
            raise DeviceError(str(error)) from None

    def request(self, method: str, arguments: Mapping[str, Any], timeout: float) -> Any:
        """Call a method of the worker. Moving the arrays does not count toward the `timeout`.

        Raises `UnsupportedError`, `InputError` or `KernelError`, as `Device.run` does.
        """
        with self.lock:
            process = self._running()
            try:
                return _value(process.exchange((method, dict(arguments)), timeout))
            except (InputError, KernelError) as error:
                if re.search(r"cuda ?\w*error", str(error), re.IGNORECASE):
                    process.stop()  # after some CUDA errors, every later call fails too
                raise

    def stop(self) -> None:
        """Give the next request a new process."""
        with self.lock:
            if self._process is not None:
                self._process.stop()

    def close(self) -> None:
        """End every process, and all that they started."""
        with self.lock:
            self.stop()
            if self._interpreter is not None:
                self._interpreter.stop()

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.running

    def _running(self) -> Process:
        if self._process is None or not self._process.running:
            self.stop()
            self.starts += 1
            interpreter = self._running_interpreter()
            self._process = Fork(interpreter, STARTUP_SECONDS) if self._forks else interpreter
        return self._process

    def _running_interpreter(self) -> Interpreter:
        if self._interpreter is None or not self._interpreter.running:
            self.close()
            self._interpreter = Interpreter(*self._launch)
            try:
                reply = self._interpreter.exchange(self._greeting, STARTUP_SECONDS)
                self.introduction = _value(reply)
            except BaseException:
                self.close()
                raise
        return self._interpreter


def _value(reply: Mapping[str, Any]) -> Any:
    if "failure" in reply:
        raise _FAILURES[reply["failure"]](reply["reason"])
    return reply["value"]
