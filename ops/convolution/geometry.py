"""Where a filter's taps fall, and the shapes that follow from it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from oprun.core.call import Call
from oprun.core.errors import InputError
from oprun.core.tensors import OPEN, Meta, Shape, ceil_div, differ

from ..validation import require_choice, require_dtype, require_rank

CHANNELS_LAST = ("NHWC", "NDHWC")
LAYOUTS = ("NCHW", "NHWC", "AnyLayout")
ALGORITHMS = ("EXPLICIT", "SAME", "VALID")


class Axis(NamedTuple):
    """One spatial axis of the input, and how the filter moves along it."""

    length: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def reach(self) -> int:
        return self.dilation * (self.taps - 1) + 1

    @property
    def windows(self) -> int:
        """Paddle's division rounds toward zero, so one window may overhang a short input."""
        room = self.length + self.before + self.after - self.reach
        return (ceil_div(room, self.stride) if room < 0 else room // self.stride) + 1

    @property
    def spread(self) -> int:
        """The length that a transposed convolution gives."""
        return (self.length - 1) * self.stride + self.reach - self.before - self.after


def axes_of(
    lengths: Shape,
    taps: Shape,
    strides: Shape,
    paddings: Shape,
    dilations: Shape,
    algorithm: str = "EXPLICIT",
) -> list[Axis]:
    if len(paddings) == len(lengths):
        paddings = tuple(side for side in paddings for _ in range(2))
    axes = []
    for at, (length, size, stride) in enumerate(zip(lengths, taps, strides, strict=True)):
        dilation, (before, after) = dilations[at], paddings[2 * at : 2 * at + 2]
        if algorithm == "VALID":
            before = after = 0
        elif algorithm == "SAME":
            total = max((length - 1) // stride * stride + size - length, 0)
            dilation, before, after = 1, total // 2, total - total // 2
        axes.append(Axis(length, size, stride, dilation, before, after))
    return axes


def each_tap(axes: list[Axis], counts: Shape) -> Iterator[tuple[slice, ...]]:
    """For each tap in row-major order, where it lies in `counts` windows of the padded tensor."""
    for tap in np.ndindex(*(axis.taps for axis in axes)):
        yield tuple(
            slice(at * axis.dilation, at * axis.dilation + count * axis.stride, axis.stride)
            for at, axis, count in zip(tap, axes, counts, strict=True)
        )


def require_positive(name: str, values: Shape, count: int) -> None:
    if len(values) != count or min(values) < 1:
        raise InputError(f"`{name}` must be {count} numbers of at least 1, not {list(values)}")


def window_counts(axes: list[Axis]) -> Shape:
    for axis in axes:
        if axis.windows < 1:
            raise InputError(
                f"a window that spans {axis.reach} does not fit a length of {axis.length} with "
                f"`paddings` ({axis.before}, {axis.after})"
            )
    return tuple(axis.windows for axis in axes)


def _checked(rank: int, x: Meta, filter: Meta, call: Call) -> tuple[int, list[Axis]]:
    """The input's channels and spatial axes."""
    require_rank("x", x, rank + 2)
    require_rank("filter", filter, rank + 2)
    require_dtype("filter", filter, x.dtype)
    require_positive("strides", call["strides"], rank)
    require_positive("dilations", call["dilations"], rank)
    require_choice("padding_algorithm", call["padding_algorithm"], ALGORITHMS)
    if len(paddings := call["paddings"]) not in (rank, 2 * rank):
        raise InputError(f"`paddings` must have {rank} or {2 * rank} entries, not {list(paddings)}")
    if call["groups"] < 1:
        raise InputError(f"`groups` must be at least 1, not {call['groups']}")
    if 0 in x.shape[1:] or 0 in filter.shape:
        raise InputError("only the batch may have a size of 0, in `x` and `filter`")
    _, *lengths = x.shape
    channels = lengths.pop(-1 if call["data_format"] in CHANNELS_LAST else 0)
    moves = (call[name] for name in ("strides", "paddings", "dilations", "padding_algorithm"))
    return channels, axes_of(tuple(lengths), filter.shape[2:], *moves)


def resolve(x: Meta, filter: Meta, call: Call) -> dict[str, Any]:
    _, axes = _checked(x.ndim - 2, x, filter, call)
    return {
        "paddings": [padding for axis in axes for padding in (axis.before, axis.after)],
        "dilations": [axis.dilation for axis in axes],
        "padding_algorithm": "EXPLICIT",
    }


def _laid_out(x: Meta, channels: int, lengths: Shape, data_format: str) -> Meta:
    rest = (*lengths, channels) if data_format in CHANNELS_LAST else (channels, *lengths)
    return x.reshape((x.shape[0], *rest))


def infer_convolution(rank: int, x: Meta, filter: Meta, call: Call) -> Meta:
    require_choice("data_format", call["data_format"], (*LAYOUTS, "NCDHW", "NDHWC"))
    channels, axes = _checked(rank, x, filter, call)
    groups, (filters, width) = call["groups"], filter.shape[:2]
    if differ(channels, width * groups):
        raise InputError(
            f"`x` has {channels} channels, but `filter` takes {width} in each of {groups} `groups`"
        )
    if filters % groups > 0:
        raise InputError(f"the {filters} rows of `filter` do not divide into {groups} `groups`")
    return _laid_out(x, filters, window_counts(axes), call["data_format"])


def infer_transposed(x: Meta, filter: Meta, call: Call, **attrs: Any) -> Meta:
    require_choice("data_format", attrs["data_format"], LAYOUTS)
    channels, axes = _checked(2, x, filter, call)
    groups = attrs["groups"]
    if differ(channels, filter.shape[0]):
        raise InputError(f"`x` has {channels} channels, but `filter` takes {filter.shape[0]}")
    if channels % groups > 0:
        raise InputError(f"the {channels} channels of `x` do not divide into {groups} `groups`")
    lengths = spread_lengths(axes, attrs["output_padding"], attrs["output_size"])
    return _laid_out(x, filter.shape[1] * groups, lengths, attrs["data_format"])


def spread_lengths(axes: list[Axis], output_padding: Shape, output_size: Shape) -> Shape:
    """Those of a transposed convolution's output. `output_size` overrules `output_padding`."""
    for name, values in (("output_padding", output_padding), ("output_size", output_size)):
        if len(values) not in (0, len(axes)):
            raise InputError(f"`{name}` must have {len(axes)} entries or none, not {list(values)}")
    lengths = []
    for at, axis in enumerate(axes):
        length = axis.spread
        if output_size:
            if output_size[at] - length < 0 or output_size[at] - length >= axis.stride:
                most = length + axis.stride - 1
                raise InputError(
                    f"`output_size` must be from {length} to {most}, not {output_size[at]}"
                )
            length = length if output_size[at] is OPEN and axis.stride == 1 else output_size[at]
        elif output_padding:
            if not 0 <= output_padding[at] < max(axis.stride, axis.dilation):
                raise InputError(
                    f"`output_padding` must be 0 or more, and below the stride or the dilation, "
                    f"not {output_padding[at]}"
                )
            length += output_padding[at]
        if length < 1:
            raise InputError(f"`paddings` ({axis.before}, {axis.after}) leave no output")
        lengths.append(length)
    return tuple(lengths)


def unfold_axes(
    x_shape: Shape, kernel_sizes: Shape, strides: Shape, paddings: Shape, dilations: Shape
) -> list[Axis]:
    top, left, bottom, right = paddings
    return axes_of(x_shape[2:], kernel_sizes, strides, (top, bottom, left, right), dilations)


def infer_unfold(x: Meta, **attrs: Shape) -> Meta:
    require_rank("x", x, 4)
    for name in ("kernel_sizes", "strides", "dilations"):
        require_positive(name, attrs[name], 2)
    if len(attrs["paddings"]) != 4:
        raise InputError(
            f"`paddings` must be top, left, bottom and right, not {list(attrs['paddings'])}"
        )
    if 0 in x.shape[1:]:
        raise InputError("only the batch of `x` may have a size of 0")
    rows, columns = axes = unfold_axes(x.shape, **attrs)
    down, across = window_counts(axes)
    return x.reshape((x.shape[0], x.shape[1] * rows.taps * columns.taps, down * across))
