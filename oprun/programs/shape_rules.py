"""How the usual ops of a model carry sizes along. Each rule serves both formats.

A rule returns the shape of the op's main output, or a `Fact` if it knows its values too. It may
raise on anything that it does not expect, which only leaves the output as it was declared.
"""

import math
from collections.abc import Callable, Iterable
from itertools import zip_longest
from typing import Any, TypeAlias

from oprun.core.tensors import OPEN, Shape

from .facts import MOST_NUMBERS, Fact, Numbers, Step, UnknownError

ShapeRule: TypeAlias = Callable[[Step], Shape | Fact]
RULES: dict[str, ShapeRule] = {}


def _rule(names: str) -> Callable[[ShapeRule], ShapeRule]:
    def register(function: ShapeRule) -> ShapeRule:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


def _where_known(function: Callable[..., Any], *sizes: Any) -> int:
    return OPEN if any(size is None or size == OPEN for size in sizes) else int(function(*sizes))


def _product(sizes: Iterable[int]) -> int:
    return _where_known(lambda *known: math.prod(known), *sizes)


def _channels_last(step: Step) -> bool:
    return step.op.attr("data_format", step.op.attr("data_layout")) in ("NHWC", "NDHWC")


def _spatial(step: Step) -> Shape:
    return step.shape()[1:-1] if _channels_last(step) else step.shape()[2:]


def _with_spatial(step: Step, sizes: Iterable[int], channels: int | None = None) -> Shape:
    shape = step.shape()
    if _channels_last(step):
        return (shape[0], *sizes, channels or shape[-1])
    return (shape[0], channels or shape[1], *sizes)


@_rule(
    """abs affine_channel batch_norm brelu celu clip cos dequantize_linear dropout elu erf exp
    fake_dequantize_max_abs fake_quantize_abs_max fake_quantize_dequantize_abs_max
    fake_quantize_dequantize_moving_average_abs_max fake_quantize_moving_average_abs_max
    fake_quantize_range_abs_max fill_any_like fill_zeros_like flip floor full_like gelu group_norm
    hard_shrink hard_sigmoid hard_swish hardshrink hardsigmoid hardswish hardtanh instance_norm
    layer_norm leaky_relu log log_softmax logical_not logsigmoid lrn mish
    moving_average_abs_max_scale pow prelu quantize_linear reciprocal relu relu6 roll rsqrt selu
    shuffle_channel channel_shuffle sigmoid silu sin softmax softplus softshrink softsign sqrt
    square add_n swish sync_batch_norm tanh tanh_shrink temporal_shift
    thresholded_relu scale"""
)
def _same_shape(step: Step) -> Shape:
    return step.shape()


@_rule("sum")
def _sum(step: Step) -> Shape:
    return step.shape("X")  # the legacy op adds tensors, while PIR's reduces one


@_rule("assign cast")
def _same_values(step: Step) -> Fact:
    source = step.operands("X", "0")[0]
    is_integer = source.dtype is not None and source.dtype.kind == "i"
    return Fact(source.shape, values=source.values if is_integer else None)


@_rule(
    """elementwise_add elementwise_sub elementwise_mul elementwise_div elementwise_max
    elementwise_min elementwise_pow add subtract multiply divide maximum minimum"""
)
def _broadcast(step: Step) -> Shape:
    longer, shorter = sorted((step.shape(), step.shape("Y", "1")), key=len, reverse=True)
    axis = step.op.attr("axis", -1)
    before = len(longer) - len(shorter) if axis < 0 or len(longer) == len(shorter) else axis
    pairs = zip_longest(longer, (1,) * before + shorter, fillvalue=1)
    return tuple(max(a, b) if max(a, b) > 1 else min(a, b) for a, b in pairs)


@_rule("select_input")
def _either(step: Step) -> Shape:
    shapes = [fact.shape or () for fact in step.operands("X")]
    return tuple(sizes[0] if len(set(sizes)) == 1 else OPEN for sizes in zip(*shapes, strict=True))


