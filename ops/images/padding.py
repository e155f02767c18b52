"""Ops that add a border."""

import functools
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from oprun.core.attributes import Ints
from oprun.core.errors import InputError
from oprun.core.kernel import kernel
from oprun.core.tensors import FLOATS, Array, DType, Meta, dtypes
from oprun.core.tolerance import MOVED
from oprun.sampling import Draw, Sample
from oprun.sampling.values import EXTREME

from ..validation import require_choice, require_rank

Borders: TypeAlias = Mapping[int, tuple[int, ...]]
"""By axis, how much is added before and after. A negative amount crops."""

_DTYPES = FLOATS + dtypes("int16 int32 int64 complex64 complex128")
_MODES = {
    2: ("constant", "reflect", "edge"),
    3: ("constant", "reflect", "replicate", "circular"),
}
_LAYOUTS = {2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}


def _pairs(paddings: tuple[int, ...]) -> list[tuple[int, ...]]:
    return [paddings[at : at + 2] for at in range(0, len(paddings), 2)]


def _spatial(paddings: tuple[int, ...], data_format: str) -> Borders:
    """An image's paddings start at its first axis, and a volume's at its last."""
    pairs = _pairs(paddings)
    first = 2 if data_format.startswith("NC") else 1
    return dict(enumerate(pairs[::-1] if len(pairs) == 3 else pairs, first))


def _grown(x: Meta, borders: Borders, mode: str) -> Meta:
    shape = list(x.shape)
    for axis, border in borders.items():
        if mode != "constant" and shape[axis] == 0:
            raise InputError(f"`x` is empty along axis {axis}, so `mode` {mode} has no values")
        if mode == "reflect" and any(amount >= shape[axis] for amount in border):
            raise InputError(
                f"`paddings` must be below the size {shape[axis]} to reflect, not {list(border)}"
            )
        shape[axis] += sum(border)
        if shape[axis] < 0:
            raise InputError(f"`paddings` crop more than `x` has along axis {axis}")
    return Meta(tuple(shape), x.dtype)


def _padded(x: Array, borders: Borders, mode: str, value: float) -> Array:
    if mode == "constant":
        # One more slice along each axis holds the value, and all places outside read that.
        whole = np.empty([size + (axis in borders) for axis, size in enumerate(x.shape)], x.dtype)
        whole[...] = np.array(value).astype(x.dtype)
        whole[tuple(map(slice, x.shape))] = x
    else:
        whole = x
    for axis, (before, after) in borders.items():
        size = x.shape[axis]
        at = np.arange(-before, size + after)
        if mode == "constant":
            at = np.where((at >= 0) & (at < size), at, size)
        elif mode == "reflect":
            at = size - 1 - np.abs(size - 1 - np.abs(at))
        whole = whole.take(at, axis, mode="wrap" if mode == "circular" else "clip")
    return whole


def _value(draw: Draw, dtype: DType) -> float:
    specials = (float("-inf"), float("nan"), -0.0) if dtype in FLOATS else ()
    return draw.pick(f"value among {len(specials)}", (0.0, 0.0, 0.1, -1.7, 100.0, *specials))


def _infer_pad(x: Meta, paddings: tuple[int, ...]) -> Meta:
    if len(paddings) != 2 * x.ndim or any(amount < 0 for amount in paddings):
        raise InputError(
            f"`paddings` must hold {2 * x.ndim} amounts of 0 or more, not {list(paddings)}"
        )
    return _grown(x, dict(enumerate(_pairs(paddings))), "constant")


def _sample_pad(draw: Draw, dtype: DType) -> Sample:
    shape = draw.shape(draw.rank(least=0), max(draw.budget // 2, 1))
    paddings = [0] * 2 * len(shape)
    for at in draw.rng.permutation(len(paddings))[: draw.pick("sides", (0, 1, 2, 3, 4, 4))]:
        paddings[at] = 1 if draw.fills_budget else draw.integer(1, 3)
    attrs = {"paddings": paddings, "pad_value": _value(draw, dtype)}
    return Sample({"x": draw.values(shape, dtype, EXTREME)}, attrs)


@kernel(infer=_infer_pad, dtypes=_DTYPES, tolerance=MOVED, sample=_sample_pad)
def pad(x: Array, paddings: Ints, pad_value: float) -> Array:
    borders = {axis: pair for axis, pair in enumerate(_pairs(paddings)) if any(pair)}
    return _padded(x, borders, "constant", pad_value)


def _infer_spatial(
    count: int, x: Meta, paddings: tuple[int, ...], mode: str, data_format: str
) -> Meta:
    require_rank("x", x, count + 2)
    require_choice("mode", mode, _MODES[count])
    require_choice("data_format", data_format, _LAYOUTS[count])
    if len(paddings) != 2 * count:
        raise InputError(f"`paddings` must hold {2 * count} amounts, not {len(paddings)}")
    return _grown(x, _spatial(paddings, data_format), mode)


def _sample_spatial(count: int, draw: Draw, dtype: DType) -> Sample:
    mode, layout = draw.pick("mode", _MODES[count]), draw.pick("layout", _LAYOUTS[count])
    axes = list(_spatial((0,) * 2 * count, layout))
    shape = draw.shape(count + 2, max(draw.budget // 2, 1), () if mode == "constant" else axes)
    crops, paddings = draw.flag("crop", 4), []
    for axis in axes[::-1] if count == 3 else axes:
        most = min(3, shape[axis] - 1) if mode == "reflect" or draw.fills_budget else 3
        least = -(max(shape[axis] - 1, 0) // 2) if crops else 0
        paddings += [draw.integer(least, most), draw.integer(least, most)]
    value = _value(draw, dtype)
    attrs = {"paddings": paddings, "mode": mode, "pad_value": value, "data_format": layout}
    return Sample({"x": draw.values(shape, dtype, EXTREME)}, attrs)


@kernel(
    "pad2d",
    infer=functools.partial(_infer_spatial, 2),
    dtypes=_DTYPES,
    sizes=("paddings",),
    tolerance=MOVED,
    sample=functools.partial(_sample_spatial, 2),
)
@kernel(
    "pad3d",
    infer=functools.partial(_infer_spatial, 3),
    dtypes=_DTYPES,
    sizes=("paddings",),
    tolerance=MOVED,
    sample=functools.partial(_sample_spatial, 3),
)
def pad_spatial(x: Array, paddings: Ints, mode: str, pad_value: float, data_format: str) -> Array:
    return _padded(x, _spatial(paddings, data_format), mode, pad_value)
