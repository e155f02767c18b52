"""A coarse picture of where a tensor differs."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from oprun.core.tensors import Array, Shape
from oprun.results import HeatMap

Order: TypeAlias = Literal["C", "F"]

ROWS, COLUMNS = 12, 32
MOST_KEPT = 1 << 18
"""In a larger tensor the picture is drawn from a sample. No verdict depends on it."""
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class Places(NamedTuple):
    """Flat offsets that stand for `count_of_all` differing elements."""

    offsets: Array
    count_of_all: int


def places(start: int, wrong: Array, count: int, tensor_size: int) -> Places:
    """From one chunk's verdicts, `count` of which are true."""
    room = max(MOST_KEPT * wrong.size // tensor_size, 1)
    if count <= room:
        return Places(start + np.flatnonzero(wrong), count)
    # Steps of the golden ratio cover evenly, and never fall in step with the length of a row.
    fractions = (start + np.arange(room)) * _GOLDEN_RATIO % 1
    if count < wrong.size // 16:
        return Places(start + np.flatnonzero(wrong)[(fractions * count).astype(int)], count)
    probes = np.append((fractions * wrong.size).astype(int), wrong.argmax())
    return Places(start + probes[wrong[probes]], count)


def heat_map(
    shape: Shape, order: Order, found: Sequence[Places], *, channels_last: bool = False
) -> HeatMap | None:
    offsets = np.concatenate([each.offsets for each in found])
    weights = np.concatenate([np.full(len(kept), count / len(kept)) for kept, count in found])

    def bin_numbers(axis: int, most: int) -> Array:
        stride = math.prod(shape[:axis] if order == "F" else shape[axis + 1 :])
        return np.asarray(offsets // stride % shape[axis] * min(most, shape[axis]) // shape[axis])

    def spread(axis: int) -> tuple[float, int]:
        used = int(np.count_nonzero(np.bincount(bin_numbers(axis, COLUMNS))))
        is_channels = channels_last and axis == len(shape) - 1
        return used / min(COLUMNS, shape[axis]), 0 if is_channels else -axis

    # The axes along which the differences bunch up say the most. Among equals it is the last,
    # which for an image in either layout means its height and width.
    axes = sorted(sorted((axis for axis, size in enumerate(shape) if size > 1), key=spread)[:2])
    if not axes:
        return None
    cell, capacity = np.zeros_like(offsets), np.full(1, float(math.prod(shape)))
    for axis, most in zip(axes, (ROWS, COLUMNS)[-len(axes) :], strict=True):
        bins = min(most, shape[axis])
        cell = cell * bins + bin_numbers(axis, most)
        widths = np.diff(-(-np.arange(bins + 1) * shape[axis] // bins))
        capacity = np.outer(capacity, widths / shape[axis])
    counts = np.bincount(cell, weights, capacity.size).reshape(capacity.shape)
    # At least 1%, so that one element in millions still shows.
    percent = np.where(counts > 0, np.clip(np.round(counts / capacity * 100), 1, 100), 0)
    return HeatMap(tuple(axes), (percent / 100).tolist())
