"""Ops that make, decode, pool and select boxes."""

from typing import Any

import numpy as np

from oprun.core.call import Call
from oprun.core.declaration import BEFORE_3, FLUID, RELEASES, SINCE_PHI, since
from oprun.core.rule import Rule
from oprun.core.tensors import FLOAT64, INT32, INT64, OPEN, Array, Meta
from oprun.core.tolerance import Tolerance
from oprun.releases.rewriting import Value
from oprun.releases.rows import (
    Behaviour,
    Effect,
    Maybe,
    Row,
    Trigger,
    computes,
    has_empty_input,
    refuses,
    strays,
)

from .building import Builder

RULES = (
    Rule("yolo_box"),
    Rule("prior_box", renames={"Boxes": "out", "Variances": "var"}),
    Rule("box_coder"),
    Rule("roi_align", renames={"ROIs": "boxes", "RoisNum": "boxes_num", "RoisLod": "offsets"}),
    Rule("multiclass_nms"),
    Rule("multiclass_nms3"),
    Rule("matrix_nms"),
)


def _is_oblong(x: Meta) -> Maybe:
    return None if OPEN in x.shape[2:] else x.shape[2] != x.shape[3]


def _stretch(x: Array) -> Array:
    return np.array([x.shape[3] / max(x.shape[2], 1), 1] * 2)


def _divided_by_height(call: Call, x: Array, img_size: Array, clip_bbox: bool) -> dict[str, Array]:
    if not x.size:
        return {}
    boxes = call.unrounded(clip_bbox=False)["boxes"] * _stretch(x)
    if clip_bbox:
        last = img_size[:, None, ::-1] - 1
        boxes = np.concatenate([np.fmax(boxes[..., :2], 0), np.fmin(boxes[..., 2:], last)], -1)
    return {"boxes": boxes.astype(x.dtype)}


def _stretched_tolerance(call: Call, x: Array) -> dict[str, Tolerance]:
    assert callable(call.kernel.tolerance)
    error = call.invoke(call.kernel.tolerance)["boxes"].error if x.size else 0
    return {"boxes": Tolerance(error * _stretch(x))}


def _samples(call: Call) -> Array:
    """How many a bin of each aligned box takes, across and down."""
    corners = call["boxes"] * call["spatial_scale"] - 0.5
    bins = np.array([call["pooled_width"], call["pooled_height"]], corners.dtype)
    return np.asarray(np.ceil((corners[:, 2:] - corners[:, :2]) / bins))


def _adapts_to_aligned_boxes(aligned: bool, sampling_ratio: int) -> bool:
    return aligned and sampling_ratio <= 0


def _nan_without_samples(call: Call, out: Array) -> Array:
    return np.where((_samples(call) == 0).any(1).reshape(-1, 1, 1, 1), np.nan, out)


def _spoilt_by_first_pixel(call: Call, x: Array, boxes: Array, out: Array) -> Array:
    """Pooling ones shows the bins that have a sample outside the map."""
    if not out.size:
        return out
    reaches_out = call.unrounded(x=np.ones(x.shape))["out"] < 1 - 1e-9
    spoilt = call.unrounded(x=x[..., :1, :1] * 0, boxes=boxes * 0, aligned=False)["out"]
    return np.where(reaches_out & np.isnan(spoilt), np.nan, out)


def _counts_in_int64(call: Call) -> bool:
    counts: Any = call.get("boxes_num", call.get("rois_num"))
    is_read = "boxes" in call or call["scores"].ndim == 2
    return is_read and counts is not None and bool(counts.dtype == INT64)


def _has_candidates(scores: Array, score_threshold: float, background_label: int) -> bool:
    is_object = np.arange(scores.shape[1]) != background_label
    return not np.all(scores[:, is_object] <= score_threshold)


