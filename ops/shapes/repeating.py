"""Ops that repeat a tensor along its axes."""

import math

import numpy as np

from oprun.core.attributes import Ints
from oprun.core.errors import InputError
from oprun.core.kernel import kernel
from oprun.core.known import moves
from oprun.core.tensors import OPEN, Array, DType, Meta, Shape, differ, shape_text
from oprun.core.tolerance import MOVED
from oprun.sampling import Draw, Sample
from oprun.sampling.values import EXTREME

from ..validation import require_dtype


def _padded(sizes: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(sizes)) + sizes


def _tiled(x: Meta, times: Shape, name: str) -> Meta:
    if any(count < 0 for count in times):
        raise InputError(f"`{name}` must hold nothing below 0, not {list(times)}")
    pairs = zip(_padded(x.shape, len(times)), _padded(times, x.ndim), strict=True)
    return x.reshape(tuple(size * count for size, count in pairs))


def _repeats(draw: Draw, count: int) -> list[int]:
    times = [1] * count
    for axis in draw.rng.permutation(count)[:2]:
        times[axis] = 0 if draw.chance(0.03) else draw.integer(1, 3)
    return times


def _repeated(draw: Draw, dtype: DType, rank: int, times: list[int]) -> Array:
    room = draw.budget // max(math.prod(times), 1)
    return draw.values(draw.shape(rank, max(room, 2)), dtype, EXTREME)


def _sample_tile(draw: Draw, dtype: DType) -> Sample:
    rank = draw.rank(least=0)
    ranks = [rank, draw.integer(0, rank) if draw.flag("ranks differ") else rank]
    x_rank, count = ranks if draw.flag("fewer repeats") else ranks[::-1]
    times = _repeats(draw, count)
    return Sample({"x": _repeated(draw, dtype, x_rank, times)}, {"repeat_times": times})


@kernel(
    infer=lambda x, repeat_times: _tiled(x, repeat_times, "repeat_times"),
    sizes=("repeat_times",),
    follow=moves("x"),
    tolerance=MOVED,
    sample=_sample_tile,
)
def tile(x: Array, repeat_times: Ints) -> Array:
    return np.tile(x, repeat_times)


def _infer_legacy_expand(x: Meta, expand_times: Shape) -> Meta:
    if len(expand_times) != x.ndim or not x.ndim:
        raise InputError(
            f"`expand_times` must hold a count for each axis of `x`, which is "
            f"{shape_text(x.shape)}, not {list(expand_times)}"
        )
    return _tiled(x, expand_times, "expand_times")


def _sample_legacy_expand(draw: Draw, dtype: DType) -> Sample:
    times = _repeats(draw, draw.rank())
    return Sample({"x": _repeated(draw, dtype, len(times), times)}, {"expand_times": times})


@kernel(
    infer=_infer_legacy_expand,
    sizes=("expand_times",),
    follow=moves("x"),
    tolerance=MOVED,
    sample=_sample_legacy_expand,
)
def legacy_expand(x: Array, expand_times: Ints) -> Array:
    return np.tile(x, expand_times)


def _expanded(old: Shape, asked: Shape, name: str) -> Shape:
    """-1 keeps the size of an axis that is there."""
    added = len(asked) - len(old)
    pairs = list(zip(_padded(old, len(asked)), asked, strict=False))
    sizes = [own if size == -1 and at >= added else size for at, (own, size) in enumerate(pairs)]
    clash = any(own != 1 and size != -1 and differ(own, size) for own, size in pairs)
    if added < 0 or clash or any(size < 0 for size in sizes):
        raise InputError(f"`x`, which is {shape_text(old)}, cannot grow to `{name}` {list(asked)}")
    # Only an axis of length 1 can change.
    return tuple(
        own if own not in (1, OPEN) else size for (own, _), size in zip(pairs, sizes, strict=True)
    )


def _broadcastable(draw: Draw, dtype: DType) -> tuple[Array, Shape]:
    target = draw.shape(draw.rank(least=0))
    added = draw.integer(0, len(target)) if draw.flag("add axes") else 0
    shape = tuple(1 if draw.chance(0.5) else size for size in target[added:])
    return draw.values(shape, dtype, EXTREME), target


def _sample_expand(draw: Draw, dtype: DType) -> Sample:
    x, target = _broadcastable(draw, dtype)
    shape = list(target)
    for axis in range(-x.ndim, 0):
        if x.shape[axis] == target[axis] and draw.chance(0.4):
            shape[axis] = -1
    return Sample({"x": x}, {"shape": shape})


@kernel(
    infer=lambda x, shape: x.reshape(_expanded(x.shape, shape, "shape")),
    sizes=("shape",),
    follow=moves("x"),
    tolerance=MOVED,
    sample=_sample_expand,
)
def expand(x: Array, shape: Ints) -> Array:
    return np.broadcast_to(x, _expanded(x.shape, shape, "shape"))


def _infer_expand_as(x: Meta, y: Meta | None, target_shape: Shape) -> Meta:
    if y is None:
        if -1 in target_shape:
            raise InputError("`target_shape` holds -1, so `y` must give the shape")
        return x.reshape(_expanded(x.shape, target_shape, "target_shape"))
    if len(target_shape) != y.ndim:
        raise InputError(f"`target_shape` {list(target_shape)} must have the rank of `y`, {y.ndim}")
    return x.reshape(_expanded(x.shape, y.shape, "y"))


def _sample_expand_as(draw: Draw, dtype: DType) -> Sample:
    x, target = _broadcastable(draw, dtype)
    form = draw.pick("target", ("attribute", "both", "open", "stale"))
    y, written = None if form == "attribute" else np.zeros(target, dtype), list(target)
    if target and form in ("open", "stale"):
        written[draw.integer(0, len(target) - 1)] = -1 if form == "open" else draw.integer(1, 2)
    return Sample({"x": x, "y": y}, {"target_shape": written})


@kernel(
    infer=_infer_expand_as,
    follow=moves("x"),
    unread=lambda: ("y",),
    tolerance=MOVED,
    sample=_sample_expand_as,
)
def expand_as(x: Array, y: Array | None, target_shape: Ints) -> Array:
    return np.broadcast_to(x, target_shape if y is None else y.shape)


def _infer_meshgrid(x: list[Meta]) -> list[Meta]:
    for part in x:
        require_dtype("x", part, x[0].dtype)
        if part.ndim > 1:
            raise InputError(f"`x` must hold vectors or scalars, not {shape_text(part.shape)}")
    return [x[0].reshape(tuple(part.size for part in x))] * len(x)


def _sample_meshgrid(draw: Draw, dtype: DType) -> Sample:
    sizes = draw.shape(draw.rank())
    shapes = [() if size == 1 and draw.chance(0.15) else (size,) for size in sizes]
    return Sample({"x": [draw.values(shape, dtype, EXTREME) for shape in shapes]}, {})


@kernel(
    infer=_infer_meshgrid,
    lists=("out",),
    follow=moves("x"),
    tolerance=MOVED,
    sample=_sample_meshgrid,
)
def meshgrid(x: list[Array]) -> list[Array]:
    return list(np.meshgrid(*x, indexing="ij"))
