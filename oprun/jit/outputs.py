"""Memory for results. Page faults on fresh memory can cost as much as the kernel that fills it."""

import collections
import contextlib
import math
import weakref
from typing import TypeAlias

import numpy as np

from oprun.core.tensors import Array, Meta
from oprun.jit.values import CACHE_LINE

SMALLEST_POOLED = 128 * 1024
"""Below this, malloc reuses memory by itself."""

MOST_POOLED_BYTES = 1024**3
MOST_POOLED_BLOCKS = 6

_Lent: TypeAlias = tuple[memoryview, weakref.ref[Array]]
"""A block, and the array that every view of it keeps alive."""

# Used from any thread without a lock: a block is taken out before it is looked at.
_pool: collections.deque[_Lent] = collections.deque(maxlen=MOST_POOLED_BLOCKS)


def allocate(meta: Meta) -> Array:
    """An unset array. A large one starts on a cache line, and may reuse a result that is gone."""
    shape, dtype = meta.shape, meta.dtype
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < SMALLEST_POOLED:
        return np.empty(shape, dtype)
    block = _reuse(nbytes) or _fresh(nbytes)
    # NumPy makes `lease` the base of every view, since what lies behind it is not an array.
    lease = np.frombuffer(block, np.uint8)
    if nbytes <= MOST_POOLED_BYTES:
        _pool.append((block, weakref.ref(lease)))
    return np.ndarray(shape, dtype, lease)


def aligned_bytes(nbytes: int) -> Array:
    spacious = np.empty(nbytes + CACHE_LINE, np.uint8)
    return spacious[-spacious.ctypes.data % CACHE_LINE :][:nbytes]


def _reuse(nbytes: int) -> memoryview | None:
    for _ in range(len(_pool)):
        try:
            block, lease = lent = _pool.pop()
        except IndexError:
            break
        if len(block) == nbytes and lease() is None:
            return block
        _pool.appendleft(lent)
    return None


def _fresh(nbytes: int) -> memoryview:
    """First lets go of the idle blocks, which must not add to the peak, and of any excess."""
    room = MOST_POOLED_BYTES - nbytes
    with contextlib.suppress(IndexError):
        for _ in range(len(_pool)):
            lent = _pool.pop()
            if lent[1]() is not None and len(lent[0]) <= room:
                room -= len(lent[0])
                _pool.appendleft(lent)
            del lent
    return aligned_bytes(nbytes).data
