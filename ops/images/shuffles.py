"""Ops that move values between channels and pixels."""

import numpy as np

from oprun.core.errors import InputError
from oprun.core.kernel import kernel
from oprun.core.tensors import FLOATS, Array, DType, Meta
from oprun.core.tolerance import MOVED
from oprun.sampling import Draw, Sample
from oprun.sampling.values import EXTREME

from ..validation import require_choice, require_rank


def _infer_pixel_shuffle(x: Meta, upscale_factor: int, data_format: str) -> Meta:
    require_rank("x", x, 4)
    require_choice("data_format", data_format, ("NCHW", "NHWC"))
    axis, block = data_format.index("C"), upscale_factor**2
    if upscale_factor < 1 or x.shape[axis] % block > 0:
        raise InputError(
            f"`upscale_factor` must be positive, and its square must divide the {x.shape[axis]} "
            f"channels of `x`, but it is {upscale_factor}"
        )
    shape = [x.shape[0], *(size * upscale_factor for size in x.shape[1:])]
    shape[axis] = x.shape[axis] // block
    return Meta(tuple(shape), x.dtype)


def _sample_pixel_shuffle(draw: Draw, dtype: DType) -> Sample:
    factor, layout = draw.pick("factor", (1, 2, 2, 3)), draw.pick("layout", ("NCHW", "NHWC"))
    shape = list(draw.shape(4, max(draw.budget // factor**2, 2)))
    shape[layout.index("C")] *= factor**2
    x = draw.values(tuple(shape), dtype, EXTREME)
    return Sample({"x": x}, {"upscale_factor": factor, "data_format": layout})


@kernel(infer=_infer_pixel_shuffle, dtypes=FLOATS, tolerance=MOVED, sample=_sample_pixel_shuffle)
def pixel_shuffle(x: Array, upscale_factor: int, data_format: str) -> Array:
    x = np.moveaxis(x, data_format.index("C"), 1)
    (batch, _, height, width), side = x.shape, upscale_factor
    blocks = x.reshape(batch, -1, side, side, height, width).transpose(0, 1, 4, 2, 5, 3)
    out = blocks.reshape(batch, -1, height * side, width * side)
    return np.moveaxis(out, 1, data_format.index("C"))


def _infer_shuffle_channel(x: Meta, group: int) -> Meta:
    require_rank("x", x, 4)
    if group < 1 or x.shape[1] % group > 0:
        raise InputError(f"`group` must divide the {x.shape[1]} channels of `x`, but it is {group}")
    return x


def _sample_shuffle_channel(draw: Draw, dtype: DType) -> Sample:
    group = draw.pick("group", (1, 2, 2, 3, 4))
    batch, channels, *plane = draw.shape(4, max(draw.budget // group, 2))
    x = draw.values((batch, channels * group, *plane), dtype, EXTREME)
    return Sample({"x": x}, {"group": group})


@kernel(
    infer=_infer_shuffle_channel, dtypes=FLOATS, tolerance=MOVED, sample=_sample_shuffle_channel
)
def shuffle_channel(x: Array, group: int) -> Array:
    return x.reshape(len(x), group, -1, *x.shape[2:]).swapaxes(1, 2).reshape(x.shape)
