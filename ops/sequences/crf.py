"""crf_decoding: the likeliest tags of each sequence, by Viterbi's algorithm."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from oprun.core.errors import InputError
from oprun.core.kernel import kernel
from oprun.core.known import positions
from oprun.core.slots import Lod
from oprun.core.tensors import (
    FLOATS,
    INT64,
    Array,
    DType,
    Meta,
    accumulator,
    fits,
    shape_text,
    widen,
)
from oprun.core.tolerance import SELECTED, rounding_error
from oprun.sampling import Draw, Sample
from oprun.sampling.values import MODERATE

from ..validation import require_dtype, require_rank, require_shape
from .offsets import drawn_offsets, require_offsets, sequence_count, steps


def _infer(
    emission: Meta, emission_lod: Lod, transition: Meta, label: Meta | None, length: Meta | None
) -> Meta:
    require_rank("emission", emission, 2 if length is None else 3)
    *rows, tags = emission.shape
    if 0 in emission.shape:
        raise InputError("`emission` must not be empty")
    require_dtype("transition", transition, emission.dtype)
    require_shape("transition", transition, (tags + 2, tags))
    for name, meta, shape in (("label", label, rows), ("length", length, rows[:1])):
        if meta is not None:
            require_dtype(name, meta, INT64)
            forms = (tuple(shape), (*shape, 1), *[(1, *shape)] * (name == "length"))
            if not any(fits(meta.shape, form) for form in forms):
                raise InputError(
                    f"`{name}` must be {shape_text(shape)}, not {shape_text(meta.shape)}"
                )
    if length is None:
        sequence_count("emission", emission_lod)
    return Meta((*rows, 1)[:2], INT64)


def _check(emission: Array, emission_lod: Lod, length: Array | None) -> None:
    if length is None:
        require_offsets("emission", emission_lod)
    elif np.any((length < 0) | (length > emission.shape[1])):
        raise InputError(f"`length` must lie in [0, {emission.shape[1]}], the steps of `emission`")


def _unpadded(emission: Array, lod: Lod, length: Array | None) -> tuple[Array, Lod]:
    """Where the sequences' steps are, in the output's shape, and their offsets once end to end."""
    if length is None:
        return np.ones((len(emission), 1), bool), lod
    is_step = np.arange(emission.shape[1]) < length.reshape(-1, 1)
    return is_step, [[0, *np.cumsum(length).tolist()]]


def _viterbi(emission: Array, lod: Lod, transition: Array) -> Array:
    """The first of equal scores wins. NaN and -inf count as the lowest finite score."""
    start, end, moves = transition[0], transition[1], transition[2:]
    lowest, walk = np.finfo(transition.dtype).min, list(steps(lod))
    scores = np.zeros((len(lod[0]) - 1, len(start)), transition.dtype)
    came_from, path = np.zeros(emission.shape, INT64), np.zeros(len(emission), INT64)
    for step, (live, rows) in enumerate(walk):
        arrivals = np.fmax(scores[live, :, None] + moves, lowest)
        came_from[rows] = arrivals.argmax(axis=1)
        scores[live] = (arrivals.max(axis=1) if step else start) + emission[rows]
    tags = np.fmax(scores + end, lowest).argmax(axis=1)
    for live, rows in reversed(walk):
        path[rows] = tags[live]
        tags[live] = came_from[rows, tags[live]]
    return path


def _totals(emission: Array, lod: Lod, transition: Array, path: Array) -> Array:
    """Each sequence's score along the path."""
    totals, last = np.zeros(len(lod[0]) - 1), np.full(len(lod[0]) - 1, -2)
    for live, rows in steps(lod):
        totals[live] += transition[last[live] + 2, path[rows]] + emission[rows, path[rows]]
        last[live] = path[rows]
    return totals + np.where(last < 0, 0, transition[1, np.maximum(last, 0)])


def _equal_paths(
    emission: Array,
    emission_lod: Lod,
    transition: Array,
    label: Array | None,
    length: Array | None,
    actual: Mapping[str, Array],
) -> Iterator[Array]:
    """A device's own path, if its score is the best but for rounding."""
    is_step, lod = _unpadded(emission, emission_lod, length)
    found, tags = actual["viterbi_path"], emission.shape[-1]
    if label is not None or np.any((found < 0) | (found >= tags) | (~is_step & (found != 0))):
        return
    scores, moves = widen(emission).reshape(-1, tags)[is_step.ravel()], widen(transition)
    best = _viterbi(scores, lod, moves)
    size = _totals(np.abs(scores), lod, np.abs(moves), best)
    gap = _totals(scores, lod, moves, best) - _totals(scores, lod, moves, found[is_step])
    if np.all(np.isfinite(size) & (gap <= rounding_error(emission.dtype, 4, size))):
        yield found


def _sample(draw: Draw, dtype: DType) -> Sample:
    most = min(math.isqrt(draw.budget), 60)
    tags = draw.pick("tags", (3, 8, 9, 16, 17)) if 12 <= most < 30 else draw.length(most)
    offsets = drawn_offsets(draw, max(draw.budget // tags // max(tags // 8, 1), 4))
    lengths, is_padded = np.diff(offsets), draw.flag("padded")
    rows = (len(lengths), int(lengths.max()) + draw.integer(0, 1)) if is_padded else (offsets[-1],)
    inputs = {
        "emission": draw.values((*rows, tags), dtype, MODERATE),
        "transition": draw.values((tags + 2, tags), dtype, MODERATE),
    }
    if is_padded:
        inputs["length"] = lengths[:, None] if draw.flag("column of lengths") else lengths
    if draw.flag("label", 3):
        inputs["label"] = draw.rng.integers(tags, size=(*rows, 1)[: len(rows) + draw.integer(0, 1)])
    lod = {name: [offsets] for name in inputs if name != "transition" and not is_padded}
    return Sample(inputs, {}, lod=lod)


@kernel(
    infer=_infer,
    outputs=("viterbi_path",),
    dtypes=FLOATS,
    check_values=_check,
    follow=positions("viterbi_path"),
    ties=_equal_paths,
    tolerance=SELECTED,
    sample=_sample,
)
def crf_decoding(
    emission: Array, emission_lod: Lod, transition: Array, label: Array | None, length: Array | None
) -> Array:
    """`transition` scores the first tag, then the last, then each move from one tag to the next.

    With `label`, the result is 1 where the tag is right. With `length`, the input is padded.
    """
    is_step, lod = _unpadded(emission, emission_lod, length)
    scores = emission.reshape(-1, emission.shape[-1])[is_step.ravel()]
    # Scores that differ only by rounding decide the path, so they are summed as a kernel sums them.
    dtype, path = accumulator(emission.dtype), np.zeros(is_step.shape, INT64)
    path[is_step] = _viterbi(scores.astype(dtype), lod, transition.astype(dtype))
    return path if label is None else is_step & (path == label.reshape(path.shape))
