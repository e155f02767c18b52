"""Resizing, padding and sampling as earlier releases did them."""

from typing import Any

import numpy as np

from oprun.core.call import Call
from oprun.core.tensors import FLOAT32, INT32, OPEN
from oprun.releases.rewriting import NoRewriteError, Substitute, Value

from ..building import Builder, Size
from ..rounding import halves_away


def _spatial_axes(call: Call) -> range:
    if call["data_format"].upper() == "NCDHW":
        raise NoRewriteError("Paddle reads its layout NCDHW as channels last")
    first = 2 if call["data_format"].upper().startswith("NC") else 1
    return range(first, first + call.x.ndim - 2)


def _scaled_sizes(g: Builder, call: Call, x: Value) -> list[Size]:
    """By the float32 product."""
    sizes: list[Size] = []
    for number, axis in enumerate(_spatial_axes(call)):
        if "Scale" in g.inputs:
            factors = g.reshape(g.inputs["Scale"], [-1])
            at = min(number, factors.shape[0] - 1)
            factor = g.slice(factors, 0, at, at + 1)
        else:
            factor = call["scale"][number] if isinstance(call["scale"], tuple) else call["scale"]
        size = g.size(x, axis)
        scaled = (g.cast(size, FLOAT32) if isinstance(size, Value) else size) * factor
        sizes.append(
            g.cast(scaled, INT32) if isinstance(scaled, Value) else int(np.float32(scaled))
        )
    return sizes


def _joined(g: Builder, sizes: list[Size]) -> Value:
    joined: Value = g.op("concat", X=g.sizes(sizes), axis=0)
    return joined


def _written(sizes: list[Size]) -> dict[str, int]:
    numbers = [-1 if isinstance(n, Value) else n for n in sizes]
    return dict(zip(("out_w", "out_h", "out_d"), numbers[::-1], strict=False))


def by_first_factor(g: Builder, scale_tensor: Value) -> Any:
    return g.again(Scale=g.slice(scale_tensor, 0, 0, 1))


def by_sizes_alone(g: Builder, call: Call, x: Value) -> Any:
    if "out_size" in call:
        return g.again(Scale=None, scale=0.0)
    sizes = _scaled_sizes(g, call, x)
    held = _joined(g, sizes) if any(isinstance(n, Value) for n in sizes) else None
    return g.again(Scale=None, scale=0.0, OutSize=held, **_written(sizes))


def with_rounded_sizes(g: Builder, call: Call, x: Value) -> Any:
    return g.again(OutSize=_joined(g, _scaled_sizes(g, call, x)))


def from_first_pixel(g: Builder, call: Call, x: Value) -> Any:
    sizes = [call.outputs["out"].shape[axis] for axis in _spatial_axes(call)]
    if OPEN in sizes:
        raise NoRewriteError("only the run tells whether an axis shrinks to one pixel")
    for axis, size in zip(_spatial_axes(call), sizes, strict=True):
        if size == 1 and x.shape[axis] != 1:
            # The second pixel has no weight, but its NaN comes through.
            second = g.op("reduce_sum", X=g.slice(x, axis, 1, 2) * 0, dim=[axis], keep_dim=True)
            x = g.slice(x, axis, 0, 1) + g.cast(second, x.dtype)
    return g.again(X=x) if "size_tensor" in call else g.again(X=x, OutSize=_joined(g, sizes))


def _as_v2(g: Builder, call: Call, scale: float) -> Any:
    return g.again(f"{call.op}_v2", scale=[scale] * (call.x.ndim - 2) * (scale > 0))


def _as_pad3d(
    g: Builder, x: Value, paddings: Any, mode: str, pad_value: float, data_format: str
) -> Value:
    top, bottom, left, right = (
        g.slice(g.inputs["Paddings"], 0, at, at + 1) if n is OPEN else n
        for at, n in enumerate(paddings)
    )
    return g.pad(
        x,
        [(top, bottom), (left, right)],
        channels_last=data_format == "NHWC",
        mode="replicate" if mode == "edge" else mode,
        value=pad_value,
    )


def with_halves_away(
    g: Builder, x: Value, grid: Value, padding_mode: str, align_corners: bool
) -> Any:
    """The grid is moved to the centres of the pixels that were read."""
    sizes = [g.size(x, axis) for axis in range(x.ndim - 1, 1, -1)]
    sides = g.cast(_joined(g, sizes), grid.dtype)
    span, margin = (sides - 1, 0.0) if align_corners else (sides, 0.5)
    at = (grid + 1) * (span / 2) - margin
    if padding_mode == "reflection":
        period = g.binary("max", span * 2, 1)
        within = g.op("elementwise_mod", X=g.op("abs", X=at + margin), Y=period)
        at = g.binary("min", within, period - within) - margin
    if padding_mode != "zeros":
        at = g.binary("min", g.binary("max", at, 0), sides - 1)
    elif x.ndim == 5:
        at = g.where((at < 0) | (at > sides - 1), -1.0, at)
    pixels = g.binary("min", g.binary("max", halves_away(g, at), -1), sides)
    return g.again(Grid=(pixels * 2 + 1) / sides - 1, padding_mode="zeros", align_corners=False)


SUBSTITUTES = (
    Substitute(
        ("bilinear_interp", "nearest_interp", "bicubic_interp", "trilinear_interp"),
        "Use its _v2, with the scale as a list.",
        _as_v2,
    ),
    Substitute(("pad2d",), "Use pad3d between unsqueeze2 and squeeze2.", _as_pad3d),
)
