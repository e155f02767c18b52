"""A worker's main loop, and the errors that it reports as what they are."""

from __future__ import annotations

import faulthandler
import importlib
import os
import socket
import sys
import traceback
from pathlib import Path
from typing import Any

from . import wire


class RefusedError(Exception):
    """The framework will not take this call. `NotImplementedError` skips one instead."""


class MisbehavedError(Exception):
    """The kernel is wrong whatever it returned."""

    def __init__(self, reason: str, cause: str | None = None) -> None:
        super().__init__(reason)
        self.cause = cause


def serve(descriptor: int) -> None:
    """The first request names a class to make; each later one calls a method of that object."""
    channel = socket.socket(fileno=descriptor)
    channel.setblocking(True)
    # A kernel's own children must not hold the channel open after a crash.
    channel.set_inheritable(False)
    os.register_at_fork(after_in_child=channel.close)
    faulthandler.enable(all_threads=False)
    worker = None
    while True:
        name, arguments = wire.receive(channel)
        try:
            if worker is None:
                worker = _worker_class(name)(**arguments)
                reply = wire.encode({"value": worker.introduce()})
            else:
                reply = wire.encode({"value": getattr(worker, name)(**arguments)})
        except Exception as error:
            reply = wire.encode(_failure(error))
        except SystemExit as error:
            # Leaving the ordinary way would wait for the kernel's threads.
            print(f"sys.exit({error.code!r})", file=sys.stderr, flush=True)
            os._exit(error.code if isinstance(error.code, int) else 1)
        wire.send(channel, reply)
        del arguments, reply


def _worker_class(name: str) -> Any:
    module, _, attribute = name.partition(":")
    return getattr(importlib.import_module(module, __package__), attribute)


def _failure(error: Exception) -> dict[str, Any]:
    if isinstance(error, MisbehavedError):
        return {"failure": "misbehaved", "reason": str(error), "cause": error.cause}
    if isinstance(error, NotImplementedError):
        return {"failure": "unsupported", "reason": str(error) or "not implemented"}
    if isinstance(error, RefusedError):
        return {"failure": "refused", "reason": str(error)}
    reason = f"{type(error).__name__}: {error}"
    frames = traceback.extract_tb(error.__traceback__)
    ours = (str(Path(__file__).parent), "<")
    theirs = [frame for frame in frames if not frame.filename.startswith(ours)]
    if theirs:
        # The innermost line of the file that was called, not of the libraries that it called.
        line = [frame.lineno for frame in theirs if frame.filename == theirs[0].filename][-1]
        reason += f" ({Path(theirs[0].filename).name}, line {line})"
    return {"failure": "error", "reason": reason}
