"""Messages between oprun and a worker: JSON, followed by the bytes of the arrays in it."""

from __future__ import annotations

import functools
import importlib
import json
import socket
import struct
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    Array = np.ndarray[Any, Any]

_LENGTH = struct.Struct("<Q")
_ARRAY_KEY = "\0array"
_LONGEST_TEXT = 1 << 30


def bytes_of(array: Array) -> Array:
    """A flat view of a C-ordered array's memory."""
    return array.reshape(-1).view(np.uint8)


@functools.lru_cache(maxsize=64)
def _dtype_name(dtype: np.dtype[Any]) -> str:
    if dtype.kind not in "biufc" and dtype.name != "bfloat16":
        raise TypeError(f"an array of {dtype} does not hold numbers")
    return dtype.name


def dtype_named(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        importlib.import_module("ml_dtypes")  # teaches NumPy the name
    dtype = np.dtype(name)
    _dtype_name(dtype)
    return dtype


def encode(message: Any) -> list[bytes | Array]:
    """The pieces to send. Raises `TypeError` for what is neither JSON nor an array of numbers."""
    buffers: list[bytes | Array] = []

    def set_aside(value: object) -> object:
        if not isinstance(value, (np.ndarray, np.generic)):
            raise TypeError(f"a {type(value).__name__} cannot be sent to another process")
        name = _dtype_name(value.dtype)
        buffers.append(bytes_of(np.asarray(value, dtype=dtype_named(name), order="C")))
        return {_ARRAY_KEY: [name, value.shape]}

    text = json.dumps(message, default=set_aside).encode()
    return [_LENGTH.pack(len(text)) + text, *buffers]


def send(channel: socket.socket, pieces: list[bytes | Array]) -> None:
    for piece in pieces:
        # Not `sendall`, whose timeout would cover the whole of a huge tensor.
        rest = memoryview(piece) if isinstance(piece, bytes) else piece.data
        while rest:
            rest = rest[channel.send(rest) :]


def receive(channel: socket.socket) -> Any:
    """Raises `EOFError` if the other side has gone, and `ValueError` for what is no message."""

    def read(shape: Any, dtype: Any = np.uint8) -> Array:
        array = np.empty(shape, dtype)
        rest = bytes_of(array).data
        while rest:
            count = channel.recv_into(rest)
            if not count:
                raise EOFError
            rest = rest[count:]
        return array

    def restore(entry: dict[str, Any]) -> Any:
        if _ARRAY_KEY not in entry:
            return entry
        name, shape = entry[_ARRAY_KEY]
        return read(shape, dtype_named(name))

    (length,) = _LENGTH.unpack(read(_LENGTH.size).data)
    if length > _LONGEST_TEXT:
        raise ValueError("not a message")
    return json.loads(read(length).tobytes(), object_hook=restore)
