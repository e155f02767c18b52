"""Reading an image or a volume at given places."""

import itertools
import math

import numpy as np

from oprun.core.call import Call
from oprun.core.errors import InputError
from oprun.core.kernel import kernel
from oprun.core.tensors import FLOATS, OPEN, Array, DType, Meta, accumulator
from oprun.core.tolerance import MOVED, Tolerance, rounding_error
from oprun.sampling import Draw, Sample
from oprun.sampling.values import EXTREME, MODERATE, SPECIALS, sprinkle

from ..validation import require_choice, require_dtype, require_shape

_MODES = ("bilinear", "nearest")
_PADDING_MODES = ("zeros", "border", "reflection")


def _infer(x: Meta, grid: Meta, mode: str, padding_mode: str) -> Meta:
    if x.ndim not in (4, 5):
        raise InputError(f"`x` must have rank 4 or 5, not {x.ndim}")
    require_choice("mode", mode, _MODES)
    require_choice("padding_mode", padding_mode, _PADDING_MODES)
    require_dtype("grid", grid, x.dtype)
    require_shape("grid", grid, (x.shape[0], *[OPEN] * (x.ndim - 2), x.ndim - 2))
    if 0 in x.shape[2:]:
        raise InputError("`x` has no pixels to read")
    return Meta((*x.shape[:2], *grid.shape[1:-1]), x.dtype)


def _in_pixels(at: Array, size: int, padding_mode: str, align_corners: bool) -> Array:
    """-1 and 1 are the centres of the outer pixels with `align_corners`, and else their edges."""
    span, margin = (size - 1, 0.0) if align_corners else (size, 0.5)
    at = (at + 1) * (span / 2) - margin
    if padding_mode == "reflection":
        within = np.abs(at + margin) % (2 * span) if span else np.zeros_like(at)
        at = np.minimum(within, 2 * span - within) - margin
    return at if padding_mode == "zeros" else np.asarray(at.clip(0, size - 1))


def _read(x: Array, pixels: list[Array]) -> Array:
    """With the channels last. A place outside reads 0."""
    bounded = list(zip(pixels, x.shape[2:], strict=True))
    inside = np.all([(at >= 0) & (at < size) for at, size in bounded], axis=0)
    images = np.arange(len(x)).reshape(-1, *[1] * len(pixels))
    places = (np.where(inside, at, 0).astype(np.intp) for at in pixels)
    return np.where(inside[..., None], np.moveaxis(x, 1, -1)[images, *places], 0)


def _tolerance(call: Call, x: Array, grid: Array, mode: str) -> Tolerance:
    """The error of a position moves the weights, and grows with the image and the coordinate."""
    if mode == "nearest":
        return MOVED
    magnitudes = np.nan_to_num(np.abs(x.astype(np.float64)), posinf=0)
    largest = magnitudes.max(tuple(range(2, x.ndim)), keepdims=True)
    far = np.nan_to_num(np.abs(grid.astype(np.float64)), posinf=0)
    far = far if call["padding_mode"] == "reflection" else np.minimum(far, 2)
    roundings = 4 + ((far + 1) * x.shape[:1:-1]).sum(-1)[:, None]
    return Tolerance(rounding_error(call.dtype, roundings, largest))


def _sample(draw: Draw, dtype: DType) -> Sample:
    count = draw.pick("axes", (2, 2, 2, 3))
    mode, padding_mode = draw.pick("mode", _MODES), draw.pick("padding", _PADDING_MODES)
    align_corners = draw.flag("align_corners")
    if draw.flag("defaults", 4):
        mode, padding_mode, align_corners = "bilinear", "zeros", True
    shape = draw.shape(count + 2, never_empty=range(2, count + 2))
    places = shape[2:]
    if draw.flag("other size", 3):
        places = draw.shape(count, max(math.prod(places), 4))
    grid = draw.rng.uniform(-1.3, 1.3, (shape[0], *places, count))
    kind = "any" if draw.smooth else draw.pick("grid", ("any", "any", "halves", "far", "special"))
    if kind == "halves":
        spans = np.maximum(np.array(shape[:1:-1]) - align_corners, 1)
        grid = np.round(grid * 1.5 * spans) / spans
    elif kind == "far":
        grid *= 5
    elif kind == "special" and draw.chance(0.5):
        sprinkle(draw.rng, grid.reshape(-1), SPECIALS[draw.choice(list(SPECIALS))])
    x = draw.values(shape, dtype, EXTREME if mode == "nearest" else MODERATE)
    attrs = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    return Sample({"x": x, "grid": grid.astype(dtype)}, attrs)


@kernel(infer=_infer, dtypes=FLOATS, tolerance=_tolerance, sample=_sample)
def grid_sample(
    call: Call, x: Array, grid: Array, mode: str, padding_mode: str, align_corners: bool
) -> Array:
    """The grid names the last axis first. Its own precision decides which pixels are read."""
    coordinates = np.moveaxis(grid.astype(accumulator(call.dtype)), -1, 0)[::-1]
    places = [
        _in_pixels(at, size, padding_mode, align_corners).astype(np.float64)
        for at, size in zip(coordinates, x.shape[2:], strict=True)
    ]
    if mode == "nearest":
        return np.moveaxis(_read(x, [np.rint(at) for at in places]), -1, 1)
    out = np.zeros(())
    for corner in itertools.product((0, 1), repeat=len(places)):
        pixels = [np.floor(at) + side for at, side in zip(places, corner, strict=True)]
        weight = np.prod(1 - np.abs(np.subtract(places, pixels)), axis=0)
        out = out + _read(x, pixels) * weight[..., None]
    return np.moveaxis(out, -1, 1)
