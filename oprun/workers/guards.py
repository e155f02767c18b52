"""Guard bytes on both sides of a kernel's arrays, so that a write outside one shows."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
from ctypes import CFUNCTYPE, PYFUNCTYPE, c_char_p, c_size_t, c_void_p, py_object
from typing import TYPE_CHECKING, Any, Iterator, Mapping

import numpy as np

if TYPE_CHECKING:
    from .wire import Array

GUARD_BYTES = 4096
_LARGEST_GUARDED = 1 << 28
_MOST_BLOCKS = 256
"""Glue allocates a few arrays. A kernel that goes on computes in NumPy, which cannot overrun."""

# They differ, or copying one array's guard to another's would not show. As a float, the first is
# huge, so that reading it spoils a result, and the second tiny, so that adding to it changes it.
_INPUT_GUARD = b"\x7b" * GUARD_BYTES
_BLOCK_GUARD = b"\xa5" * GUARD_BYTES

_libc = ctypes.CDLL(None)
_calloc = CFUNCTYPE(c_void_p, c_size_t, c_size_t)(("calloc", _libc))
_free = CFUNCTYPE(None, c_void_p)(("free", _libc))
_IS_SANITIZED = hasattr(_libc, "__asan_init")
"""AddressSanitizer has guards of its own, and ours would hide a stray access from it."""

_Malloc = CFUNCTYPE(c_void_p, c_void_p, c_size_t)
_Calloc = CFUNCTYPE(c_void_p, c_void_p, c_size_t, c_size_t)
_Realloc = CFUNCTYPE(c_void_p, c_void_p, c_void_p, c_size_t)
_SET_HANDLER = 304
"""The place of PyDataMem_SetHandler in NumPy's C interface."""
_CAPSULE_NAME = b"mem_handler"
_new_capsule = PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class _Handler(ctypes.Structure):
    """NumPy's PyDataMem_Handler."""

    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        ("context", c_void_p),
        ("malloc", _Malloc),
        ("calloc", _Calloc),
        ("realloc", _Realloc),
        ("free", c_void_p),
    )


@functools.lru_cache(maxsize=1)
def _handler_setter() -> Any:
    """None before NumPy 1.22."""
    if np.lib.NumpyVersion(np.__version__) < "1.22.0":
        return None
    names = ("numpy._core._multiarray_umath", "numpy.core._multiarray_umath")
    capsule = next(sys.modules[name] for name in names if name in sys.modules)._ARRAY_API
    opened = PYFUNCTYPE(ctypes.POINTER(c_void_p), py_object, c_char_p)
    table = opened(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    return PYFUNCTYPE(py_object, py_object)(table[_SET_HANDLER])


def _breach(address: int, size: int, guard: bytes) -> str | None:
    """How far outside the `size` bytes at `address` something was written."""
    after = ctypes.string_at(address + size, GUARD_BYTES)
    if after != guard:
        return f"{len(after.rstrip(guard[:1]))} bytes past the end of"
    before = ctypes.string_at(address - GUARD_BYTES, GUARD_BYTES)
    if before != guard:
        return f"{len(before.lstrip(guard[:1]))} bytes before the start of"
    return None


class GuardedInputs:
    """Copies of a call's inputs, each between two guards."""

    def __init__(self, inputs: Mapping[str, Array | None]) -> None:
        self.arrays = dict(inputs)
        self._padded: dict[str, Array] = {}
        for name, x in inputs.items():
            if x is not None and x.nbytes <= _LARGEST_GUARDED and not _IS_SANITIZED:
                padded = np.full(x.nbytes + 2 * GUARD_BYTES, _INPUT_GUARD[0], np.uint8)
                copy: Array = np.ndarray(x.shape, x.dtype, padded.data, GUARD_BYTES)
                copy[...] = x
                self.arrays[name], self._padded[name] = copy, padded

    def overruns(self) -> Iterator[tuple[str, str]]:
        """How far, and the input's name."""
        for name, padded in self._padded.items():
            size = padded.size - 2 * GUARD_BYTES
            how = _breach(padded.ctypes.data + GUARD_BYTES, size, _INPUT_GUARD)
            if how:
                yield how, name


class GuardedHeap:
    """Serves NumPy's allocations during one call, so that a kernel's own outputs have guards too.

    NumPy frees arrays while an exception is on its way, when no Python may run. So freeing does
    nothing, and the blocks all go once the last of their arrays has.
    """

    def __init__(self, fill: int | None, output_bytes: int) -> None:
        self._fill = fill
        self._room = 8 * output_bytes + (1 << 24)
        self._is_wanted = output_bytes <= _LARGEST_GUARDED and not _IS_SANITIZED
        self._blocks: dict[int, int] = {}
        self._previous: object = None
        self._handler = _Handler(
            b"oprun",
            1,
            None,
            _Malloc(lambda _, size: self._allocate(size, self._fill)),
            _Calloc(lambda _, count, size: self._allocate(count * size, None)),
            _Realloc(lambda _, address, size: self._reallocate(address, size)),
            ctypes.cast(_libc.labs, c_void_p),
        )
        self._capsule = _new_capsule(ctypes.addressof(self._handler), _CAPSULE_NAME, None)
        self._unused_count = sys.getrefcount(self._capsule)

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        if not self._is_wanted or _handler_setter() is None:
            yield
            return
        _heaps[:] = [heap for heap in _heaps if not heap._release()]
        _heaps.append(self)
        self._previous = _handler_setter()(self._capsule)
        try:
            yield
        finally:
            _handler_setter()(self._previous)

    def overruns(self, named: Mapping[str, Array]) -> Iterator[tuple[str, str | None]]:
        """How far, and which of `named` lies in that block, if any does."""
        for address, size in self._blocks.items():
            how = _breach(address, size, _BLOCK_GUARD)
            if how:
                inside = (n for n, x in named.items() if 0 <= x.ctypes.data - address < size)
                yield how, next(inside, None)

    def _allocate(self, size: int, fill: int | None) -> int | None:
        start: int | None = _calloc(size + 2 * GUARD_BYTES, 1)
        if start is None:
            return None
        address = start + GUARD_BYTES
        for guard in (start, address + size):
            ctypes.memmove(guard, _BLOCK_GUARD, GUARD_BYTES)
        if fill is not None:
            ctypes.memset(address, fill, size)
        self._blocks[address] = size
        self._room -= size
        if self._room < 0 or len(self._blocks) >= _MOST_BLOCKS:
            _handler_setter()(self._previous)
        return address

    def _reallocate(self, old: int | None, size: int) -> int | None:
        address = self._allocate(size, self._fill)
        if address is not None and old is not None:
            ctypes.memmove(address, old, min(size, self._blocks[old]))
        return address

    def _release(self) -> bool:
        """Each array holds a reference to the capsule of the handler that made it."""
        if sys.getrefcount(self._capsule) > self._unused_count:
            return False
        while self._blocks:
            _free(self._blocks.popitem()[0] - GUARD_BYTES)
        return True


_heaps: list[GuardedHeap] = []
