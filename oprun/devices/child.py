"""A long-lived child process that answers requests, and whose failures cost one request each."""

import contextlib
import fcntl
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from oprun import workers
from oprun.errors import (
    DeviceError,
    InputError,
    KernelCrashError,
    KernelError,
    KernelTimeoutError,
    MisbehaviourError,
    UnsupportedError,
)
from oprun.workers import wire

STARTUP_SECONDS = 300.0
"""Importing a framework from a cold disk is slow, and no kernel's fault."""

_LOG_TAIL_BYTES = 16384
_FAILURES = {"unsupported": UnsupportedError, "refused": InputError, "error": KernelError}


class Child:
    """An object of the class `worker` in another process, made again whenever it is lost.

    `worker` is `.module:Class` for a file of oprun/workers, or an absolute `module:Class`. The
    class takes `setup` as keywords, and its `introduce()` gives `introduction`. Arguments and
    results are JSON values with NumPy arrays anywhere in them. Safe to use from several threads.
    Raises `DeviceError` if the worker cannot be made.
    """

    def __init__(
        self,
        worker: str,
        setup: Mapping[str, Any],
        *,
        python: str = sys.executable,
        environment: Mapping[str, str] | None = None,
        show_prints: bool = False,
    ) -> None:
        self._greeting = (worker, dict(setup))
        self._launch = (python, {**os.environ, **(environment or {})}, Path.cwd(), show_prints)
        self._process: _Process | None = None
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
            return self._running().exchange((method, dict(arguments)), timeout)

    def stop(self) -> None:
        """End the process and all that it started. The next request gets a new one."""
        if self._process is not None:
            self._process.stop()

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.running

    def _running(self) -> "_Process":
        if self._process is None or not self._process.running:
            self.stop()
            self.starts += 1
            self._process = _Process(*self._launch)
            try:
                self.introduction = self._process.exchange(self._greeting, STARTUP_SECONDS)
            except BaseException:
                self.stop()
                raise
        return self._process


class _Process:
    def __init__(
        self, python: str, environment: Mapping[str, str], folder: Path, show_prints: bool
    ) -> None:
        self._owner = os.getpid()
        with contextlib.ExitStack() as ours, contextlib.ExitStack() as theirs:
            self._log: IO[bytes] = ours.enter_context(tempfile.TemporaryFile(buffering=0))
            self._channel, far_end = socket.socketpair()
            ours.enter_context(self._channel)
            theirs.enter_context(far_end)
            lifeline, held_end = os.pipe()
            ours.callback(os.close, held_end)
            theirs.callback(os.close, lifeline)
            script = Path(workers.__file__).with_name("__main__.py")
            try:
                self._popen = subprocess.Popen(
                    [python, "-u", script, str(far_end.fileno())],
                    stdin=subprocess.DEVNULL,
                    stdout=2 if show_prints else self._log,
                    stderr=self._log,
                    pass_fds=(far_end.fileno(), lifeline),
                    env=environment,
                    cwd=folder,
                    start_new_session=True,
                )
            except OSError as error:
                raise KernelError(f"cannot start {python}: {error.strerror}") from None
            ours.callback(_kill_group, self._popen, self._owner)
            _kill_when_cut(lifeline, self._popen.pid)
            self.stop = weakref.finalize(self, ours.pop_all().close)

    @property
    def running(self) -> bool:
        # After a fork, the child that this object names still belongs to the parent.
        return self.stop.alive and self._owner == os.getpid() and self._popen.poll() is None

    def exchange(self, message: object, timeout: float) -> Any:
        pieces = wire.encode(message)
        self._log.seek(0)
        self._log.truncate()
        try:
            self._channel.settimeout(min(timeout, threading.TIMEOUT_MAX / 10))
            wire.send(self._channel, pieces)
            reply = wire.receive(self._channel)
        except TimeoutError:
            self.stop()
            raise KernelTimeoutError(f"no result after {timeout:g} s") from None
        except (EOFError, OSError, ValueError):
            try:
                raise KernelCrashError(self._cause_of_death()) from None
            finally:
                self.stop()
        except BaseException:
            self.stop()
            raise
        if "failure" not in reply:
            return reply["value"]
        if reply["failure"] == "misbehaved":
            raise MisbehaviourError(reply["reason"], reply["cause"])
        if re.search(r"cuda ?\w*error", reply["reason"], re.IGNORECASE):
            self.stop()  # after some CUDA errors, every later call in the process fails too
        raise _FAILURES[reply["failure"]](reply["reason"])

    def _cause_of_death(self) -> str:
        try:
            status = self._popen.wait(timeout=2)
        except subprocess.TimeoutExpired:
            return "the process broke its connection to oprun"
        if status >= 0:
            cause = f"the process exited with status {status}"
        else:
            names = {member.value: member.name for member in signal.Signals}
            cause = f"killed by {names.get(-status, -status)} ({signal.strsignal(-status)})"
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES, 0))
        printed, _, stack = self._log.read().decode(errors="replace").partition("Fatal Python")
        for file, line in re.findall(r'File "(.+\.py)", line (\d+)', stack)[:1]:
            cause += f" at {Path(file).name}, line {line}"
        last_words = printed.strip().splitlines()[-1:]
        return ": ".join([cause, *(line.strip()[:300] for line in last_words)])


def _kill_group(popen: "subprocess.Popen[bytes]", owner: int) -> None:
    if os.getpid() == owner:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(popen.pid, signal.SIGKILL)
        popen.wait()


def _kill_when_cut(lifeline: int, group: int) -> None:
    """Have Linux kill the group once the pipe's other end closes, however this process ends.

    A thread in the child could not do it while a hung kernel holds the interpreter's lock, and
    a parent-death signal would also fire when the thread that started the child ends.
    """
    if sys.platform == "linux":
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -group)
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
