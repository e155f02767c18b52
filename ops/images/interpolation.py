"""Resizing. `interp_method` picks the algorithm, whatever the op is called."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from oprun.core.attributes import Floats
from oprun.core.call import Call
from oprun.core.errors import InputError
from oprun.core.kernel import Function, kernel
from oprun.core.tensors import (
    FLOAT32,
    FLOATS,
    INT32,
    OPEN,
    Array,
    DType,
    Meta,
    accumulator,
    dtypes,
    entries,
)
from oprun.core.tolerance import MOVED, Tolerance, rounding_error
from oprun.sampling import Draw, Sample
from oprun.sampling.values import EXTREME, MODERATE

from ..validation import require_choice, require_dtype, require_index_dtype, require_shape

_METHODS = {3: ("linear",), 4: ("bilinear", "nearest", "bicubic"), 5: ("trilinear", "nearest")}
_CHANNELS_FIRST = ("NCHW", "NCDHW")
_LAYOUTS = (*_CHANNELS_FIRST, "NHWC", "NDHWC", "ANYLAYOUT")
_SHARPNESS = -0.75
"""Of the cubic kernel."""


class _Axis(NamedTuple):
    at: int
    old: int
    new: int
    scale: float | None


def _scales(call: Call, count: int) -> tuple[Any, ...]:
    """One for each resized axis, or None if the sizes alone count."""
    if "size_tensor" in call:
        return (None,) * count
    if "scale_tensor" in call:
        require_dtype("scale_tensor", Meta.of(call["scale_tensor"]), FLOAT32)
        if call["scale_tensor"].ndim > 1:
            raise InputError("`scale_tensor` must have rank 0 or 1")
        name, scales = "scale_tensor", entries(call["scale_tensor"])
        scales *= count if len(scales) == 1 else 1
    elif isinstance(call["scale"], tuple) and call["scale"]:
        name, scales = "scale", call["scale"]
    else:
        return (call["scale"] if call["scale"] and call["scale"] > 0 else None,) * count
    if len(scales) != count or not all(s is OPEN or 0 < s < 2**31 for s in scales):
        raise InputError(f"`{name}` must hold {count} positive factors, not {list(scales)}")
    return scales


def _axes(call: Call) -> list[_Axis]:
    """SizeTensor overrules OutSize, which overrules a scale, which overrules the attributes."""
    count = call.x.ndim - 2
    first = 2 if call["data_format"].upper() in _CHANNELS_FIRST else 1
    old, scales = call.x.shape[first : first + count], _scales(call, count)
    if "size_tensor" in call:
        new = [size for tensor in call["size_tensor"] for size in entries(tensor)]
    elif "out_size" in call:
        new = list(entries(call["out_size"]))
    elif None not in scales:
        pairs = zip(old, scales, strict=True)
        new = [OPEN if OPEN in (n, s) else int(np.float32(n * s)) for n, s in pairs]
    else:
        new = [call["out_d"], call["out_h"], call["out_w"]][-count:]
    if len(new) != count or any(size < 1 for size in new):
        raise InputError(f"the output needs {count} sizes of 1 or more, but the call gives {new}")
    return list(map(_Axis, range(first, first + count), old, new, scales))


def _infer(
    call: Call,
    x: Meta,
    out_size: Meta | None,
    size_tensor: list[Meta] | None,
    data_format: str,
    interp_method: str,
) -> Meta:
    if x.ndim not in _METHODS:
        raise InputError(f"`x` must have rank 3, 4 or 5, not {x.ndim}")
    require_choice("interp_method", interp_method, _METHODS[x.ndim])
    require_choice("data_format", data_format.upper(), _LAYOUTS)
    if interp_method == "bicubic" and x.dtype not in FLOATS:
        raise InputError(f"bicubic resizing takes floats, but `x` is {x.dtype}")
    for size in size_tensor or ():
        require_index_dtype("size_tensor", size)
        require_shape("size_tensor", size, (1,) if size.ndim else ())
    if out_size is not None and size_tensor is None:
        require_dtype("out_size", out_size, INT32)
        require_shape("out_size", out_size, (x.ndim - 2,))
    shape = list(x.shape)
    for axis in _axes(call):
        if axis.old == 0:
            raise InputError("`x` has no pixels to resize")
        shape[axis.at] = axis.new
    return Meta(tuple(shape), x.dtype)


def _positions(call: Call, axis: _Axis) -> Array:
    """Where each output pixel lies in the input. The step is a float32 for every dtype."""
    method, pixels = call["interp_method"], np.arange(axis.new)
    if axis.new == 1:
        step = 0.0
    elif call["align_corners"]:
        step = (axis.old - 1) / (axis.new - 1)
    else:
        step = 1 / axis.scale if axis.scale else axis.old / axis.new
    step = float(np.float32(step))
    by_centres = method == "bicubic" or (method != "nearest" and call["align_mode"] == 0)
    if by_centres and not call["align_corners"]:
        return np.asarray(step * (pixels + 0.5) - 0.5)
    return (step * pixels).astype(np.float32).astype(np.float64)


def _taps(call: Call, axis: _Axis) -> list[tuple[Array, Array]]:
    """The input pixels that each output pixel blends along one axis, and their weights."""
    at = _positions(call, axis)
    if call["interp_method"] == "bicubic":
        low = np.floor(at.astype(np.float32))
        at = at.astype(accumulator(call.dtype)).astype(np.float64)
        taps = [(low + offset, _cubic(np.abs(low + offset - at))) for offset in (-1, 0, 1, 2)]
    else:
        at = np.maximum(at, 0)
        low = np.floor(at)
        if call["align_mode"] == 0 and not call["align_corners"]:
            at = (at + 0.5).astype(np.float32) - np.float32(0.5)  # integers show each rounding
        taps = [(low, 1 - (at - low)), (low + 1, at - low)]
    along = (-1, *[1] * (call.x.ndim - axis.at - 1))
    return [(_inside(pixel, axis), weight.reshape(along)) for pixel, weight in taps]


def _cubic(distance: Array) -> Array:
    near = (distance - 1) * ((_SHARPNESS + 2) * distance**2 - distance - 1)
    return np.asarray(
        np.where(distance <= 1, near, _SHARPNESS * (distance - 1) * (distance - 2) ** 2)
    )


def _inside(pixels: Array, axis: _Axis) -> Array:
    return np.asarray(pixels.clip(0, axis.old - 1).astype(np.intp))


def _blend_integers(call: Call, x: Array, axes: list[_Axis]) -> Array:
    """In float32, corner by corner. The order is Paddle's, since the sum is then truncated."""
    corners = list(itertools.product(*(_taps(call, axis) for axis in axes)))
    if len(axes) == 2:
        corners[1:3] = corners[2], corners[1]
    total = np.zeros((), np.float32)
    for corner in corners:
        term = x.astype(np.float32)
        for axis, (pixel, weight) in zip(axes, corner, strict=True):
            term = term.take(pixel, axis.at) * weight.astype(np.float32)
        total = total + term
    return total


