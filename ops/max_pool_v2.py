"""The max pool that Paddle has only for cuDNN. Its second output is cuDNN's own, and opaque."""

from typing import Any

from oprun.core.attributes import Ints
from oprun.core.kernel import kernel
from oprun.core.tensors import Array, DType, Meta, dtypes
from oprun.core.tolerance import SELECTED
from oprun.sampling import Draw, Sample

from .pool import reference, samples
from .validation import require_rank
from .windows import resolve_windows


def _infer(x: Meta, **attrs: Any) -> Meta:
    require_rank("x", x, 4)
    return Meta(resolve_windows(x.shape, ceil_mode=False, **attrs).out_shape, x.dtype)


def _sample(draw: Draw, dtype: DType) -> Sample:
    """One of max_pool2d_with_index that needs no `ceil_mode`, in either layout."""
    sample = samples.max_pool_with_index(2, draw, dtype)
    while sample.attrs.get("ceil_mode"):
        sample = samples.max_pool_with_index(2, draw, dtype)
    x, layout = sample.inputs["x"], draw.pick("layout", ("NHWC", "NCHW"))
    attrs = {name: value for name, value in sample.attrs.items() if name != "ceil_mode"}
    x = x.transpose(0, 2, 3, 1).copy() if layout == "NHWC" else x
    return Sample({"x": x}, attrs | {"data_format": layout})


@kernel(
    infer=_infer,
    dtypes=dtypes("float16 bfloat16 float32"),
    tolerance=SELECTED,
    sample=_sample,
)
def max_pool2d_v2(
    x: Array,
    kernel_size: Ints,
    strides: Ints,
    paddings: Ints,
    data_format: str,
    global_pooling: bool,
    adaptive: bool,
) -> Array:
    return reference.pool(
        x,
        "max",
        data_format,
        kernel_size=kernel_size,
        strides=strides,
        paddings=paddings,
        ceil_mode=False,
        global_pooling=global_pooling,
        adaptive=adaptive,
    )
