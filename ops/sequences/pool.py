"""sequence_pool: one row for each sequence."""

import math
from typing import Any

import numpy as np

from oprun.core.call import Call
from oprun.core.errors import InputError
from oprun.core.kernel import kernel
from oprun.core.slots import Lod
from oprun.core.tensors import FLOATS, INT32, Array, DType, Meta
from oprun.core.tolerance import MOVED, SELECTED, sums
from oprun.sampling import Draw, Sample
from oprun.sampling.values import EXTREME, SUMMABLE

from ..validation import require_choice
from .offsets import drawn_offsets, require_offsets, sequence_count

SUMMING = ("AVERAGE", "SUM", "SQRT")
POOL_TYPES = (*SUMMING, "MAX", "FIRST", "LAST")


def _infer(x: Meta, x_lod: Lod, is_test: bool, pooltype: str) -> dict[str, Meta]:
    require_choice("pooltype", pooltype, POOL_TYPES)
    if x.ndim < 2:
        raise InputError(f"`x` must have rank 2 or more, not {x.ndim}")
    out = x.reshape((sequence_count("x", x_lod, most_levels=2), *x.shape[1:]))
    has_index = pooltype == "MAX" and not is_test
    return {"out": out} | ({"max_index": out.astype(INT32)} if has_index else {})


def _lengths(x: Array, x_lod: Lod) -> Array:
    return np.diff(x_lod[-1]).reshape(-1, *[1] * (x.ndim - 1))


def _tolerance(call: Call, pooltype: str) -> Any:
    if pooltype in SUMMING:
        return sums(_lengths, extra=2)(call)
    return {"out": SELECTED if pooltype == "MAX" else MOVED}


def _sample(draw: Draw, dtype: DType) -> Sample:
    pooltype = draw.pick("pooltype", (*POOL_TYPES, "MAX"))
    row = draw.shape(draw.pick("rank", (1, 1, 1, 2, 3, 5)), max(math.isqrt(draw.budget), 2))
    lod = [drawn_offsets(draw, max(draw.budget // max(math.prod(row), 1), 3))]
    if draw.flag("two levels", 4):
        count = len(lod[0]) - 1
        lod.insert(0, [0, draw.integer(0, count), count])
    x = draw.values((lod[-1][-1], *row), dtype, SUMMABLE if pooltype in SUMMING else EXTREME)
    pad_value = draw.pick("pad_value", (0.0, 0.0, 0.1, -3.0))
    attrs = {"pooltype": pooltype, "is_test": draw.flag("is_test"), "pad_value": pad_value}
    return Sample({"x": x}, attrs, lod={"x": lod})


@kernel(
    infer=_infer,
    outputs=("out", "max_index"),
    dtypes=FLOATS,
    check_values=lambda x_lod: require_offsets("x", x_lod),
    tolerance=_tolerance,
    sample=_sample,
)
def sequence_pool(
    x: Array, x_lod: Lod, is_test: bool, pooltype: str, pad_value: float
) -> dict[str, Any]:
    """Pools the innermost level. An empty sequence gives `pad_value`, and an index of -1."""
    lengths = np.diff(x_lod[-1])
    out, max_index = (np.full((len(lengths), *x.shape[1:]), fill) for fill in (pad_value, -1))
    filled = lengths > 0
    starts, counts = np.array(x_lod[-1][:-1])[filled], _lengths(x, x_lod)[filled]
    if pooltype in SUMMING:
        divisor = counts ** {"SUM": 0, "SQRT": 0.5, "AVERAGE": 1}[pooltype]
        out[filled] = np.add.reduceat(x, starts) / divisor
    elif pooltype == "MAX":
        out[filled] = np.maximum.reduceat(x, starts)
        wins = (x == np.repeat(out, lengths, axis=0)) | np.isnan(x)
        max_index[filled] = np.minimum.reduceat(np.where(wins.T, range(len(x)), len(x)).T, starts)
    else:
        out[filled] = x[starts if pooltype == "FIRST" else starts + lengths[filled] - 1]
    return {"out": out, "max_index": max_index, "out_lod": x_lod[:-1], "max_index_lod": ()}