def _resized(call: Call, x: Array) -> Array:
    axes = _axes(call)
    if all(axis.old == axis.new for axis in axes):
        return x
    if call["interp_method"] == "nearest":
        for axis in reversed(axes):
            pixels = np.floor(_positions(call, axis) + 0.5 * call["align_corners"])
            x = x.take(_inside(pixels, axis), axis.at)
        return x
    if call.dtype not in FLOATS:
        return _blend_integers(call, x, axes)
    for axis in reversed(axes):
        x = np.asarray(sum(x.take(pixel, axis.at) * weight for pixel, weight in _taps(call, axis)))
    return x


def _largest_around(call: Call, x: Array) -> Array:
    """For each output pixel, of the four input pixels along each axis that it lies amid."""
    for axis in _axes(call):
        low = np.floor(_positions(call, axis))
        around = (x.take(_inside(low + offset, axis), axis.at) for offset in (-1, 0, 1, 2))
        x = functools.reduce(np.maximum, around)
    return x


def _ties(call: Call, x: Array, actual: Mapping[str, Array]) -> Iterator[Array]:
    """On a whole position, rounding decides whether an infinite neighbour has any weight."""
    if call["interp_method"] == "nearest" or not call.has_work:
        return
    on_a_pixel: Any = False
    for axis in _axes(call):
        at = _positions(call, axis).reshape(-1, *[1] * (x.ndim - axis.at - 1))
        on_a_pixel = on_a_pixel | (np.abs(at - np.rint(at)) <= 2**-22 * (at + 1))
    is_open = on_a_pixel & _largest_around(call, ~np.isfinite(x))
    yield np.where(is_open, actual["out"], call.compute()["out"])


def _tolerance(call: Call, x: Array, interp_method: str) -> Tolerance:
    """A position is only known to float32's precision, and its error moves the weights."""
    if interp_method == "nearest":
        return MOVED
    largest = _largest_around(call, np.nan_to_num(np.abs(x.astype(np.float64)), posinf=0))
    roundings: Any = 16 if interp_method == "bicubic" else 2
    for axis in _axes(call):
        at = _positions(call, axis)
        roundings = roundings + 2 * (at + 1).reshape(-1, *[1] * (x.ndim - axis.at - 1))
    return Tolerance(rounding_error(FLOAT32, roundings, largest))


_FACTORS = (2.0, 2.0, 0.5, 1.0, 3.0, 1.5, 1.2, 0.7, 0.9, 1.4, 2.3, 0.3)