def _stretched_boxes(g: Builder, x: Value, img_size: Value, clip_bbox: bool) -> Any:
    outputs = g.again(clip_bbox=False)
    height, width = (g.cast(size, x.dtype) for size in g.sizes([g.size(x, 2), g.size(x, 3)]))
    boxes = outputs["boxes"] * g.op(
        "concat", X=[width / height, g.constant(1, x.dtype)] * 2, axis=0
    )
    if clip_bbox:
        last = g.unsqueeze(g.cast(g.op("flip", X=img_size, axis=[1]), x.dtype) - 1, 1)
        near = g.binary("max", g.without_nan(g.slice(boxes, 2, 0, 2), 0), 0)
        far = g.binary("min", g.without_nan(g.slice(boxes, 2, 2, 4), 2**31), last)
        boxes = g.op("concat", X=[near, far], axis=2)
    return outputs | {"boxes": boxes}


def _with_counts(g: Builder, offsets: Value) -> Any:
    counts = g.slice(offsets, 0, 1, 2**31 - 1) - g.slice(offsets, 0, 0, -1)
    return g.again(RoisLod=None, RoisNum=g.cast(counts, INT32))


def _on_one_plane(g: Builder) -> Any:
    def plane(x: Value) -> Any:
        sizes = g.sizes([1, 1, g.size(x, 2), g.size(x, 3)])
        return g.op("fill_constant", ShapeTensorList=sizes, shape=[], dtype=x.dtype, value=0.0)

    return g.again(Input=plane(g.inputs["Input"]), Image=plane(g.inputs["Image"]))


def _with_offsets(g: Builder) -> dict[str, Value]:
    found = g.again()
    offsets = g.offsets(found["roisnum"])
    return {name: g.with_offsets(found[name], offsets) for name in ("out", "index")}


