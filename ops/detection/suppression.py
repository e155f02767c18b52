"""Ops that keep the best of overlapping boxes. A detection is a row of label, score and box."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from oprun.core.call import Call
from oprun.core.errors import InputError
from oprun.core.kernel import kernel
from oprun.core.known import positions
from oprun.core.slots import Lod
from oprun.core.tensors import FLOATS, INT32, INT64, OPEN, Array, DType, Meta, accumulator
from oprun.core.tolerance import SELECTED, Tolerance, rounding_error
from oprun.sampling import Draw, Sample

from ..validation import require_dtype, require_index_dtype, require_rank, require_shape
from .batches import offsets_of, random_boxes, random_offsets, require_offsets
from .overlap import overlap

_COORDINATES = (4, 8, 16, 24, 32)
"""Of a box, and of the polygons that may stand for one."""
_ORDERS_TRIED = 100


def _infer_multiclass(bboxes: Meta, scores: Meta, rois_num: Meta | None) -> dict[str, Meta]:
    """Either all classes share each image's boxes, or each row has a box for every class."""
    require_rank("bboxes", bboxes, 3)
    require_dtype("bboxes", bboxes, scores.dtype)
    first, second, coordinates = bboxes.shape
    if scores.ndim == 2:
        require_shape("bboxes", bboxes, (*scores.shape, 4))
        if rois_num is not None:
            require_rank("rois_num", rois_num, 1)
            require_index_dtype("rois_num", rois_num)
        images = OPEN if rois_num is None else rois_num.size
    else:
        require_shape("scores", scores, (first, OPEN, second))
        images = first
    if coordinates not in (OPEN, *_COORDINATES):
        raise InputError(
            f"a box in `bboxes` must have 4, 8, 16, 24 or 32 numbers, not {coordinates}"
        )
    return {
        "out": Meta((OPEN, coordinates + 2), scores.dtype),
        "index": Meta((OPEN, 1), INT32),
        "nms_rois_num": Meta((images,), INT32),
    }


def _infer_multiclass_nms(bboxes: Meta, scores: Meta) -> Meta:
    """With nothing found, even the width is another."""
    return _infer_multiclass(bboxes, scores, None)["out"].reshape((OPEN, OPEN))


def _check_rows(call: Call, scores: Array, bboxes_lod: Lod) -> None:
    if scores.ndim == 2:
        require_offsets("bboxes", offsets_of(call.get("rois_num"), bboxes_lod), len(scores))


def _best(scores: Array, count: int) -> Array:
    """Their places, or all if `count` is negative. Ranked as float32; the first of equals wins."""
    return np.argsort(-scores.astype(np.float32), kind="stable")[: count if count >= 0 else None]


def _survivors(call: Call, boxes: Array, scores: Array) -> list[int]:
    """Of one class in one image, best first. Each removes those that overlap it too much."""
    rest = np.flatnonzero(scores > call["score_threshold"])
    rest = rest[_best(scores[rest], call["nms_top_k"])]
    kept, worst = [], np.full(len(rest), -np.inf)
    limit = boxes.dtype.type(call["nms_threshold"])
    while len(rest):
        kept.append(rest[0])
        if call["nms_eta"] < 1 and limit > 0.5:
            limit *= call["nms_eta"]
        worst = np.maximum(worst[1:], overlap(boxes[rest[1:]], boxes[rest[:1]], call["normalized"]))
        rest, worst = rest[1:][worst <= limit], worst[worst <= limit]
    return kept


def _labels(call: Call, classes: int) -> list[int]:
    return [label for label in range(classes) if label != call["background_label"]]


def _detect(call: Call, boxes: Array, scores: Array, by_row: bool) -> tuple[Array, Array]:
    """The labels and rows that one image keeps, by class. Both arguments have the classes first."""
    found = [
        (label, row)
        for label in _labels(call, len(scores))
        for rows in [_survivors(call, boxes[label], scores[label])]
        for row in (sorted(rows) if by_row else rows)
    ]
    labels, rows = np.array(found, np.intp).reshape(-1, 2).T
    kept = np.sort(_best(scores[labels, rows], call["keep_top_k"]))
    return labels[kept], rows[kept]


