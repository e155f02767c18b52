"""Generated calls of the convolutions and of unfold."""

import math
from typing import Any

from oprun.core.tensors import DType, Shape
from oprun.sampling import Draw, Sample
from oprun.sampling.values import EXTREME, MODERATE

from .geometry import ALGORITHMS, CHANNELS_LAST, Axis, axes_of


def _moves(draw: Draw, rank: int) -> tuple[Shape, dict[str, Any]]:
    """A filter's sizes and how it moves. Libraries have paths of their own for the plain forms."""
    form = draw.pick("window", ("any", "any", "any", "pointwise", "unpadded", "padded by 1"))
    widest = max(min(int((draw.budget / 2) ** (1 / rank)), 7 if rank == 2 else 3), 2)
    taps = tuple(1 if form == "pointwise" else draw.integer(1, widest) for _ in range(rank))
    sides = rank * draw.pick("sides", (1, 2))
    if form != "any":
        paddings = [int(form == "padded by 1")] * sides
        return taps, {"strides": [1] * rank, "dilations": [1] * rank, "paddings": paddings}
    least = -1 if draw.flag("negative paddings", 8) else 0
    return taps, {
        "strides": [draw.choice((1, 1, 2, 2, 3)) for _ in range(rank)],
        "dilations": [draw.choice((1, 1, 1, 2, 3)) for _ in range(rank)],
        "paddings": [draw.integer(least, 2) for _ in range(sides)],
    }


def _sizes(draw: Draw, rank: int, room: int) -> tuple[int, list[int]]:
    """A batch size and spatial lengths that multiply to about `room` at most."""
    batch = draw.pick("batch", (1, 1, 2, 3)) if room > 8 else 1
    lengths = list(draw.shape(rank, max(room // batch, 2), never_empty=range(rank)))
    return 0 if not draw.fills_budget and draw.flag("empty", 20) else batch, lengths


def _fitted(axis: Axis, *, transposed: bool = False) -> int:
    """The axis's length, or the least above it that leaves an output."""
    while (axis.spread if transposed else axis.windows) < 1:
        axis = axis._replace(length=axis.length + 1)
    return axis.length


def convolution(
    draw: Draw, dtype: DType, rank: int = 2, *, depthwise: bool = False, transposed: bool = False
) -> Sample:
    layouts = ("NCHW", "NHWC") if rank == 2 else ("NCDHW", "NDHWC")
    layout = draw.pick("layout", (*layouts, *layouts, "AnyLayout"))
    algorithm = draw.pick("algorithm", (*ALGORITHMS, "EXPLICIT", "EXPLICIT"))
    taps, attrs = _moves(draw, rank)
    most = min(max(int(math.sqrt(draw.budget / math.prod(taps) / 2)), 2), 24)
    groups = draw.length(most) if depthwise or draw.flag("grouped") else 1
    is_thin = depthwise and not draw.flag("wide groups", 8)
    reads = 1 if is_thin else draw.length(most // groups + 1)
    writes = draw.length(2 if is_thin else most // groups + 1)
    growth = math.prod(attrs["strides"]) if transposed else 1
    batch, lengths = _sizes(draw, rank, draw.budget // (groups * max(reads, writes * growth)))
    moves = (attrs["strides"], attrs["paddings"], attrs["dilations"], algorithm)
    lengths = [_fitted(x, transposed=transposed) for x in axes_of(tuple(lengths), taps, *moves)]
    if transposed:
        attrs |= _output_lengths(draw, axes_of(tuple(lengths), taps, *moves))
    rest = (*lengths, groups * reads) if layout in CHANNELS_LAST else (groups * reads, *lengths)
    leading = (groups * reads, writes) if transposed else (groups * writes, reads)
    inputs = {
        "x": draw.values((batch, *rest), dtype, MODERATE),
        "filter": draw.values((*leading, *taps), dtype, MODERATE),
    }
    attrs |= {"groups": groups, "data_format": layout, "padding_algorithm": algorithm}
    return Sample(inputs, attrs)


def depthwise(draw: Draw, dtype: DType) -> Sample:
    sample = convolution(draw, dtype, depthwise=True)
    fused = {"fuse_relu_before_depthwise_conv": draw.flag("relu first", 12)}
    return Sample(sample.inputs, {**sample.attrs, **fused})


def _output_lengths(draw: Draw, axes: list[Axis]) -> dict[str, list[int]]:
    attrs = {}
    if draw.flag("output_padding", 3):
        attrs["output_padding"] = [draw.integer(1, max(x.stride, x.dilation)) - 1 for x in axes]
    if draw.flag("output_size", 3):
        attrs["output_size"] = [x.spread + draw.integer(0, x.stride - 1) for x in axes]
    return attrs


def unfold(draw: Draw, dtype: DType) -> Sample:
    taps, attrs = _moves(draw, 2)
    channels = draw.length(4)
    batch, lengths = _sizes(draw, 2, draw.budget // (channels * math.prod(taps)))
    axes = axes_of(tuple(lengths), taps, attrs["strides"], attrs["paddings"], attrs["dilations"])
    paddings = [axis.before for axis in axes] + [axis.after for axis in axes]
    x = draw.values((batch, channels, *map(_fitted, axes)), dtype, EXTREME)
    return Sample({"x": x}, attrs | {"kernel_sizes": taps, "paddings": paddings})
