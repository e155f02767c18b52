"""Ops that give a tensor another shape, or join and split tensors."""

import math

import numpy as np

from oprun.core.attributes import Longs
from oprun.core.errors import InputError
from oprun.core.kernel import kernel
from oprun.core.known import moves
from oprun.core.tensors import OPEN, Array, DType, Meta, Shape, differ, shape_text
from oprun.core.tolerance import MOVED
from oprun.sampling import Draw, Sample
from oprun.sampling.values import EXTREME

from .validation import require_dtype, require_shape, wrap_axis


def _reshaped(old: Shape, asked: Shape) -> Shape:
    """0 copies a size, and -1 takes what is left."""
    if asked.count(-1) > 1 or any(size < -1 for size in asked) or 0 in asked[len(old) :]:
        raise InputError(f"`shape` {list(asked)} is no shape for `x`, which is {shape_text(old)}")
    sizes = [old[axis] if size == 0 else size for axis, size in enumerate(asked)]
    # Copied sizes cancel, so they may be open.
    whole = math.prod(n for axis, n in enumerate(old) if asked[axis : axis + 1] != (0,))
    part = math.prod(size for size in asked if size not in (0, -1))
    if -1 in asked:
        sizes[asked.index(-1)] = whole // part
    if differ(math.prod(sizes), math.prod(old)) or (-1 in asked and whole % part > 0):
        raise InputError(f"`shape` {list(asked)} does not hold `x`, which is {shape_text(old)}")
    return tuple(sizes)


def _sample_reshape(draw: Draw, dtype: DType) -> Sample:
    old = draw.shape(draw.rank(least=0))
    asked = [max(size, 1) for size in draw.rng.permutation(old).tolist()]
    if len(asked) > 1 and draw.flag("merge"):
        asked[-2:] = [asked[-2] * asked[-1]]
    if len(asked) < 6 and draw.flag("add an axis", 3):
        asked.insert(draw.integer(0, len(asked)), 1)
    asked = [
        0 if old[at : at + 1] == (n,) and draw.chance(0.5) else n for at, n in enumerate(asked)
    ]
    if asked and draw.flag("infer a size"):
        asked[draw.integer(0, len(asked) - 1)] = -1
    asked = [0] * len(old) if 0 in old else asked
    return Sample({"x": draw.values(old, dtype, EXTREME)}, {"shape": asked})


@kernel(
    infer=lambda x, shape: x.reshape(_reshaped(x.shape, shape)),
    sizes=("shape",),
    follow=moves("x"),
    tolerance=MOVED,
    sample=_sample_reshape,
)
def reshape(x: Array, shape: Longs) -> Array:
    return x.reshape([x.shape[axis] if size == 0 else size for axis, size in enumerate(shape)])


def _infer_concat(x: list[Meta], axis: int) -> Meta:
    axis = wrap_axis(axis, x[0].ndim)
    shape = [*x[0].shape]
    shape[axis] = OPEN
    for part in x:
        require_dtype("x", part, x[0].dtype)
        require_shape("x", part, tuple(shape))
        shape = [new if old is OPEN else old for old, new in zip(shape, part.shape, strict=True)]
        shape[axis] = OPEN
    shape[axis] = sum(part.shape[axis] for part in x)
    return x[0].reshape(tuple(shape))


def _sample_concat(draw: Draw, dtype: DType) -> Sample:
    count, rank = draw.pick("count", (1, 2, 2, 3, 5)), draw.rank()
    axis, parts = draw.axis(rank), []
    shape = list(draw.shape(rank, max(draw.budget // count, 1)))
    for _ in range(count):
        parts.append(draw.values(tuple(shape), dtype, EXTREME))
        shape[axis] = 0 if draw.chance(0.1) else draw.length(shape[axis])
    return Sample({"x": parts}, {"axis": axis})


@kernel(infer=_infer_concat, follow=moves("x"), tolerance=MOVED, sample=_sample_concat)
def concat(x: list[Array], axis: int) -> Array:
    return np.concatenate(x, axis)