def _sample(usual: str, one_scale: bool, draw: Draw, dtype: DType) -> Sample:
    others = ["linear", "bilinear", "trilinear", "nearest", *["bicubic"] * (dtype in FLOATS)]
    method = draw.pick("other method", others) if draw.flag("misnamed", 8) else usual
    count = {"linear": 1, "trilinear": 3}.get(method, 2)
    count += method == "nearest" and draw.flag("volume", 5)
    forms = ("attributes", "scale", "scale", "Scale", "OutSize", "SizeTensor", "all")
    form = draw.pick("size from", forms)
    attrs: dict[str, Any] = {
        "interp_method": method,
        "align_corners": draw.flag("align_corners", 3),
        "align_mode": draw.pick("align_mode", (0, 1)),
    }
    batch, channels = (draw.length(2 + draw.budget // 4000 % 7) for _ in range(2))
    side = max(int((draw.budget / batch / channels / 2) ** (1 / count)), 2)
    old = [draw.integer(side // 2 if draw.fills_budget else 1, side) for _ in range(count)]
    new = [draw.choice([1, n, *(draw.integer(1, 2 * side) for _ in range(4))]) for n in old]
    factors = [draw.choice(_FACTORS) for _ in old]
    if one_scale or draw.chance(0.3):
        factors = factors[:1] * count
    if not draw.fills_budget and draw.flag("whole product", 4):
        old[-1] = 10
    inputs: dict[str, Any] = {}
    if form in ("attributes", "all"):
        attrs |= dict(zip(("out_d", "out_h", "out_w")[-count:], new, strict=True))
    if form in ("scale", "Scale", "all"):
        old = [max(n, math.ceil(1 / factor)) for n, factor in zip(old, factors, strict=True)]
        if form == "Scale":
            is_one = len(set(factors)) == 1 and draw.chance(0.8)
            factors[-1] += 0 if is_one else draw.choice([0, 1])
            inputs["scale_tensor"] = np.array(factors[:1] if is_one else factors, np.float32)
        else:
            attrs["scale"] = factors[0] if one_scale else factors
    if form == "OutSize" or (form == "all" and draw.chance(0.6)):
        inputs["out_size"] = np.array(new, np.int32)
    if form == "SizeTensor" or (form == "all" and draw.chance(0.3)):
        kind, shape = draw.choice(["int32"] * 3 + ["int64"]), draw.choice([(1,), (1,), ()])
        inputs["size_tensor"] = [np.full(shape, n, kind) for n in new]
    layouts = ("NCHW",) * 5 + ("NHWC",) * 3 + ("NCDHW", "NDHWC") * (count == 3)
    attrs["data_format"] = layout = draw.pick(f"layout of {count}", layouts)
    if not draw.fills_budget and draw.flag("empty", 25):
        batch, channels = draw.choice([(0, channels), (batch, 0)])
    whole = (batch, channels, *old) if layout in _CHANNELS_FIRST else (batch, *old, channels)
    if method == "nearest":
        x = draw.values(whole, dtype, EXTREME)
    else:
        x = draw.values(whole, dtype, MODERATE)
        x = x % 1000 if dtype.kind == "i" else x
    return Sample({"x": x, **inputs}, attrs)


def _resizes(prefix: str) -> Callable[[Function], Function]:
    """Declares a kernel for each method. They differ only in the calls that are generated."""

    def declare(reference: Function) -> Function:
        for method in ("nearest", "bilinear", "bicubic", "trilinear"):
            kernel(
                f"{prefix}{method}_interp",
                infer=_infer,
                dtypes=FLOATS + dtypes("" if method == "bicubic" else "uint8 int32 int64"),
                sizes=("out_size", "size_tensor", "scale_tensor"),
                tolerance=_tolerance,
                widens=False,
                ties=_ties,
                sample=functools.partial(_sample, method, bool(prefix)),
            )(reference)
        return reference

    return declare


@_resizes("")
def interp(
    call: Call,
    x: Array,
    out_size: Array | None,
    size_tensor: list[Array] | None,
    scale_tensor: Array | None,
    data_format: str,
    out_d: int,
    out_h: int,
    out_w: int,
    scale: Floats,
    interp_method: str,
    align_corners: bool,
    align_mode: int,
) -> Array:
    return _resized(call, x)


@_resizes("legacy_")
def legacy_interp(
    call: Call,
    x: Array,
    out_size: Array | None,
    size_tensor: list[Array] | None,
    scale_tensor: Array | None,
    data_format: str,
    out_d: int,
    out_h: int,
    out_w: int,
    scale: float,
    interp_method: str,
    align_corners: bool,
    align_mode: int,
) -> Array:
    """It has one scale for all axes, which counts if it is positive."""
    return _resized(call, x)
