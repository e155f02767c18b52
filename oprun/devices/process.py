"""The processes behind a `Child`: how they start, end, and are asked why they died."""

import contextlib
import fcntl
import os
import re
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

from oprun import workers
from oprun.core.errors import KernelCrashError, KernelError, KernelTimeoutError
from oprun.workers import wire

_SECONDS_TO_DIE = 2.0
_LONGEST_TIMEOUT = 1e8
_LOG_KEPT_BYTES = 16384
"""Of each end. A sanitizer names the fault first, and most other programs last."""
_RELAY_SECONDS = 0.1


class Process(ABC):
    """A worker's process. A failed exchange ends it, since the channel is then out of step."""

    channel: socket.socket
    log: IO[bytes]
    """What it has printed since the exchange began."""

    def __init__(self, streams: bool) -> None:
        self._owner = os.getpid()
        self.streams = streams
        self._relayed = 0

    @property
    @abstractmethod
    def running(self) -> bool: ...

    @abstractmethod
    def stop(self) -> None: ...

    @abstractmethod
    def exit_status(self) -> int | None:
        """Negative for a signal. None if it is not about to end."""

    @property
    def ours(self) -> bool:
        """False in a fork of the program that started it, which must leave it alone."""
        return self._owner == os.getpid()

    def exchange(self, message: object, timeout: float) -> Any:
        pieces = wire.encode(message)
        self._relayed = self.log.seek(0)
        self.log.truncate()
        try:
            self.channel.settimeout(min(timeout, _LONGEST_TIMEOUT))
            wire.send(self.channel, pieces)
            if self.streams:
                self._relay_until_answered(timeout)
            return wire.receive(self.channel)
        except (EOFError, OSError, ValueError) as error:
            try:
                failure: KernelError = KernelTimeoutError(f"no result after {timeout:g} s")
                if not isinstance(error, TimeoutError):
                    failure = KernelCrashError(self._cause_of_death())
                failure.printed = self._printed()
                self._relay()
                raise failure from None
            finally:
                self.stop()
        except BaseException:
            self.stop()
            raise

    def _relay_until_answered(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        with selectors.PollSelector() as selector:
            selector.register(self.channel, selectors.EVENT_READ)
            while not selector.select(_RELAY_SECONDS):
                if time.monotonic() > deadline:
                    raise TimeoutError
                self._relay()
        self._relay()

    def _relay(self) -> None:
        # The child shares the file's position, which `pread` leaves alone.
        while self.streams and (new := os.pread(self.log.fileno(), 1 << 16, self._relayed)):
            self._relayed += os.write(2, new)

    def _printed(self) -> str:
        log, kept = self.log.fileno(), _LOG_KEPT_BYTES
        size = os.fstat(log).st_size
        if size <= 2 * kept:
            return os.pread(log, size, 0).decode(errors="replace").strip()
        ends = (os.pread(log, kept, start) for start in (0, size - kept))
        return b"\n...\n".join(ends).decode(errors="replace").strip()

    def _cause_of_death(self) -> str:
        status = self.exit_status()
        if status is None:
            return "the process broke its connection to oprun"
        if status >= 0:
            cause = f"the process exited with status {status}"
        else:
            names = {member.value: member.name for member in signal.Signals}
            cause = f"killed by {names.get(-status, -status)} ({signal.strsignal(-status)})"
        printed, _, stack = self._printed().partition("Fatal Python")
        for file, line in re.findall(r'File "(.+\.py)", line (\d+)', stack)[:1]:
            cause += f" at {Path(file).name}, line {line}"
        summary = re.findall(r"^SUMMARY: (\w+Sanitizer.*)", printed, re.MULTILINE)
        last_words = (summary or printed.strip().splitlines())[-1:]
        return ": ".join([cause, *(line.strip()[:300] for line in last_words)])


class Interpreter(Process):
    """A new Python, in a process group of its own that ends with it."""

    def __init__(
        self,
        python: str,
        environment: Mapping[str, str],
        folder: Path,
        show_prints: bool,
        streams: bool,
    ) -> None:
        super().__init__(streams)
        with contextlib.ExitStack() as kept, contextlib.ExitStack() as handed_over:
            self.log = kept.enter_context(tempfile.TemporaryFile(buffering=0))
            self.channel, far_end = socket.socketpair()
            kept.enter_context(self.channel)
            handed_over.enter_context(far_end)
            lifeline, held_end = os.pipe()
            kept.callback(os.close, held_end)
            handed_over.callback(os.close, lifeline)
            script = Path(workers.__file__).with_name("__main__.py")
            try:
                self._popen = subprocess.Popen(
                    [python, "-u", script, str(far_end.fileno())],
                    stdin=subprocess.DEVNULL,
                    stdout=2 if show_prints else self.log,
                    stderr=self.log,
                    pass_fds=(far_end.fileno(), lifeline),
                    env=environment,
                    cwd=folder,
                    process_group=0,
                )
            except OSError as error:
                raise KernelError(f"cannot start {python}: {error.strerror}") from None
            kept.callback(_kill_group, self._popen.pid, self._popen.wait, self._owner)
            _kill_when_cut(lifeline, self._popen.pid)
            self._release = weakref.finalize(self, kept.pop_all().close)

    @property
    def running(self) -> bool:
        return self.ours and self._release.alive and self._popen.poll() is None

    def stop(self) -> None:
        self._release()

    def exit_status(self) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self._popen.wait(_SECONDS_TO_DIE)
        return None


class Fork(Process):
    """A copy of an interpreter that has imported its framework and run nothing since.

    It starts in milliseconds, where the import takes seconds.
    """

    def __init__(self, original: Interpreter, timeout: float) -> None:
        super().__init__(original.streams)
        self._original = original
        self._ended = False
        self.log = original.log
        self.channel, far_end = socket.socketpair()
        weakref.finalize(self, self.channel.close)
        with far_end:
            socket.send_fds(original.channel, [b"\0"], [far_end.fileno()])
        self._pid: int = original.exchange("fork", timeout)

    @property
    def running(self) -> bool:
        # Between exchanges, there is something to read only if the other end has closed.
        with selectors.PollSelector() as selector:
            selector.register(self.channel, selectors.EVENT_READ)
            return not self._ended and self._original.running and not selector.select(0)

    def stop(self) -> None:
        if not self._ended and self._original.running:
            # The pid is still the fork's: it is reaped only when its status is asked for.
            os.kill(self._pid, signal.SIGKILL)
            self.exit_status()

    def exit_status(self) -> int | None:
        self._ended = True
        channel = self._original.channel
        try:
            channel.settimeout(_SECONDS_TO_DIE)
            wire.send(channel, wire.encode("wait"))
            return os.waitstatus_to_exitcode(wire.receive(channel))
        except BaseException as error:
            self._original.stop()
            if not isinstance(error, EOFError | OSError):
                raise
            return None


def _kill_group(group: int, wait: Callable[[], int], owner: int) -> None:
    if os.getpid() == owner:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGKILL)
        wait()


def _kill_when_cut(lifeline: int, group: int) -> None:
    """Have Linux kill the group once the pipe's other end closes, however this process ends.

    A thread in the child could not do it while a hung kernel holds the interpreter's lock, and
    a parent-death signal would also fire when the thread that started the child ends.
    """
    if sys.platform == "linux":
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -group)
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
