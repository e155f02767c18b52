"""Ops that keep a tensor's shape, and move or blank its elements."""

import numpy as np

from oprun.core.attributes import Ints, Longs
from oprun.core.errors import InputError
from oprun.core.kernel import kernel
from oprun.core.known import moves
from oprun.core.tensors import Array, DType, Meta, Shape, is_natural
from oprun.core.tolerance import MOVED
from oprun.sampling import Draw, Sample
from oprun.sampling.values import EXTREME

from ..validation import wrap_axis


def _some_axes(draw: Draw, rank: int) -> list[int]:
    """Perhaps none, and perhaps one twice."""
    return [draw.axis(rank) for _ in range(draw.pick("axes", (0, 1, 1, 1, 2, 3)) if rank else 0)]


def _infer_flip(x: Meta, axis: Shape) -> Meta:
    for each in axis:
        wrap_axis(each, x.ndim)
    return x


def _sample_flip(draw: Draw, dtype: DType) -> Sample:
    rank = draw.rank(least=0)
    x = draw.values(draw.shape(rank), dtype, EXTREME)
    return Sample({"x": x}, {"axis": _some_axes(draw, rank)})


@kernel(infer=_infer_flip, follow=moves("x"), tolerance=MOVED, sample=_sample_flip)
def flip(x: Array, axis: Ints) -> Array:
    """An axis that is named twice is reversed once."""
    return np.flip(x, tuple({each % x.ndim for each in axis}))


def _infer_roll(x: Meta, shifts: Shape, axis: Shape) -> Meta:
    if len(shifts) != (len(axis) or 1):
        raise InputError(
            f"`shifts` must hold one number for each of `axis` {list(axis)}, or one for a flat "
            f"roll, not {len(shifts)}"
        )
    return _infer_flip(x, axis)


def _sample_roll(draw: Draw, dtype: DType) -> Sample:
    x = draw.values(draw.shape(draw.rank(least=0)), dtype, EXTREME)
    axis = _some_axes(draw, x.ndim)
    lengths = [x.shape[each] for each in axis] or [x.size]
    shifts = [draw.integer(-2 * length - 1, 2 * length + 1) for length in lengths]
    return Sample({"x": x}, {"shifts": shifts, "axis": axis})


@kernel(
    infer=_infer_roll, sizes=("shifts",), follow=moves("x"), tolerance=MOVED, sample=_sample_roll
)
def roll(x: Array, shifts: Longs, axis: Longs) -> Array:
    return np.roll(x, shifts, axis or None)


def _infer_tril_triu(x: Meta) -> Meta:
    if x.ndim < 2:
        raise InputError(f"`x` must have rank 2 or more, not {x.ndim}")
    return x


def _sample_tril_triu(draw: Draw, dtype: DType) -> Sample:
    x = draw.values(draw.shape(draw.rank(least=2)), dtype, EXTREME)
    rows, columns = x.shape[-2:]
    diagonal = draw.integer(-rows - 1, columns + 1) if draw.flag("off the diagonal") else 0
    return Sample({"x": x}, {"diagonal": diagonal, "lower": draw.flag("lower")})


@kernel(
    infer=_infer_tril_triu,
    follow=lambda x: Meta(x.shape, x.dtype, natural=is_natural(x)),
    tolerance=MOVED,
    sample=_sample_tril_triu,
)
def tril_triu(x: Array, diagonal: int, lower: bool) -> Array:
    row, column = np.arange(x.shape[-2])[:, None], np.arange(x.shape[-1])
    kept = column - row <= diagonal if lower else column - row >= diagonal
    return np.where(kept, x, np.zeros((), x.dtype))
