"""Puts a second core to compiling, which is most of a first run and keeps only one busy."""

import contextlib
import os
import signal
import warnings
from collections.abc import Callable, Iterable

from oprun.core.call import Call
from oprun.core.errors import InputError


class Scout:
    """A child that runs calls only so that their kernels get into the cache on disk.

    Nothing depends on it: whatever it fails at, or is too late for, the run compiles itself.
    """

    def __init__(self, calls: Iterable[Call], run: Callable[[Call], object]) -> None:
        parent = os.getpid()
        # The child takes no lock that another thread could be holding, but for the compiler's.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self.pid = os.fork()
        if self.pid:
            return
        try:
            warnings.simplefilter("ignore")
            for call in calls:
                if os.getppid() != parent:
                    break
                with contextlib.suppress(InputError):
                    run(call)
        finally:
            os._exit(0)

    def recall(self) -> None:
        with contextlib.suppress(OSError):  # The program may reap its children by itself.
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)
