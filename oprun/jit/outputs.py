"""Memory for results. Page faults on fresh memory can cost as much as the kernel that fills it."""

import collections
import contextlib
import weakref

import numpy as np

from oprun.jit.values import CACHE_LINE
from oprun.tensors import Array, Meta

SMALLEST_POOLED = 128 * 1024
"""Below this, malloc reuses memory by itself."""

MOST_IDLE_BYTES = 1024**3
MOST_IDLE_BLOCKS = 4

# Blocks come back from finalisers, at any moment on any thread, so this is used without a lock:
# only through operations that are atomic.
_idle: collections.deque[Array] = collections.deque(maxlen=MOST_IDLE_BLOCKS)


def allocate(meta: Meta) -> Array:
    """An unset array. A large one starts on a cache line, and may reuse a result that is gone."""
    nbytes = meta.nbytes
    if nbytes < SMALLEST_POOLED:
        return np.empty(*meta)
    block = _reuse(nbytes)
    if block is None:
        _idle.clear()  # The pool must never add to the peak.
        block = aligned_bytes(nbytes)
    # NumPy makes `lease` the base of every view, since what lies behind it is not an array.
    lease = np.frombuffer(block.data, np.uint8)
    weakref.finalize(lease, _take_back, block).atexit = False
    return lease.view(meta.dtype).reshape(meta.shape)


def aligned_bytes(nbytes: int) -> Array:
    spacious = np.empty(nbytes + CACHE_LINE, np.uint8)
    return spacious[-spacious.ctypes.data % CACHE_LINE :][:nbytes]


def _reuse(nbytes: int) -> Array | None:
    with contextlib.suppress(IndexError):
        for _ in range(len(_idle)):
            block = _idle.pop()
            if block.size == nbytes:
                return block
            _idle.appendleft(block)
    return None


def _take_back(block: Array) -> None:
    if block.size + sum(idle.size for idle in _idle.copy()) <= MOST_IDLE_BYTES:
        _idle.append(block)