ROWS = (
    Row(
        id="DET1",
        title="yolo_box divides x by the map's width, not by its height",
        kernels=("yolo_box",),
        condition="the feature map is not square",
        when=_is_oblong,
        behaviours=(
            computes(
                FLUID,
                "divides x by the height",
                gives=_divided_by_height,
                tolerance=_stretched_tolerance,
                outputs=("boxes",),
            ),
        ),
        size="x1 and x2 change by the factor height / width: 24 and 40 become 12 and 20 on 1x2.",
        keep_old="Turn `clip_bbox` off, multiply x1 and x2 by width / height, and then clip.",
        rewrite=_stretched_boxes,
    ),
    Row(
        id="DET2",
        title="prior_box returns zeros for an empty batch",
        kernels=("prior_box",),
        condition="Input or Image has no elements",
        when=has_empty_input,
        trigger=Trigger.EMPTY,
        behaviours=(
            computes(
                since("3.1.1"),
                "returns zeros",
                gives=lambda out, var: {"out": np.zeros_like(out), "var": np.zeros_like(var)},
            ),
        ),
        keep_old="Give it zeros of shape [1, 1, height, width] for Input and Image.",
        rewrite=_on_one_plane,
    ),
    Row(
        id="DET3",
        title="roi_align no longer reads RoisLod",
        kernels=("roi_align",),
        condition="RoisLod is given, and RoisNum is not",
        when=lambda offsets, boxes_num: offsets is not None and boxes_num is None,
        about=("RoisLod",),
        behaviours=(
            computes(
                SINCE_PHI,
                "goes by the lod of ROIs",
                only=lambda boxes_lod: bool(boxes_lod),
                given=lambda: {"offsets": None},
            ),
            refuses(SINCE_PHI, "raises an error", only=lambda boxes: boxes.shape[0] != 0),
        ),
        keep_old="Give the differences of the offsets as RoisNum, in int32: [0, 2, 3] is [2, 1].",
        rewrite=_with_counts,
    ),
    Row(
        id="DET4",
        title="RoisNum in int64 is refused",
        kernels=("roi_align", "multiclass_nms3"),
        condition="RoisNum is int64",
        when=_counts_in_int64,
        behaviours=(
            refuses(BEFORE_3, only=lambda call: "scores" in call or 0 not in call["boxes"].shape),
        ),
    ),
    Row(
        id="DET5",
        title="roi_align on integers truncates its positions and weights",
        kernels=("roi_align",),
        condition="X is int32",
        when=lambda x: x.dtype == INT32,
        behaviours=(
            Behaviour(FLUID, Effect.UNMODELLED, "reads whole pixels, and divides their sum"),
            Behaviour(SINCE_PHI, Effect.UNMODELLED, "returns 0 for a bin of several samples"),
        ),
        no_rewrite="oprun has no model of either result.",
    ),
    Row(
        id="DET6",
        title="An inverted box has a negative number of samples",
        kernels=("roi_align",),
        condition="`aligned` is true, `sampling_ratio` is not positive, and a box is inverted",
        when=_adapts_to_aligned_boxes,
        when_values=lambda call: (_samples(call) < 0).any(),
        trigger=Trigger.VALUES,
        behaviours=(strays(SINCE_PHI, "asks for memory without end, and fails"),),
        explanation="oprun gives 0 for a bin without samples.",
        keep_old="Clear `aligned`, which 1.8 ignores.",
        rewrite=lambda g: g.again(aligned=False),
    ),
    Row(
        id="DET7",
        title="An empty box gives NaN",
        kernels=("roi_align",),
        condition="`aligned` is true, `sampling_ratio` is not positive, and a box has no area",
        when=_adapts_to_aligned_boxes,
        when_values=lambda call: (_samples(call) == 0).any(),
        trigger=Trigger.VALUES,
        behaviours=(computes(SINCE_PHI, "returns NaN for it", gives=_nan_without_samples),),
        explanation="oprun gives 0 for a bin without samples.",
        keep_old="Clear `aligned`, which 1.8 ignores.",
        rewrite=lambda g: g.again(aligned=False),
    ),
    Row(
        id="DET8",
        title="A sample outside the map is 0 times the first pixel",
        kernels=("roi_align",),
        condition="the first pixel of a plane is NaN or infinite",
        when_values=lambda x: not np.isfinite(x[..., 0, 0]).all(),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(
            computes(RELEASES, "returns NaN for a bin that juts out", gives=_spoilt_by_first_pixel),
        ),
    ),
    Row(
        id="DET9",
        title="matrix_nms gives counts in place of sequence offsets",
        kernels=("matrix_nms",),
        condition="always",
        behaviours=(
            computes(
                SINCE_PHI,
                "gives Out and Index no lod",
                gives=lambda: {"out_lod": None, "index_lod": None},
            ),
        ),
        size="The values stay, but nothing in them tells which image a detection is of.",
        keep_old="Set the lod with lod_reset, to the running sum of RoisNum.",
        rewrite=_with_offsets,
    ),
    Row(
        id="DET10",
        title="matrix_nms crashes if it may keep no candidate",
        kernels=("matrix_nms",),
        condition="`nms_top_k` is 0, and a score is above the threshold",
        when=lambda nms_top_k: nms_top_k == 0,
        when_values=_has_candidates,
        trigger=Trigger.VALUES,
        behaviours=(Behaviour(RELEASES, Effect.CRASHES, "crashes"),),
    ),
    Row(
        id="DET11",
        title="matrix_nms takes a NaN score for a candidate",
        kernels=("matrix_nms",),
        condition="Scores holds NaN",
        when_values=lambda scores: np.isnan(scores).any(),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(Behaviour(RELEASES, Effect.UNMODELLED, "sorts the scores in no valid order"),),
        explanation="oprun drops it, as multiclass_nms does.",
    ),
    Row(
        id="DET12",
        title="multiclass_nms refuses an image without boxes",
        kernels=("multiclass_nms",),
        condition="Scores has rank 2, and the lod of BBoxes has an empty sequence",
        when=lambda scores: scores.ndim == 2,
        when_values=lambda call: 0 in np.diff(call["bboxes_lod"][-1]),
        trigger=Trigger.EMPTY,
        behaviours=(refuses(FLUID),),
    ),
    Row(
        id="DET13",
        title="box_coder reads `variance` as float64",
        kernels=("box_coder",),
        condition="float64 boxes are decoded with the attribute `variance`",
        when=lambda prior_box, code_type, variance: (
            prior_box.dtype == FLOAT64 and code_type == "decode_center_size" and bool(variance)
        ),
        behaviours=(strays(RELEASES, "reads twice the bytes that the attribute has"),),
        keep_old="There is nothing to keep. Give the variances in PriorBoxVar.",
    ),
    Row(
        id="DET14",
        title="matrix_nms has no RoisNum yet",
        kernels=("matrix_nms",),
        condition="always",
        behaviours=(Behaviour(FLUID, Effect.OMITS, "does not write it", outputs=("roisnum",)),),
    ),
)
