"""Ops that make boxes, or turn them into offsets and back. A box is x1, y1, x2, y2."""

import math
from typing import Any

import numpy as np

from oprun.core.attributes import Floats, Ints
from oprun.core.call import Call
from oprun.core.errors import InputError
from oprun.core.kernel import kernel
from oprun.core.slots import Lod
from oprun.core.tensors import FLOAT32, FLOATS, INT32, OPEN, Array, DType, Meta, accumulator
from oprun.core.tolerance import SELECTED, Tolerance, rounding_error
from oprun.sampling import Draw, Sample
from oprun.sampling.values import MODERATE

from ..validation import require_choice, require_dtype, require_rank, require_shape
from .batches import random_boxes


def _corners(centres: Array, sides: Array) -> Array:
    return np.concatenate([centres - sides / 2, centres + sides / 2], -1)


def _cells(height: int, width: int) -> Array:
    """The x and y of each."""
    return np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1)


def _infer_yolo_box(
    x: Meta,
    img_size: Meta,
    anchors: tuple[int, ...],
    class_num: int,
    downsample_ratio: int,
    iou_aware: bool,
    iou_aware_factor: float,
) -> dict[str, Meta]:
    require_rank("x", x, 4)
    if not anchors or len(anchors) % 2:
        raise InputError(f"`anchors` must hold pairs of width and height, not {list(anchors)}")
    if class_num < 1 or downsample_ratio < 1:
        raise InputError("`class_num` and `downsample_ratio` must be 1 or more")
    if iou_aware and not 0 <= iou_aware_factor <= 1:
        raise InputError(f"`iou_aware_factor` must lie in [0, 1], not {iou_aware_factor}")
    (batch, _, height, width), count = x.shape, len(anchors) // 2
    require_shape("x", x, (batch, count * (5 + class_num + iou_aware), height, width))
    require_shape("img_size", img_size, (batch, 2))
    require_dtype("img_size", img_size, INT32)
    rows = (batch, count * height * width)
    return {"boxes": Meta((*rows, 4), x.dtype), "scores": Meta((*rows, class_num), x.dtype)}


def _yolo_tolerance(call: Call, img_size: Array) -> dict[str, Tolerance]:
    true = call.unrounded(clip_bbox=False)
    ends = np.nan_to_num(np.abs(true["boxes"]), posinf=0)
    size = np.tile(np.fmax(ends[..., :2], ends[..., 2:]) + np.abs(img_size[:, None, ::-1]), 2)
    return {
        "boxes": Tolerance(rounding_error(call.dtype, 6, size)),
        "scores": Tolerance(rounding_error(call.dtype, 12, true["scores"])),
    }


