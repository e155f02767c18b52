"""Ops that join tensors along an axis, or split one."""

import numpy as np

from oprun.core.attributes import Ints
from oprun.core.errors import InputError
from oprun.core.kernel import kernel
from oprun.core.known import moves
from oprun.core.tensors import MAX_RANK, OPEN, Array, DType, Meta, Shape, UnknownError, differ
from oprun.core.tolerance import MOVED
from oprun.sampling import Draw, Sample
from oprun.sampling.values import EXTREME

from ..validation import require_dtype, require_shape, wrap_axis

_COUNTS = (1, 2, 2, 3, 5)
_MOST_PARTS = 100_000
"""An empty tensor has any number of them, and each takes memory."""


def _resized(x: Meta, axis: int, size: int) -> Meta:
    return x.reshape((*x.shape[:axis], size, *x.shape[axis + 1 :]))


def _common(parts: list[Meta]) -> Meta:
    """What they must all look like. A size is known if any of them has it."""
    common = parts[0]
    for part in parts:
        require_dtype("x", part, common.dtype)
        require_shape("x", part, common.shape)
        pairs = zip(common.shape, part.shape, strict=True)
        common = common.reshape(tuple(new if old is OPEN else old for old, new in pairs))
    return common


def _infer_concat(x: list[Meta], axis: int) -> Meta:
    ranks = [part.ndim for part in x]
    if 0 in ranks:
        raise InputError(f"tensor {ranks.index(0)} of `x` is a scalar, which has no axis to join")
    if len(set(ranks)) > 1:
        raise InputError(f"the tensors of `x` must have one rank, not {ranks}")
    if axis is OPEN:
        return x[0].reshape((OPEN,) * ranks[0])
    axis = wrap_axis(axis, ranks[0])
    common = _common([_resized(part, axis, OPEN) for part in x])
    return _resized(common, axis, sum(part.shape[axis] for part in x))


