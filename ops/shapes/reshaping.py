"""Ops that keep the elements in their order, and give them another shape."""

import math

from oprun.core.attributes import Ints, Longs
from oprun.core.errors import InputError
from oprun.core.kernel import kernel
from oprun.core.known import moves
from oprun.core.tensors import MAX_RANK, OPEN, Array, DType, Shape, UnknownError, differ, shape_text
from oprun.core.tolerance import MOVED
from oprun.sampling import Draw, Sample
from oprun.sampling.values import EXTREME

from ..validation import wrap_axis


def _reshaped(old: Shape, asked: Shape) -> Shape:
    """0 copies a size, and -1 takes what is left. Past the last axis, 0 is a size."""
    if asked.count(-1) > 1 or any(size < -1 for size in asked):
        raise InputError(f"`shape` may hold sizes, 0 and one -1, not {list(asked)}")
    copied = [axis for axis, size in enumerate(asked[: len(old)]) if size == 0]
    sizes = [old[axis] if axis in copied else size for axis, size in enumerate(asked)]
    # Copied sizes cancel, so they may be open.
    whole = math.prod(size for axis, size in enumerate(old) if axis not in copied)
    part = math.prod(size for axis, size in enumerate(asked) if axis not in copied and size != -1)
    misfit = InputError(f"`shape` {list(asked)} does not hold `x`, which is {shape_text(old)}")
    if -1 in asked:
        if part == 0 or whole % part > 0:
            raise misfit
        sizes[asked.index(-1)] = whole // part
    if differ(math.prod(sizes), math.prod(old)):
        raise misfit
    return tuple(sizes)


def _sample_reshape(draw: Draw, dtype: DType) -> Sample:
    old = draw.shape(draw.rank(least=0))
    asked = [old[axis] for axis in draw.rng.permutation(len(old))]
    if len(asked) > 1 and draw.flag("merge"):
        asked[-2:] = [asked[-2] * asked[-1]]
    if len(asked) < 6 and draw.flag("add an axis", 3):
        asked.insert(draw.integer(0, len(asked)), 1)
    if 0 in old:
        asked = [*old, 2][: min(len(old) + draw.integer(0, 1), MAX_RANK)]
    asked = [
        0 if old[at : at + 1] == (n,) and draw.chance(0.5) else n for at, n in enumerate(asked)
    ]
    if asked and draw.flag("infer a size"):
        asked[draw.integer(0, len(asked) - 1)] = -1
    return Sample({"x": draw.values(old, dtype, EXTREME)}, {"shape": asked})


@kernel(
    infer=lambda x, shape: x.reshape(_reshaped(x.shape, shape)),
    sizes=("shape",),
    follow=moves("x"),
    tolerance=MOVED,
    sample=_sample_reshape,
)
def reshape(x: Array, shape: Longs) -> Array:
    return x.reshape(_reshaped(x.shape, shape))


def _as_matrix(shape: Shape, axis: int) -> Shape:
    if not 0 <= axis <= len(shape):
        raise InputError(f"`axis` must lie in [0, {len(shape)}] for rank {len(shape)}, not {axis}")
    return math.prod(shape[:axis]), math.prod(shape[axis:])


def _sample_flatten2(draw: Draw, dtype: DType) -> Sample:
    rank = draw.rank(least=0)
    return Sample(
        {"x": draw.values(draw.shape(rank), dtype, EXTREME)}, {"axis": draw.integer(0, rank)}
    )


@kernel(
    infer=lambda x, axis: x.reshape(_as_matrix(x.shape, axis)),
    follow=moves("x"),
    tolerance=MOVED,
    sample=_sample_flatten2,
)
def flatten2(x: Array, axis: int) -> Array:
    return x.reshape(_as_matrix(x.shape, axis))


def _flattened(shape: Shape, start_axis: int, stop_axis: int) -> Shape:
    """A scalar counts as a vector."""
    first = wrap_axis(start_axis, len(shape) or 1, "start_axis")
    last = wrap_axis(stop_axis, len(shape) or 1, "stop_axis")
    if first > last:
        raise InputError(f"`start_axis` {start_axis} lies after `stop_axis` {stop_axis}")
    return (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :])


def _sample_flatten(draw: Draw, dtype: DType) -> Sample:
    shape = draw.shape(draw.rank(least=0))
    rank = len(shape) or 1
    first, last = sorted((draw.axis(rank), draw.axis(rank)), key=lambda axis: axis % rank)
    return Sample(
        {"x": draw.values(shape, dtype, EXTREME)}, {"start_axis": first, "stop_axis": last}
    )


@kernel(
    infer=lambda x, start_axis, stop_axis: x.reshape(_flattened(x.shape, start_axis, stop_axis)),
    follow=moves("x"),
    tolerance=MOVED,
    sample=_sample_flatten,
)
def flatten(x: Array, start_axis: int, stop_axis: int) -> Array:
    return x.reshape(_flattened(x.shape, start_axis, stop_axis))


def _squeezed(shape: Shape, axes: Shape) -> Shape:
    """No axes means all. One that is longer than 1 stays."""
    named = {wrap_axis(axis, len(shape) or 1, "axes") for axis in axes} or range(len(shape))
    if any(size is OPEN for axis, size in enumerate(shape) if axis in named):
        raise UnknownError("an axis of open size is dropped only if that size is 1")
    return tuple(size for axis, size in enumerate(shape) if size != 1 or axis not in named)


def _sample_squeeze(draw: Draw, dtype: DType) -> Sample:
    shape = [1 if draw.chance(0.4) else size for size in draw.shape(draw.rank(least=0))]
    axes = [draw.axis(len(shape) or 1) for _ in range(draw.pick("axes", (0, 1, 1, 1, 2, 3)))]
    if shape and not draw.flag("a long axis", 4):
        for axis in axes:
            shape[axis] = 1
    return Sample({"x": draw.values(tuple(shape), dtype, EXTREME)}, {"axes": axes})


@kernel(
    infer=lambda x, axes: x.reshape(_squeezed(x.shape, axes)),
    follow=moves("x"),
    tolerance=MOVED,
    sample=_sample_squeeze,
)
def squeeze(x: Array, axes: Ints) -> Array:
    return x.reshape(_squeezed(x.shape, axes))


def _unsqueezed(shape: Shape, axes: Shape) -> Shape:
    """Each axis counts in the shape that those before it have left."""
    if OPEN in axes:
        return (OPEN,) * (len(shape) + len(axes))
    sizes = list(shape)
    for axis in axes:
        sizes.insert(wrap_axis(axis, len(sizes) + 1, "axes"), 1)
    return tuple(sizes)


def _sample_unsqueeze(draw: Draw, dtype: DType) -> Sample:
    count = draw.pick("axes", (0, 1, 1, 1, 1, 2, 2, 3))
    rank = max(draw.rank(least=0) - count, 0)
    axes = [draw.axis(rank + 1 + place) for place in range(count)]
    return Sample({"x": draw.values(draw.shape(rank), dtype, EXTREME)}, {"axes": axes})


@kernel(
    infer=lambda x, axes: x.reshape(_unsqueezed(x.shape, axes)),
    sizes=("axes",),
    follow=moves("x"),
    tolerance=MOVED,
    sample=_sample_unsqueeze,
)
def unsqueeze(x: Array, axes: Ints) -> Array:
    return x.reshape(_unsqueezed(x.shape, axes))