def _multiclass(call: Call, bboxes: Array, scores: Array, starts: list[int]) -> dict[str, Array]:
    bboxes, scores = (x.astype(accumulator(call.dtype), copy=False) for x in (bboxes, scores))
    by_row, classes = scores.ndim == 2, scores.shape[1]
    if by_row:
        parts = [slice(*ends) for ends in itertools.pairwise(starts)]
        images = [(at.start, bboxes[at].swapaxes(0, 1), scores[at].T) for at in parts]
    else:
        shared = np.broadcast_to(bboxes[:, None], (*scores.shape, bboxes.shape[2]))
        images = [(n * scores.shape[2], shared[n], scores[n]) for n in range(len(scores))]
    out, index = [np.empty((0, bboxes.shape[2] + 2))], [np.empty(0, np.intp)]
    for start, boxes, own in images:
        labels, rows = _detect(call, boxes, own, by_row)
        out.append(np.column_stack([labels, own[labels, rows], boxes[labels, rows]]))
        index.append((start + rows) * classes + labels if by_row else start + rows)
    return {
        "out": np.concatenate(out),
        "index": np.concatenate(index)[:, None],
        "nms_rois_num": np.array([len(rows) for rows in out[1:]], np.intp),
    }


def _as_lod(counts: Array) -> Lod:
    return (tuple(offsets_of(counts, ())),)


