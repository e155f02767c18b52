"""Mask may name any cell of a window that holds its maximum."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from oprun.core.tensors import Array

from ..pool.reference import spans, to_planes, windows
from . import reference


def max_pool_with_index(
    x: Array, actual: Mapping[str, Array], **attrs: Any
) -> Iterator[dict[str, Array]]:
    right = reference.max_pool_with_index(x, **attrs)
    out, mask = right["out"], right["mask"]
    planes = to_planes(x)
    maxima, named = to_planes(out), to_planes(actual["mask"])
    valid = np.zeros(named.shape, bool)
    for position, cells, _ in windows(spans(x.shape[2:], **attrs), len(planes)):
        largest = maxima[:, position, None]
        tied = (planes.take(cells, axis=1) == largest) | np.isnan(largest)
        valid[:, position] = (tied & (cells == named[:, position, None])).any(axis=-1)
    yield {"out": out, "mask": np.where(valid.reshape(mask.shape), actual["mask"], mask)}