def _sample_concat(draw: Draw, dtype: DType) -> Sample:
    count, rank = draw.pick("count", _COUNTS), draw.rank()
    axis, parts = draw.axis(rank), []
    shape = list(draw.shape(rank, max(draw.budget // count, 1)))
    longest = shape[axis]
    for _ in range(count):
        parts.append(draw.values(tuple(shape), dtype, EXTREME))
        shape[axis] = 0 if draw.chance(0.1) else draw.length(longest)
    return Sample({"x": parts}, {"axis": axis})


@kernel(
    infer=_infer_concat, sizes=("axis",), follow=moves("x"), tolerance=MOVED, sample=_sample_concat
)
def concat(x: list[Array], axis: int) -> Array:
    return np.concatenate(x, axis)


def _infer_stack(x: list[Meta], axis: int) -> Meta:
    common = _common(x)
    axis = wrap_axis(axis, common.ndim + 1)
    return common.reshape((*common.shape[:axis], len(x), *common.shape[axis:]))


def _sample_stack(draw: Draw, dtype: DType) -> Sample:
    count, rank = draw.pick("count", _COUNTS), min(draw.rank(least=0), MAX_RANK - 1)
    shape = draw.shape(rank, max(draw.budget // count, 1))
    parts = [draw.values(shape, dtype, EXTREME) for _ in range(count)]
    return Sample({"x": parts}, {"axis": draw.axis(rank + 1)})


@kernel(infer=_infer_stack, follow=moves("x"), tolerance=MOVED, sample=_sample_stack)
def stack(x: list[Array], axis: int) -> Array:
    return np.stack(x, axis)


def _require_count(count: int) -> None:
    if not 1 <= count <= _MOST_PARTS:
        raise InputError(f"`x` can be cut into 1 to {_MOST_PARTS:,} parts, not {count:,}")


def _lengths(whole: int, sections: Shape, num: int) -> Shape:
    """`num` equal parts, or else the sections, of which one may be -1 for the rest."""
    if num and sections:
        raise InputError("give `num` or `sections`, not both")
    if not sections:
        _require_count(num)
        if whole % num > 0:
            raise InputError(f"`num` {num} does not divide the axis, whose length is {whole}")
        return (whole // num,) * num
    rest = whole - sum(length for length in sections if length != -1)
    lengths = tuple(rest if length == -1 else length for length in sections)
    if sections.count(-1) > 1 or any(n < 0 for n in lengths) or differ(sum(lengths), whole):
        raise InputError(f"`sections` {list(sections)} do not make up the axis of length {whole}")
    return lengths


def _infer_split(x: Meta, sections: Shape, axis: int, num: int) -> list[Meta]:
    if axis is OPEN:
        return [x.reshape((OPEN,) * x.ndim) for _ in _lengths(OPEN, sections, num)]
    axis = wrap_axis(axis, x.ndim)
    return [_resized(x, axis, length) for length in _lengths(x.shape[axis], sections, num)]


def _sample_split(draw: Draw, dtype: DType) -> Sample:
    count, rank = draw.pick("count", _COUNTS), draw.rank()
    axis, shape = draw.axis(rank), list(draw.shape(rank, max(draw.budget // count, 1)))
    if draw.flag("equal parts"):
        shape[axis] *= count
        return Sample(
            {"x": draw.values(tuple(shape), dtype, EXTREME)}, {"num": count, "axis": axis}
        )
    sections = [0 if draw.chance(0.05) else draw.length(shape[axis]) for _ in range(count)]
    shape[axis] = sum(sections)
    if draw.flag("infer a section"):
        sections[draw.integer(0, count - 1)] = -1
    x = draw.values(tuple(shape), dtype, EXTREME)
    return Sample({"x": x}, {"sections": sections, "axis": axis})


@kernel(
    infer=_infer_split,
    lists=("out",),
    sizes=("sections", "axis"),
    follow=moves("x"),
    tolerance=MOVED,
    sample=_sample_split,
)
def split(x: Array, sections: Ints, axis: int, num: int) -> list[Array]:
    return np.split(x, np.cumsum(_lengths(x.shape[axis], sections, num))[:-1], axis)


def _infer_unstack(x: Meta, axis: int, num: int) -> list[Meta]:
    axis = wrap_axis(axis, x.ndim)
    if differ(num, x.shape[axis]):
        raise InputError(f"`num` must be the axis's length {x.shape[axis]}, not {num}")
    _require_count(num)
    return [x.reshape(x.shape[:axis] + x.shape[axis + 1 :])] * num


def _sample_unstack(draw: Draw, dtype: DType) -> Sample:
    count, rank = draw.pick("count", _COUNTS), draw.rank()
    axis, shape = draw.axis(rank), list(draw.shape(rank - 1, max(draw.budget // count, 1)))
    shape.insert(axis % rank, count)
    return Sample({"x": draw.values(tuple(shape), dtype, EXTREME)}, {"axis": axis, "num": count})


@kernel(
    infer=_infer_unstack, lists=("out",), follow=moves("x"), tolerance=MOVED, sample=_sample_unstack
)
def unstack(x: Array, axis: int, num: int) -> list[Array]:
    return list(np.moveaxis(x, axis, 0))


def _infer_unbind(x: Meta, axis: int) -> list[Meta]:
    if (count := x.shape[wrap_axis(axis, x.ndim)]) is OPEN:
        raise UnknownError("the number of parts is left to the run")
    return _infer_unstack(x, axis, count)


def _sample_unbind(draw: Draw, dtype: DType) -> Sample:
    sample = _sample_unstack(draw, dtype)
    return Sample(sample.inputs, {"axis": sample.attrs["axis"]})


@kernel(
    infer=_infer_unbind, lists=("out",), follow=moves("x"), tolerance=MOVED, sample=_sample_unbind
)
def unbind(x: Array, axis: int) -> list[Array]:
    return list(np.moveaxis(x, axis, 0))
