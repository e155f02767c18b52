"""A worker's main loop, and the errors that it reports as what they are."""

from __future__ import annotations

import faulthandler
import importlib
import os
import socket
import struct
import sys
import traceback
from pathlib import Path
from typing import Any, Callable

from . import wire


class RefusedError(Exception):
    """The framework will not take this call. `NotImplementedError` skips one instead."""


def serve(descriptor: int) -> None:
    """The first request names a class to make; each later one calls a method of that object."""
    channel = _private_channel(descriptor)
    faulthandler.enable(all_threads=False)
    name, setup, forks = wire.receive(channel)
    made = []

    def introduce() -> Any:
        made.append(_worker_class(name)(**setup))
        return made[0].introduce()

    _answer(channel, introduce, {})
    if forks:
        channel = _fork_on_demand(channel)
    while True:
        method, arguments = wire.receive(channel)
        _answer(channel, getattr(made[0], method), arguments)
        del arguments  # they may be gigabytes


def _private_channel(descriptor: int) -> socket.socket:
    """One that a kernel's own child processes cannot hold open after it has crashed."""
    channel = socket.socket(fileno=descriptor)
    channel.setblocking(True)
    channel.set_inheritable(False)
    os.register_at_fork(after_in_child=channel.close)
    return channel


def _answer(channel: socket.socket, method: Callable[..., Any], arguments: dict[str, Any]) -> None:
    try:
        reply = wire.encode({"value": method(**arguments)})
    except Exception as error:
        reply = wire.encode(_failure(error))
    except SystemExit as error:
        # Leaving the ordinary way would wait for the kernel's threads.
        print(f"sys.exit({error.code!r})", file=sys.stderr, flush=True)
        os._exit(error.code if isinstance(error.code, int) else 1)
    wire.send(channel, reply)


def _fork_on_demand(control: socket.socket) -> socket.socket:
    """Returns only in a fork, with the channel that was sent for it."""
    number = struct.Struct("i")
    while True:
        _, ancillary, _, _ = control.recvmsg(1, socket.CMSG_LEN(number.size))
        wire.receive(control)
        (descriptor,) = number.unpack(ancillary[0][2])
        pid = os.fork()
        if pid == 0:
            return _private_channel(descriptor)
        os.close(descriptor)
        wire.send(control, wire.encode(pid))
        wire.receive(control)
        wire.send(control, wire.encode(os.waitpid(pid, 0)[1]))


def _worker_class(name: str) -> Any:
    module, _, attribute = name.partition(":")
    return getattr(importlib.import_module(module, __package__), attribute)


def _failure(error: Exception) -> dict[str, Any]:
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
