"""lod_reset: the same rows, cut into other sequences."""

from typing import Any

import numpy as np

from oprun.core.attributes import Ints
from oprun.core.errors import InputError, UnsupportedError
from oprun.core.kernel import kernel
from oprun.core.slots import Lod, require_lod
from oprun.core.tensors import FLOATS, INDICES, INT32, Array, DType, Meta
from oprun.core.tolerance import MOVED
from oprun.sampling import Draw, Sample
from oprun.sampling.values import EXTREME

from .offsets import drawn_offsets


def _infer(x: Meta, y: Meta | None, target_lod: tuple[int, ...], append: bool) -> Meta:
    if not x.ndim:
        raise InputError("`x` must have rows, not rank 0")
    if y is None and not target_lod:
        raise InputError("give the offsets in `y` or in `target_lod`")
    if append:
        raise UnsupportedError("oprun has no reference for `append`")
    return x


def _offsets(x: Array, y: Array | None, y_lod: Lod, target_lod: tuple[int, ...]) -> Lod:
    """Those of `y`, or else its values, or else the attribute."""
    if y is not None and not y_lod and y.dtype != INT32:
        raise InputError(f"`y` must have sequences, or hold offsets in int32, not {y.dtype}")
    lod = y_lod or (target_lod if y is None else tuple(y.ravel().tolist()),)
    if len(lod[-1]) < 2:
        raise InputError("the offsets must describe at least one sequence")
    require_lod(lod, len(x))
    return lod


def _sample(draw: Draw, dtype: DType) -> Sample:
    offsets = drawn_offsets(draw, max(draw.budget // 2, 3))
    x = draw.values((offsets[-1], 2), dtype, EXTREME)
    source = draw.pick("source", ("attribute", "values", "sequences"))
    if source == "attribute":
        return Sample({"x": x}, {"target_lod": offsets})
    if source == "values":
        return Sample({"x": x, "y": np.array(offsets, INT32)}, {})
    return Sample({"x": x, "y": x.copy()}, {}, lod={"y": [offsets]})


@kernel(
    infer=_infer, dtypes=(*FLOATS, *INDICES), check_values=_offsets, tolerance=MOVED, sample=_sample
)
def lod_reset(
    x: Array, y: Array | None, y_lod: Lod, target_lod: Ints, append: bool
) -> dict[str, Any]:
    return {"out": x, "out_lod": _offsets(x, y, y_lod, target_lod)}
