"""Pooling geometry, for inference and the tuned kernels. The reference works out its own."""

import functools
from typing import NamedTuple

from oprun.core.errors import InputError
from oprun.core.tensors import Shape, shape_text

from .validation import require_choice

LAYOUTS = {2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}


class Axis(NamedTuple):
    """The windows along one spatial axis. If they are adaptive, only the lengths count."""

    length: int
    out_length: int
    size: int
    stride: int
    pad_before: int
    pad_after: int


class Windows(NamedTuple):
    batch: int
    channels: int
    axes: tuple[Axis, ...]
    channels_last: bool
    adaptive: bool
    counts_padding: bool
    """Whether an average's divisor includes the padding."""

    @property
    def out_shape(self) -> Shape:
        spatial = tuple(axis.out_length for axis in self.axes)
        if self.channels_last:
            return (self.batch, *spatial, self.channels)
        return (self.batch, self.channels, *spatial)


@functools.lru_cache(maxsize=256)
def resolve_windows(
    shape: Shape,
    *,
    kernel_size: Shape,
    strides: Shape,
    paddings: Shape,
    ceil_mode: bool,
    global_pooling: bool,
    adaptive: bool,
    exclusive: bool = True,
    data_format: str = "AnyLayout",
    padding_algorithm: str = "EXPLICIT",
) -> Windows:
    """Validate a pool's attributes against the shape of its input, and settle its windows."""
    rank = len(shape) - 2
    if data_format != "AnyLayout":
        require_choice("data_format", data_format, LAYOUTS[rank])
    require_choice("padding_algorithm", padding_algorithm, ("EXPLICIT", "SAME", "VALID"))
    for name, values in (("kernel_size", kernel_size), ("strides", strides)):
        if len(values) != rank:
            raise InputError(f"`{name}` must have {rank} entries, not {list(values)}")
    if len(paddings) not in (rank, 2 * rank):
        raise InputError(f"`paddings` must have {rank} or {2 * rank} entries, not {list(paddings)}")
    if not global_pooling and min(kernel_size) < 1:
        raise InputError(f"`kernel_size` entries must be at least 1, not {list(kernel_size)}")
    if not adaptive and min(strides) < 1:
        raise InputError(f"`strides` entries must be at least 1, not {list(strides)}")

    channels_last = data_format == LAYOUTS[rank][1]
    lengths = shape[1:-1] if channels_last else shape[2:]
    if 0 in lengths:
        raise InputError(f"`x` has a spatial length of 0 (it is {shape_text(shape)})")
    if len(paddings) == rank:
        pairs = list(zip(paddings, paddings, strict=True))
    else:
        pairs = list(zip(paddings[::2], paddings[1::2], strict=True))

    axes = []
    for length, size, stride, pair in zip(lengths, kernel_size, strides, pairs, strict=True):
        if global_pooling and adaptive:  # the input's size becomes the number of windows
            axes.append(Axis(length, length, 0, 0, 0, 0))
        elif global_pooling:
            axes.append(Axis(length, 1, length, 1, 0, 0))
        elif adaptive:
            axes.append(Axis(length, size, 0, 0, 0, 0))
        else:
            axes.append(_slide(length, size, stride, pair, padding_algorithm, ceil_mode))
    channels = shape[-1] if channels_last else shape[1]
    counts_padding = not (exclusive or adaptive)
    return Windows(shape[0], channels, tuple(axes), channels_last, adaptive, counts_padding)


def _slide(
    length: int, size: int, stride: int, padding: tuple[int, int], algorithm: str, ceil_mode: bool
) -> Axis:
    before, after = padding
    if algorithm == "VALID":
        before = after = 0
    elif algorithm == "SAME":
        total = max((length - 1) // stride * stride + size - length, 0)
        before, after = total // 2, total - total // 2
    if min(before, after) < 0:
        raise InputError(f"`paddings` must not be negative, but holds {min(before, after)}")
    room = length + before + after - size + (stride - 1 if ceil_mode else 0)
    # Paddle's division rounds toward zero, so a window may overhang a short input.
    out_length = (room // stride if room >= 0 else -(-room // stride)) + 1
    if out_length < 1:
        raise InputError(
            f"a window of {size} does not fit a length of {length} with padding "
            f"({before}, {after}); use a smaller `kernel_size` or more `paddings`"
        )
    return Axis(length, out_length, size, stride, before, after)
