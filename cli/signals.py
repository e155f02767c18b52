"""Ending on a signal as on Ctrl-C, so that scratch folders and child processes are cleaned up."""

import contextlib
import signal
from collections.abc import Iterator
from types import FrameType


class Interruption:
    """Turns SIGTERM and SIGHUP into `KeyboardInterrupt`, and remembers which it was."""

    def __init__(self) -> None:
        self._received: int | None = None

    @property
    def exit_status(self) -> int:
        return 128 + (self._received or signal.SIGINT)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with contextlib.ExitStack() as restoring:
            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) == signal.SIG_DFL:  # nohup's SIGHUP stays ignored
                    restoring.callback(signal.signal, number, signal.signal(number, self._handle))
            yield

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self._received:  # `timeout` sends it twice, which must not cut the cleanup short
            return
        self._received = number
        on_ctrl_c = signal.getsignal(signal.SIGINT)  # the compiler puts Ctrl-C off until it is safe
        (on_ctrl_c if callable(on_ctrl_c) else signal.default_int_handler)(signal.SIGINT, frame)