def _candidates(
    draw: Draw, dtype: DType, by_row: bool = False
) -> tuple[Array, Array, dict[str, Any]]:
    """Boxes, scores, and the attributes that every kind of suppression has."""
    images, classes = draw.integer(1, 3), draw.integer(1, 4)
    count = draw.length(max(draw.budget // (4 * images * classes), 4))
    count = 0 if not draw.fills_budget and draw.flag("no boxes", 25) else count
    normalized = draw.flag("normalized")
    boxes = random_boxes(draw, (count, classes) if by_row else (images, count), 8)
    scores = draw.rng.random((count, classes) if by_row else (images, classes, count))
    kinds = ("any", "any", "any", "whole boxes", "flat boxes", "tied scores", "NaN score")
    kind = "any" if draw.smooth else draw.pick("candidates", kinds)
    if kind == "whole boxes":
        boxes = np.round(boxes)
    elif kind == "flat boxes":
        boxes = np.round(boxes / 4) * 4
    elif kind == "tied scores":
        scores = np.round(scores * 2 * count) / max(2 * count, 1)
    elif kind == "NaN score":
        scores.flat[:1] = np.nan
    limits = (100, 30) if count > 200 else (-1, -1, 100, 3, 1, -1, 2, 0)
    attrs = {
        "score_threshold": draw.pick("score_threshold", (0.0, 0.05, 0.25, 0.5, 0.5, -1.0, 2.0)),
        "nms_top_k": draw.choice(limits),
        "keep_top_k": draw.pick("keep_top_k", (-1, -1, 100, 5, 2, 1, 0)),
        "normalized": normalized,
        "background_label": draw.pick("background_label", (0, -1, -1, 1)),
    }
    return (boxes / (8 if normalized else 1)).astype(dtype), scores.astype(dtype), attrs


def _sample_multiclass(has_counts: bool, draw: Draw, dtype: DType) -> Sample:
    form = draw.pick("form", ("shared", "shared", "shared", "by row", "by row", "polygons"))
    boxes, scores, attrs = _candidates(draw, dtype, form == "by row")
    attrs["nms_threshold"] = draw.pick("nms_threshold", (0.3, 0.5, 0.7, 0.1, 0.0, 1.0))
    attrs["nms_eta"] = draw.pick("nms_eta", (1.0, 1.0, 0.9, 0.5))
    if form == "polygons":
        points = draw.choice(_COORDINATES[1:]) // 2
        angles = np.linspace(0, 2 * np.pi, points, endpoint=False)
        radii = draw.rng.uniform(1, 2, (*boxes.shape[:2], points, 1))
        centres = draw.rng.uniform(0, 3, (*boxes.shape[:2], 1, 2))
        corners = centres + radii * np.column_stack([np.cos(angles), np.sin(angles)])
        boxes = corners.reshape(*boxes.shape[:2], 2 * points).astype(dtype)
        attrs["nms_threshold"] = max(attrs["nms_threshold"], 0.1)
    inputs = {"bboxes": boxes, "scores": scores}
    if form != "by row":
        return Sample(inputs, attrs)
    starts = random_offsets(draw, draw.integer(1, 3), len(scores))
    if not has_counts or draw.flag("lod", 3):
        return Sample(inputs, attrs, lod={"bboxes": [starts]})
    counts = np.diff(starts).astype(INT64 if draw.chance(0.25) else INT32)
    return Sample(inputs | {"rois_num": counts}, attrs)


@kernel(
    infer=_infer_multiclass_nms,
    dtypes=FLOATS,
    dtype_of="scores",
    check_values=_check_rows,
    tolerance=SELECTED,
    sample=functools.partial(_sample_multiclass, False),
)
def multiclass_nms(
    call: Call,
    bboxes: Array,
    scores: Array,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float,
    nms_eta: float,
    normalized: bool,
    background_label: int,
    bboxes_lod: Lod,
) -> dict[str, Any]:
    found = _multiclass(call, bboxes, scores, offsets_of(None, bboxes_lod))
    if not len(found["out"]):
        return {"out": np.array([[-1.0]]), "out_lod": ((0, 1),)}
    return {"out": found["out"], "out_lod": _as_lod(found["nms_rois_num"])}


@kernel(
    outputs=("out", "index", "nms_rois_num"),
    infer=_infer_multiclass,
    dtypes=FLOATS,
    dtype_of="scores",
    check_values=_check_rows,
    follow=positions("index", "nms_rois_num"),
    tolerance=SELECTED,
    sample=functools.partial(_sample_multiclass, True),
)
def multiclass_nms3(
    call: Call,
    bboxes: Array,
    scores: Array,
    rois_num: Array | None,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float,
    normalized: bool,
    nms_eta: float,
    background_label: int,
    bboxes_lod: Lod,
) -> dict[str, Array]:
    return _multiclass(call, bboxes, scores, offsets_of(rois_num, bboxes_lod))


def _infer_matrix_nms(bboxes: Meta, scores: Meta) -> dict[str, Meta]:
    require_rank("scores", scores, 3)
    require_shape("bboxes", bboxes, (scores.shape[0], scores.shape[2], 4))
    out, index, counts = _infer_multiclass(bboxes, scores, None).values()
    return {"out": out, "index": index, "roisnum": counts}


def _decay(call: Call, boxes: Array) -> Array:
    """For boxes that come best first. One that is itself overlapped does less harm."""
    overlaps = np.tril(overlap(boxes[:, None], boxes[None], call["normalized"]), -1)
    suffered = np.fmax.reduce(overlaps, axis=1, initial=0)
    if call["use_gaussian"]:
        decays = np.exp((suffered**2 - overlaps**2) * call["gaussian_sigma"])
    else:
        decays = (1 - overlaps.astype(np.float64)) / (1 - suffered.astype(np.float64))
    is_better = np.tri(len(boxes), k=-1, dtype=bool)
    return np.asarray(np.fmin.reduce(decays, 1, initial=1, where=is_better), boxes.dtype)


def _ranked(scores: Array, turns: Array, count: int) -> Array:
    return np.lexsort((turns, -scores))[: count if count >= 0 else None]


def _matrix(call: Call, first_turns: Array, last_turns: Array) -> dict[str, Any]:
    """The turns, one for each score, settle ties before the decay and after it."""
    bboxes, scores = (call[n].astype(accumulator(call.dtype)) for n in ("bboxes", "scores"))
    out, index = [np.empty((0, 6))], [np.empty(0, np.intp)]
    for image, (boxes, own) in enumerate(zip(bboxes, scores, strict=True)):
        decayed = np.full_like(own, -np.inf)
        for label in _labels(call, len(own)):
            rows = np.flatnonzero(own[label] > call["score_threshold"])
            rows = rows[
                _ranked(own[label, rows], first_turns[image, label, rows], call["nms_top_k"])
            ]
            decayed[label, rows] = own[label, rows] * _decay(call, boxes[rows])
        labels, rows = np.nonzero(decayed > call["post_threshold"])
        kept = _ranked(decayed[labels, rows], last_turns[image, labels, rows], call["keep_top_k"])
        labels, rows = labels[kept], rows[kept]
        out.append(np.column_stack([labels, decayed[labels, rows], boxes[rows]]))
        index.append(image * len(boxes) + rows)
    counts = np.array([len(rows) for rows in out[1:]], np.intp)
    return {"out": np.concatenate(out), "index": np.concatenate(index)[:, None], "roisnum": counts}


def _matrix_ties(call: Call, scores: Array, actual: Mapping[str, Array]) -> Iterator[Any]:
    """Equal scores may come in any order. First the device's own is tried, and then others."""
    image, row = np.divmod(actual["index"].ravel(), max(scores.shape[2], 1))
    label = actual["out"][:, 0].astype(np.intp)
    turns = np.full(scores.shape, scores.size)
    turns.put(np.ravel_multi_index((image, label, row), scores.shape, "clip"), range(len(row)))
    has_ties = np.any(np.diff(np.sort(scores)) == 0)
    rng = np.random.default_rng(0)
    others = (rng.random(scores.shape) for _ in range(_ORDERS_TRIED * has_ties))
    for first_turns in itertools.chain([turns], others):
        found = _matrix(call, first_turns, turns)
        yield {name: found[name].astype(meta.dtype) for name, meta in call.outputs.items()}


def _matrix_tolerance(call: Call, scores: Array) -> dict[str, Tolerance]:
    """Only the score is computed. A decay divides two differences from 1."""
    largest = np.nan_to_num(np.abs(scores.astype(np.float64)), posinf=0).max(initial=0)
    return {"out": Tolerance(rounding_error(call.dtype, 32, largest * np.eye(6)[1]))}


def _sample_matrix_nms(draw: Draw, dtype: DType) -> Sample:
    use_gaussian = draw.flag("use_gaussian")
    boxes, scores, attrs = _candidates(draw, dtype)
    attrs |= {
        "use_gaussian": use_gaussian,
        "gaussian_sigma": draw.pick("gaussian_sigma", (2.0, 0.5)),
        "post_threshold": draw.pick("post_threshold", (0.0, 0.1, 0.3)),
    }
    return Sample({"bboxes": boxes, "scores": scores}, attrs)


@kernel(
    outputs=("out", "index", "roisnum"),
    infer=_infer_matrix_nms,
    dtypes=FLOATS,
    dtype_of="scores",
    follow=positions("index", "roisnum"),
    ties=_matrix_ties,
    tolerance=_matrix_tolerance,
    widens=False,
    sample=_sample_matrix_nms,
)
def matrix_nms(
    call: Call,
    bboxes: Array,
    scores: Array,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float,
    use_gaussian: bool,
    gaussian_sigma: float,
    background_label: int,
    normalized: bool,
) -> dict[str, Any]:
    """No box is removed for its overlaps. Its score decays with them."""
    in_order = np.broadcast_to(0, scores.shape)
    found = _matrix(call, in_order, in_order)
    return found | dict.fromkeys(("out_lod", "index_lod"), _as_lod(found["roisnum"]))
