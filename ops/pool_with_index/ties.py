"""Mask may name any cell of a window that holds its maximum."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from oprun.kernel import implements
from oprun.tensors import Array, widen

from ..pool.reference import cells_of, spans, windows
from . import reference


@implements("max_pool2d_with_index", "max_pool3d_with_index")
def max_pool_with_index(
    x: Array, actual: Mapping[str, Array], **attrs: Any
) -> Iterator[tuple[Array, Array]]:
    out, mask = reference.max_pool_with_index(x, **attrs)
    values, plane = widen(x), x.shape[2:]
    offsets = np.arange(math.prod(plane)).reshape(plane)
    for window in windows(spans(plane, **attrs)):
        named, largest = actual["mask"][window.position], widen(out[window.position])[..., None]
        tied = (cells_of(values, window) == largest) | np.isnan(largest)
        valid = (tied & (offsets[window.cells].ravel() == named[..., None])).any(axis=-1)
        mask[window.position] = np.where(valid, named, mask[window.position])
    yield out, mask
