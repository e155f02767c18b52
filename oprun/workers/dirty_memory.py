"""Makes newly allocated memory start out as a chosen byte, so that unwritten output shows."""

from __future__ import annotations

import contextlib
import ctypes
from typing import Iterable, Iterator

import numpy as np

_M_PERTURB = -6
_mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda option, value: 0)  # only glibc has it

# NumPy and glibc each keep up to seven freed blocks of a size, and hand them out as they are.
_KEPT_BLOCKS = 16
_LARGEST_KEPT = 1 << 11


@contextlib.contextmanager
def dirty_memory(fill: int | None, sizes: Iterable[int]) -> Iterator[None]:
    """`sizes` are those of the outputs, in bytes."""
    if fill is None:
        yield
        return
    # malloc writes the complement of the low byte; the high bit keeps the value from being 0.
    perturbed = _mallopt(_M_PERTURB, 0x100 | (fill ^ 0xFF))
    for size in sizes:
        if size <= _LARGEST_KEPT or not perturbed:
            count = _KEPT_BLOCKS if size <= _LARGEST_KEPT else 1
            for block in [np.empty(size, np.uint8) for _ in range(count)]:
                block.fill(fill)
            del block
    try:
        yield
    finally:
        _mallopt(_M_PERTURB, 0)