def _sample_yolo_box(draw: Draw, dtype: DType) -> Sample:
    count, classes, iou_aware = draw.integer(1, 3), draw.integer(1, 4), draw.flag("iou_aware", 4)
    channels = count * (5 + classes + iou_aware)
    batch, height, width = draw.shape(3, max(draw.budget // channels, 4))
    if draw.flag("square"):
        height = width = math.isqrt(height * width)
    attrs = {
        "anchors": draw.rng.integers(1, 100, 2 * count).tolist(),
        "class_num": classes,
        "conf_thresh": draw.pick("conf_thresh", (0.01, 0.0, 0.4, 0.7)),
        "downsample_ratio": draw.pick("downsample_ratio", (32, 8, 3)),
        "clip_bbox": draw.flag("clip_bbox"),
        "scale_x_y": draw.pick("scale_x_y", (1.0, 1.05, 2.0)),
        "iou_aware": iou_aware,
        "iou_aware_factor": draw.choice([0.5, 0.3, 0.0, 1.0]) if iou_aware else 0.5,
    }
    x = draw.values((batch, channels, height, width), dtype, MODERATE)
    return Sample({"x": x, "img_size": draw.rng.integers(1, 700, (batch, 2), np.int32)}, attrs)


@kernel(
    outputs=("boxes", "scores"),
    infer=_infer_yolo_box,
    dtypes=FLOATS,
    tolerance=_yolo_tolerance,
    sample=_sample_yolo_box,
)
def yolo_box(
    call: Call,
    x: Array,
    img_size: Array,
    anchors: Ints,
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool,
    scale_x_y: float,
    iou_aware: bool,
    iou_aware_factor: float,
) -> dict[str, Array]:
    """Each anchor has the channels x, y, width, height, confidence and classes. IoUs come first."""
    (batch, _, height, width), count = x.shape, len(anchors) // 2
    raw = np.moveaxis(x[:, count * iou_aware :].reshape(batch, count, -1, height, width), 2, -1)
    squashed = 1 / (1 + np.exp(-raw))
    confidence = squashed[..., 4:5]
    if iou_aware:
        iou = 1 / (1 + np.exp(-x[:, :count, ..., None]))
        confidence = confidence ** (1 - iou_aware_factor) * iou**iou_aware_factor
    image = img_size[:, ::-1].reshape(batch, 1, 1, 1, 2)
    centres = _cells(height, width) + (squashed[..., :2] - 0.5) * scale_x_y + 0.5
    sides = np.exp(raw[..., 2:4]) * np.reshape(anchors, (count, 1, 1, 2)) / downsample_ratio
    boxes = _corners(centres, sides) * np.tile(image / (width, height), 2)
    if clip_bbox:
        boxes = np.concatenate([np.fmax(boxes[..., :2], 0), np.fmin(boxes[..., 2:], image - 1)], -1)
    is_dropped = confidence.astype(accumulator(call.dtype)) < conf_thresh
    scores = confidence * squashed[..., 5:]
    return {
        "boxes": np.where(is_dropped, 0, boxes).reshape(batch, -1, 4),
        "scores": np.where(is_dropped, 0, scores).reshape(batch, -1, class_num),
    }


def _prior_sides(
    min_sizes: tuple[float, ...],
    max_sizes: tuple[float, ...],
    aspect_ratios: tuple[float, ...],
    flip: bool,
    min_max_aspect_ratios_order: bool,
) -> list[tuple[float, float]]:
    """The width and height of each box that a cell has."""
    ratios = [1.0]
    for ratio in aspect_ratios:
        if all(abs(ratio - other) >= 1e-6 for other in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    sides = []
    for at, size in enumerate(min_sizes):
        own = [(size * math.sqrt(ratio), size / math.sqrt(ratio)) for ratio in ratios]
        if max_sizes:
            middle = math.sqrt(size * max_sizes[at])
            own.insert(1 if min_max_aspect_ratios_order else len(own), (middle, middle))
        sides += own
    return sides


def _infer_prior_box(call: Call, input: Meta, image: Meta, **attrs: Any) -> dict[str, Meta]:
    require_rank("input", input, 4)
    require_rank("image", image, 4)
    if 0 in image.shape[2:]:
        raise InputError("`image` has no pixels")
    least, most = attrs["min_sizes"], attrs["max_sizes"]
    for name in ("min_sizes", "aspect_ratios"):
        if not all(value > 0 for value in attrs[name]):
            raise InputError(f"`{name}` must be positive, not {list(attrs[name])}")
    if not least or len(attrs["variances"]) != 4:
        raise InputError("`min_sizes` must hold a size, and `variances` 4 numbers")
    if attrs["step_w"] < 0 or attrs["step_h"] < 0:
        raise InputError("`step_w` and `step_h` must not be negative")
    if most and (len(most) != len(least) or not np.greater(most, least).all()):
        raise InputError(f"`max_sizes` must hold a larger size for each of {list(least)}")
    boxes = Meta((*input.shape[2:], len(call.invoke(_prior_sides)), 4), input.dtype)
    return {"out": boxes, "var": boxes}


def _prior_tolerance(call: Call) -> dict[str, Tolerance]:
    """The sides come from attributes alone, so they are as exact as float32 for every dtype."""
    ends = np.abs(call.unrounded(clip=False)["out"])
    size = np.tile(np.maximum(ends[..., :2], ends[..., 2:]), 2)
    return {"out": Tolerance(rounding_error(FLOAT32, 4, size)), "var": SELECTED}


def _sample_prior_box(draw: Draw, dtype: DType) -> Sample:
    least = [draw.choice([2.0, 3.5, 8.0, 30.0]) for _ in range(draw.pick("sizes", (1, 1, 2, 3)))]
    ratios = ((1.0,), (2.0,), (2.0, 3.0), (2.0, 0.5, 1.0), (0.3, 0.3), ())
    step_w, step_h = draw.pick(
        "steps", ((0.0, 0.0), (0.0, 0.0), (5.0, 3.3), (4.0, 0.0), (0.0, 2.0))
    )
    attrs = {
        "min_sizes": least,
        "max_sizes": [size * 1.7 for size in least] if draw.flag("max_sizes") else [],
        "aspect_ratios": list(draw.pick("aspect_ratios", ratios)),
        "variances": draw.choice([[0.1, 0.1, 0.2, 0.2], [1.0, 2.0, 0.5, 0.3]]),
        "step_w": step_w,
        "step_h": step_h,
        "offset": draw.pick("offset", (0.5, 0.0, 0.2)),
        **{name: draw.flag(name) for name in ("flip", "clip", "min_max_aspect_ratios_order")},
    }
    batch = 0 if not draw.fills_budget and draw.flag("no images", 15) else 1
    cells = draw.shape(2, max(draw.budget // 20, 4), never_empty=(0, 1))
    pixels = draw.shape(2, never_empty=(0, 1))
    maps = {"input": (batch, 1, *cells), "image": (batch, 1, *pixels)}
    return Sample({name: np.zeros(shape, dtype) for name, shape in maps.items()}, attrs)


@kernel(
    outputs=("out", "var"),
    infer=_infer_prior_box,
    dtypes=FLOATS,
    tolerance=_prior_tolerance,
    widens=False,
    unread=lambda: ("input", "image"),
    sample=_sample_prior_box,
)
def prior_box(
    input: Array,
    image: Array,
    min_sizes: Floats,
    max_sizes: Floats,
    aspect_ratios: Floats,
    variances: Floats,
    flip: bool,
    clip: bool,
    step_w: float,
    step_h: float,
    offset: float,
    min_max_aspect_ratios_order: bool,
) -> dict[str, Array]:
    """In fractions of the image. A step counts only if the other is set too."""
    extent = np.array(image.shape[:1:-1])
    step = (step_w, step_h) if step_w and step_h else extent / input.shape[:1:-1]
    centres = (_cells(*input.shape[2:]) + offset) * step
    sides = _prior_sides(min_sizes, max_sizes, aspect_ratios, flip, min_max_aspect_ratios_order)
    boxes = _corners(centres[:, :, None] / extent, sides / extent)
    return {
        "out": boxes.clip(0, 1) if clip else boxes,
        "var": np.broadcast_to(variances, boxes.shape),
    }


_ENCODE, _DECODE = "encode_center_size", "decode_center_size"


def _infer_box_coder(
    prior_box: Meta,
    prior_box_var: Meta | None,
    target_box: Meta,
    code_type: str,
    axis: int,
    variance: tuple[float, ...],
) -> Meta:
    require_choice("code_type", code_type, (_ENCODE, _DECODE))
    require_shape("prior_box", prior_box, (OPEN, 4))
    require_dtype("target_box", target_box, prior_box.dtype)
    if prior_box_var is not None:
        require_shape("prior_box_var", prior_box_var, prior_box.shape)
        require_dtype("prior_box_var", prior_box_var, prior_box.dtype)
    if variance and (prior_box_var is not None or len(variance) != 4):
        raise InputError("`variance` must hold 4 numbers, or none if there is a `prior_box_var`")
    if axis not in (0, 1):
        raise InputError(f"`axis` must be 0 or 1, not {axis}")
    priors = prior_box.shape[0]
    if code_type == _ENCODE:
        require_shape("target_box", target_box, (OPEN, 4))
        return Meta((target_box.shape[0], priors, 4), target_box.dtype)
    require_shape("target_box", target_box, (priors, OPEN, 4) if axis else (OPEN, priors, 4))
    return target_box


def _spread(call: Call) -> Array:
    """The variances, in a shape that broadcasts to the output."""
    if "prior_box_var" not in call:
        return np.array(call["variance"] or (1.0,) * 4)
    spread: Array = call["prior_box_var"].astype(np.float64)
    return spread[:, None] if call["code_type"] == _DECODE and call["axis"] else spread


def _coder_tolerance(call: Call, code_type: str, axis: int) -> Tolerance:
    prior, target = (call[name].astype(np.float64) for name in ("prior_box", "target_box"))
    out, extra = np.abs(call.unrounded()["output_box"]), 0 if call["box_normalized"] else 1
    reach = np.abs(prior[:, :2]) + np.abs(prior[:, 2:]) + extra
    if code_type == _ENCODE:
        reach = reach + (np.abs(target[:, :2]) + np.abs(target[:, 2:]))[:, None]
        centres = reach / np.abs(prior[:, 2:] - prior[:, :2] + extra)
        size = out + np.concatenate([centres, np.ones_like(centres)], -1) / np.abs(_spread(call))
    else:
        exponent = np.abs(target * _spread(call))[..., 2:]
        reach = (reach[:, None] if axis else reach) + (out[..., :2] + out[..., 2:]) * (1 + exponent)
        size = np.tile(reach, 2)
    return Tolerance(rounding_error(call.dtype, 4, size))


def _sample_box_coder(draw: Draw, dtype: DType) -> Sample:
    code_type, axis = draw.pick("code_type", (_ENCODE, _DECODE)), draw.pick("axis", (0, 0, 1))
    normalized, source = draw.flag("normalized"), draw.pick("variance", ("input", "attribute", ""))
    rows, columns = draw.shape(2, max(draw.budget // 4, 4))
    extent = 1 if normalized else 100
    prior = random_boxes(draw, (rows if code_type == _DECODE and axis else columns,), extent)
    if not draw.smooth and draw.flag("flat prior", 6):
        prior[:1, 2] = prior[:1, 0]
    if code_type == _ENCODE:
        target = random_boxes(draw, (rows,), extent).astype(dtype)
    else:
        target = draw.values((rows, columns, 4), dtype, MODERATE)
    spread = draw.rng.uniform(0.1, 1, prior.shape).astype(dtype) if source == "input" else None
    attrs = {
        "code_type": code_type,
        "box_normalized": normalized,
        "axis": axis,
        "variance": [0.1, 0.3, 0.2, 0.5] if source == "attribute" else [],
    }
    inputs = {"prior_box": prior.astype(dtype), "prior_box_var": spread, "target_box": target}
    return Sample(inputs, attrs)


@kernel(
    outputs=("output_box",),
    infer=_infer_box_coder,
    dtypes=FLOATS,
    tolerance=_coder_tolerance,
    sample=_sample_box_coder,
)
def box_coder(
    call: Call,
    prior_box: Array,
    prior_box_var: Array | None,
    target_box: Array,
    code_type: str,
    box_normalized: bool,
    axis: int,
    variance: Floats,
    prior_box_lod: Lod,
    target_box_lod: Lod,
) -> dict[str, Any]:
    """A box in pixels includes its last one. That moves a prior's centre, but not a target's."""
    extra, lod = 0 if box_normalized else 1, target_box_lod
    if code_type == _DECODE and axis:
        prior_box, lod = prior_box[:, None], prior_box_lod
    sides = prior_box[..., 2:] - prior_box[..., :2] + extra
    centres = prior_box[..., :2] + sides / 2
    if code_type == _ENCODE:
        low, high = target_box[:, None, :2], target_box[:, None, 2:]
        codes = ((low + high) / 2 - centres) / sides, np.log(np.abs((high - low + extra) / sides))
        out = np.concatenate(codes, -1) / _spread(call)
    else:
        shift, growth = np.split(target_box * _spread(call), 2, -1)
        out = _corners(centres + shift * sides, np.exp(growth) * sides) - (0, 0, extra, extra)
    return {"output_box": out} | ({"output_box_lod": lod} if lod else {})
