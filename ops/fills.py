"""Ops that make a tensor from attributes or shapes."""

import numpy as np

from oprun.core.attributes import NAMEABLE, Longs, Scalar
from oprun.core.errors import InputError
from oprun.core.kernel import kernel
from oprun.core.tensors import Array, DType, Meta
from oprun.core.tolerance import SELECTED
from oprun.sampling import Draw, Sample


def _infer_full(shape: Longs, dtype: DType | None) -> Meta:
    if dtype is None:
        raise InputError("`dtype` must name a dtype, not -1")
    if any(size < 0 for size in shape):
        raise InputError(f"`shape` must hold no size below 0, not {list(shape)}")
    return Meta(shape, dtype)


def _sample_full(draw: Draw, dtype: DType) -> Sample:
    value = draw.choice([0.0, 1.0, 2.75, 0.1, 100.0] + [-3.5] * (dtype.kind != "u"))
    return Sample({}, {"shape": draw.shape(draw.rank(least=0)), "value": value, "dtype": dtype})


@kernel(
    infer=_infer_full,
    dtypes=NAMEABLE,
    dtype_of="dtype",
    sizes=("shape", "value"),
    tolerance=SELECTED,
    sample=_sample_full,
)
def full(shape: Longs, value: Scalar, dtype: DType) -> Array:
    return np.full(shape, np.asarray(value).astype(dtype))