@_rule(
    """conv2d conv3d depthwise_conv2d conv2d_transpose conv3d_transpose
    depthwise_conv2d_transpose"""
)
def _convolution(step: Step) -> Shape:
    lengths, weights = _spatial(step), step.shape("Filter", "1")
    rank, algorithm = len(lengths), step.op.attr("padding_algorithm")
    paddings = (0,) * rank if algorithm == "VALID" else step.op.attr("paddings")
    if len(paddings) == rank:
        paddings = [side for padding in paddings for side in (padding, padding)]
    transposed = step.name.endswith("_transpose")
    if transposed and (asked := step.numbers("output_size", "2")):
        return _with_spatial(step, asked, OPEN)
    if transposed and algorithm == "SAME":
        raise UnknownError
    sizes = []
    for axis, length in enumerate(lengths):
        stride, padding = step.op.attr("strides")[axis], sum(paddings[2 * axis : 2 * axis + 2])
        reach = (weights[2 + axis] - 1) * step.op.attr("dilations", (1,) * rank)[axis] + 1
        if transposed:
            extra = (step.op.attr("output_padding") or (0,) * rank)[axis]
            size = (length - 1) * stride - padding + reach + extra
        elif algorithm == "SAME":
            size = -(-length // stride)
        else:
            size = (length + padding - reach) // stride + 1
        sizes.append(OPEN if OPEN in (length, weights[2 + axis]) else size)
    return _with_spatial(step, sizes, OPEN)


@_rule(
    """nearest_interp bilinear_interp bicubic_interp trilinear_interp nearest_interp_v2
    bilinear_interp_v2 bicubic_interp_v2 trilinear_interp_v2"""
)
def _resize(step: Step) -> Shape:
    lengths = _spatial(step)
    if asked := step.numbers("", "SizeTensor", "2", "OutSize", "1"):
        return _with_spatial(step, asked)
    scales = step.numbers("scale", "Scale", "3")
    if scales and (scales[0] is None or scales[0] > 0):
        scales = scales * len(lengths) if len(scales) == 1 else scales
        return _with_spatial(step, map(_scaled, lengths, scales))
    return _with_spatial(step, (step.op.attr(f"out_{axis}") for axis in "dhw"[-len(lengths) :]))


def _scaled(length: int, scale: float | None) -> int:
    """Paddle multiplies in float32, so a product just short of a whole number is left open."""
    if scale is None or length == OPEN or 0 < -(length * scale) % 1 < 1e-3:
        return OPEN
    return int(length * scale)


@_rule("pad pad2d pad3d")
def _pad(step: Step) -> Shape:
    paddings = step.numbers("paddings", "Paddings", *("1",) * (step.name != "pad"))
    pairs = list(zip(paddings[::2], paddings[1::2], strict=True))
    lengths = step.shape() if step.name == "pad" else _spatial(step)
    ordered = pairs[::-1] if step.name == "pad3d" else pairs
    sizes = [
        _where_known(lambda *parts: sum(parts), length, *pair)
        for length, pair in zip(lengths, ordered, strict=True)
    ]
    return tuple(sizes) if step.name == "pad" else _with_spatial(step, sizes)


@_rule("pixel_shuffle")
def _pixel_shuffle(step: Step) -> Shape:
    factor = step.op.attr("upscale_factor")
    return _with_spatial(step, (_product((size, factor)) for size in _spatial(step)), OPEN)


@_rule("concat")
def _concat(step: Step) -> Fact:
    parts = _listed(step)
    (axis,) = step.numbers("axis", "AxisTensor", "1")
    by_axis = list(zip(*(part.shape or (1,) for part in parts), strict=True))
    shape = [max(sizes) for sizes in by_axis]
    shape[axis] = _where_known(lambda *sizes: sum(sizes), *by_axis[axis])
    is_short_list = len(shape) == 1 and 0 <= shape[0] <= MOST_NUMBERS
    return Fact(tuple(shape), values=_joined(parts) if is_short_list else None)


@_rule("stack")
def _stack(step: Step) -> Fact:
    parts = _listed(step)
    shape = list(step.shape())
    shape.insert(step.op.attr("axis", 0) % (len(shape) + 1), len(parts))
    return Fact(tuple(shape), values=_joined(parts) if math.prod(step.shape()) == 1 else None)


def _listed(step: Step) -> list[Fact]:
    parts = step.operands("X", "0")
    if any(part.shape is None or part.dtype is None for part in parts):
        raise UnknownError
    return parts


def _joined(parts: Iterable[Fact]) -> Numbers:
    return tuple(number for part in parts for number in part.numbers)


@_rule("builtin.combine")
def _combine(step: Step) -> Fact:
    return Fact(parts=tuple(step.fact_of(variable) for variable in step.op.reads))


@_rule("split split_with_num")
def _split(step: Step) -> Fact:
    """The parts' own length is left as it was declared."""
    (axis,) = step.numbers("axis", "AxisTensor", "2", *("1",) * (step.name != "split"))
    shape = list(step.shape())
    shape[axis] = OPEN
    return Fact(tuple(shape))


@_rule("builtin.split")
def _unpack(step: Step) -> Shape:
    """Parts of one tensor; `_split` has left what they share on the list."""
    (whole,) = step.op.reads
    return step.fact_of(whole).shape or ()


@_rule("reshape reshape2")
def _reshape(step: Step) -> Fact:
    source = step.operands("X", "0")[0]
    before, asked = step.shape(), step.numbers("shape", "ShapeTensor", "Shape", "1")
    sizes = [before[axis] if size == 0 else size for axis, size in enumerate(asked)]
    if asked.count(-1) == 1:
        free = asked.index(-1)
        others = _product(sizes[:free] + sizes[free + 1 :])
        sizes[free] = _where_known(lambda whole, part: whole // part, _product(before), others)
    return Fact(tuple(sizes), values=source.values)


@_rule("unsqueeze unsqueeze2")
def _unsqueeze(step: Step) -> Fact:
    shape = list(step.shape())
    for axis in step.numbers("axes", "AxesTensorList", "AxesTensor", "1"):
        shape.insert(axis % (len(shape) + 1), 1)
    return Fact(tuple(shape), values=step.operands("X", "0")[0].values)


@_rule("squeeze squeeze2")
def _squeeze(step: Step) -> Shape:
    shape = step.shape()
    axes = {axis % len(shape) for axis in step.numbers("axes", "1")} or range(len(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in axes or size > 1)


@_rule("slice")
def _slice(step: Step) -> Fact:
    shape, values = list(step.shape()), step.operands("Input", "0")[0].values
    starts = step.numbers("starts", "StartsTensor", "StartsTensorList", "1")
    ends = step.numbers("ends", "EndsTensor", "EndsTensorList", "2")
    for axis, start, end in zip(step.op.attr("axes"), starts, ends, strict=True):
        is_known = shape[axis] != OPEN and None not in (start, end)
        values = values[start:end] if values and is_known and len(shape) == 1 else None
        shape[axis] = len(range(shape[axis])[start:end]) if is_known else OPEN
    dropped = step.op.attr("decrease_axis", ())
    return Fact(tuple(n for axis, n in enumerate(shape) if axis not in dropped), values=values)


@_rule("shape shape64")
def _shape(step: Step) -> Fact:
    shape = step.shape()
    return Fact((len(shape),), values=tuple(None if size == OPEN else size for size in shape))


@_rule("fill_constant full")
def _constant(step: Step) -> Fact:
    shape = step.numbers("shape", "ShapeTensor", "ShapeTensorList")
    (value,) = step.numbers("value", "ValueTensor")
    if step.op.attr("str_value") and "ValueTensor" not in step.op.inputs:
        value = float(step.op.attr("str_value"))
    count = _product(shape)
    return Fact(shape, values=(value,) * count if 0 <= count <= MOST_NUMBERS else None)


@_rule("full_int_array assign_value")
def _literal(step: Step) -> Fact:
    names = ("value", "values", "int32_values", "int64_values", "fp32_values")
    values = next(filter(None, map(step.op.attr, names)), ())
    return Fact(step.op.attr("shape", (len(values),)), values=tuple(values))
