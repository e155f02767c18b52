"""Intersection over union, of boxes and of polygons. The leading axes broadcast."""

import numpy as np

from oprun.core.tensors import Array


def overlap(one: Array, other: Array, normalized: bool) -> Array:
    """In the boxes' own precision, since it is held against a threshold."""
    if one.shape[-1] > 4:
        return _of_polygons(one.astype(np.float64), other.astype(np.float64))
    extra = 0 if normalized else 1
    sides = np.minimum(one[..., 2:], other[..., 2:]) - np.maximum(one[..., :2], other[..., :2])
    shared = (sides + extra).prod(-1)
    apart = ((other[..., :2] > one[..., 2:]) | (other[..., 2:] < one[..., :2])).any(-1)
    return np.where(apart, 0, shared / (_area(one, extra) + _area(other, extra) - shared))


def _area(box: Array, extra: int) -> Array:
    sides = box[..., 2:] - box[..., :2]
    return np.where((sides < 0).any(-1), 0, (sides + extra).prod(-1))


def _of_polygons(one: Array, other: Array) -> Array:
    shared = _shared_area(one, other)
    union = _shared_area(one, one) + _shared_area(other, other) - shared
    return np.where(shared > 0, shared / union, 0)


def _shared_area(one: Array, other: Array) -> Array:
    """Half the signed sum, over all pairs of edges, of the area that lies between the two."""
    first, second = _edges(one)[..., :, None], _edges(other)[..., None, :]
    left = np.maximum(first[:2].min(0), second[:2].min(0))
    right = np.minimum(first[:2].max(0), second[:2].max(0))
    start, end = (_height(first, x) - _height(second, x) for x in (left, right))
    span = np.abs(start) + np.abs(end)
    gap = np.where(start * end < 0, (start**2 + end**2) / span, span) / 2
    sign = np.sign(first[1] - first[0]) * np.sign(second[1] - second[0])
    between = np.where(right > left, sign * gap * (right - left), 0)
    return np.asarray(np.abs(between.sum((-2, -1))) / 2)


def _edges(polygon: Array) -> Array:
    """Stacked as x, next x, y, next y."""
    x, y = polygon[..., ::2], polygon[..., 1::2]
    return np.stack([x, np.roll(x, -1, -1), y, np.roll(y, -1, -1)])


def _height(edge: Array, x: Array) -> Array:
    return np.asarray(edge[2] + (edge[3] - edge[2]) * (x - edge[0]) / (edge[1] - edge[0]))
