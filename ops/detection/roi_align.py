"""Pooling a feature map over boxes."""

import math

import numpy as np

from oprun.core.call import Call
from oprun.core.errors import InputError
from oprun.core.kernel import kernel
from oprun.core.slots import Lod
from oprun.core.tensors import FLOATS, INT32, INT64, OPEN, Array, DType, Meta, accumulator
from oprun.core.tolerance import Tolerance, rounding_error
from oprun.sampling import Draw, Sample
from oprun.sampling.values import MODERATE

from ..validation import require_dtype, require_index_dtype, require_rank, require_shape
from .batches import offsets_of, random_boxes, random_offsets, require_offsets

_FARTHEST = 1 << 20
"""In pixels of the map. A box has a sample for each."""


def _infer(
    x: Meta,
    boxes: Meta,
    boxes_num: Meta | None,
    offsets: Meta | None,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
) -> Meta:
    require_rank("x", x, 4)
    require_shape("boxes", boxes, (OPEN, 4))
    require_dtype("boxes", boxes, x.dtype)
    if boxes_num is not None:
        require_index_dtype("boxes_num", boxes_num)
        require_shape("boxes_num", boxes_num, x.shape[:1])
    elif offsets is not None:
        require_dtype("offsets", offsets, INT64)
        require_shape("offsets", offsets, (x.shape[0] + 1,))
    if not (pooled_height > 0 and pooled_width > 0 and spatial_scale > 0):
        raise InputError("`pooled_height`, `pooled_width` and `spatial_scale` must be positive")
    if 0 in x.shape[2:]:
        raise InputError("`x` has no pixels to pool")
    return Meta((boxes.shape[0], x.shape[1], pooled_height, pooled_width), x.dtype)


def _starts(boxes_num: Array | None, offsets: Array | None, boxes_lod: Lod) -> list[int]:
    return offsets_of(boxes_num, boxes_lod if offsets is None else [offsets.tolist()])


def _check_values(call: Call, x: Array, boxes: Array, spatial_scale: float) -> None:
    starts = call.invoke(_starts)
    require_offsets("boxes", starts, len(boxes))
    if "offsets" in call:
        require_offsets("boxes", call["offsets"].ravel().tolist(), len(boxes))
    if len(starts) - 1 != len(x):
        raise InputError(f"`x` has {len(x)} images, but the lod of `boxes` has {len(starts) - 1}")
    if not np.all(np.abs(boxes.astype(np.float64)) * spatial_scale < _FARTHEST):
        raise InputError(f"`boxes` must be finite, and within {_FARTHEST:,} pixels of the map")


def _images(call: Call) -> Array:
    """That of each box."""
    return np.repeat(np.arange(len(call.x)), np.diff(call.invoke(_starts)))


def _pooled(x: Array, start: Array, length: Array, bins: int, samples: int) -> Array:
    """Along axis 0, the mean of evenly spaced samples in each bin. One outside counts as 0."""
    count = samples if samples > 0 else max(math.ceil(length / bins), 0)
    within = (np.arange(count, dtype=start.dtype) + 0.5) / count
    at = start + length / bins * (np.arange(bins, dtype=start.dtype)[:, None] + within)
    inside = (at >= -1) & (at <= len(x))
    at = at.clip(0, len(x) - 1).astype(np.float64)
    low, weight = at.astype(np.intp), (at % 1)[..., None, None]
    read = x[low] * (1 - weight) + x[np.minimum(low + 1, len(x) - 1)] * weight
    return np.asarray(read.sum(1, where=inside[..., None, None]) / max(count, 1))


def _tolerance(call: Call, x: Array, boxes: Array, spatial_scale: float) -> Tolerance:
    """The error of a position moves the weights, and grows with the coordinates."""
    largest = np.nan_to_num(np.abs(x.astype(np.float64)), posinf=0).max((2, 3), keepdims=True)
    roundings = 8 + 2 * np.abs(boxes.astype(np.float64)).sum(1) * spatial_scale
    error = rounding_error(call.dtype, roundings.reshape(-1, 1, 1, 1), largest[_images(call)])
    return Tolerance(error)


def _sample(draw: Draw, dtype: DType) -> Sample:
    source = draw.pick("images by", ("lod", "lod", "RoisNum", "RoisNum", "RoisLod", "both"))
    aligned, scale = draw.flag("aligned", 3), draw.pick("scale", (1.0, 0.5, 0.0625, 0.3))
    attrs = {
        "pooled_height": draw.integer(1, 3),
        "pooled_width": draw.integer(1, 4),
        "spatial_scale": scale,
        "sampling_ratio": draw.pick("sampling_ratio", (-1, -1, 0, 1, 2, 3)),
        "aligned": aligned,
    }
    images, channels = draw.integer(1, 3), draw.length(2 + draw.budget // 10_000)
    side = math.isqrt(draw.budget // images // channels) + 1
    plane = [draw.integer(side // 3 + 1, side) for _ in range(2)]
    count = 0 if draw.flag("no boxes", 20) else draw.integer(1, 4)
    boxes = (random_boxes(draw, (count,), 1.6) - 0.3) * np.tile(plane[::-1], 2)
    kind = "any" if draw.smooth else draw.pick("boxes", ("any", "any", "whole", "flat", "inverted"))
    if kind == "whole" and scale != 0.3:
        boxes = np.round(boxes)
    elif kind in ("flat", "inverted"):
        boxes[:1, 2] = boxes[:1, 0] - 5 * (kind == "inverted")
    starts = random_offsets(draw, images, count)
    x = draw.values((images, channels, *plane), dtype, MODERATE)
    inputs = {"x": x % 1000 if dtype == INT32 else x, "boxes": (boxes / scale).astype(dtype)}
    if source in ("RoisNum", "both"):
        inputs["boxes_num"] = np.diff(starts).astype(INT64 if draw.chance(0.2) else INT32)
    if source in ("RoisLod", "both"):
        inputs["offsets"] = np.array(starts, INT64)
    return Sample(inputs, attrs, lod={"boxes": [starts]} if source == "lod" else {})


@kernel(
    infer=_infer,
    dtypes=(*FLOATS, INT32),
    check_values=_check_values,
    tolerance=_tolerance,
    widens=False,
    sample=_sample,
)
def roi_align(
    call: Call,
    x: Array,
    boxes: Array,
    boxes_num: Array | None,
    offsets: Array | None,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    boxes_lod: Lod,
) -> Array:
    """The precision of the boxes decides how many samples a bin has, and which lie outside."""
    exact = accumulator(call.dtype) if call.dtype in FLOATS else np.float64
    corners = boxes.astype(exact) * spatial_scale - (0.5 if aligned else 0)
    sides = corners[:, 2:] - corners[:, :2]
    sides = sides if aligned else np.maximum(sides, 1)
    maps = np.ascontiguousarray(np.moveaxis(x, 1, -1))
    out = np.empty((len(boxes), x.shape[1], pooled_height, pooled_width))
    for box, image in enumerate(_images(call)):
        (left, top), (width, height) = corners[box, :2], sides[box]
        rows = _pooled(maps[image], top, height, pooled_height, sampling_ratio)
        out[box] = _pooled(rows.swapaxes(0, 1), left, width, pooled_width, sampling_ratio).T
    return out
