"""Generated calls and benchmark workloads for the pools and maxout."""

import itertools
from collections.abc import Mapping

import numpy as np

from oprun.core.tensors import Array, DType
from oprun.sampling import Draw, Sample, Workload
from oprun.sampling.values import EXTREME, SUMMABLE

from ..windows import LAYOUTS
from .sample_windows import (
    FAR,
    Geometry,
    geometry,
    sliding,
    stretched_axes,
    stretched_geometry,
    window_mode,
)

_MAX, _AVG = {"pooling_type": "max"}, {"pooling_type": "avg"}

WORKLOADS = {
    "pool2d": (
        Workload("max3x3s2", (16, 64, 112, 112), _MAX | sliding(3, 2, 1)),
        Workload(
            "max3x3s2-nhwc", (16, 112, 112, 64), {**_MAX, **sliding(3, 2, 1), "data_format": "NHWC"}
        ),
        Workload("avg2x2", (16, 256, 32, 32), _AVG | sliding(2, 2, 0)),
        Workload(
            "global-avg", (16, 2048, 7, 7), {**_AVG, "kernel_size": [7, 7], "global_pooling": True}
        ),
        Workload(
            "adaptive-avg", (4, 512, 64, 128), {**_AVG, "kernel_size": [32, 32], "adaptive": True}
        ),
    ),
    "pool3d": (Workload("max3d", (2, 32, 56, 56, 56), _MAX | sliding(3, 2, 1, rank=3)),),
    "max_pool2d_with_index": (Workload("max-index", (16, 64, 112, 112), sliding(3, 2, 1)),),
    "max_pool3d_with_index": (
        Workload("max-index-3d", (2, 32, 56, 56, 56), sliding(3, 2, 1, rank=3)),
    ),
    "maxout": (Workload("maxout", (32, 12, 128, 128), {"groups": 2, "axis": 1}),),
}


def cells(draw: Draw, found: Geometry, dtype: DType, mode: str, pooling_type: str) -> Array:
    """A channels-first input."""
    shape = tuple(found.shape)
    if mode == "far":
        # Peaks around each edge make a window that is one cell off find another maximum.
        x = draw.rng.standard_normal(max(shape))
        count = max(found.attrs["kernel_size"])
        x[(np.arange(1, count) * x.size // count)[:, None] + [-1, 0, 1]] += 8
        return x.reshape(shape).astype(dtype)
    if mode == "long" and pooling_type == "avg":
        return draw.summands(shape, dtype)
    return draw.values(shape, dtype, EXTREME if pooling_type == "max" else SUMMABLE)


def stale_out(inputs: Mapping[str, Array]) -> dict[str, Array]:
    """The gradient of a maximum follows the `out` that it is given, not one that it works out."""
    return {"out": np.roll(inputs["out"], 1)}


def _stretched(rank: int, draw: Draw, dtype: DType) -> Sample:
    turns = itertools.product(stretched_axes(rank), LAYOUTS[rank], ["max", "avg"])
    long, layout, pooling_type = draw.in_turn("stretched", list(turns))
    shape, attrs = stretched_geometry(draw, rank, long)
    if layout.endswith("C"):
        shape.append(shape.pop(1))
    attrs |= {"data_format": layout, "pooling_type": pooling_type}
    return Sample({"x": draw.values(tuple(shape), dtype)}, attrs)


def pool(rank: int, draw: Draw, dtype: DType) -> Sample:
    if draw.stretched:
        return _stretched(rank, draw, dtype)
    mode = window_mode(draw)
    if mode == "long":
        pooling_type = draw.pick("long pooling_type", ["avg", "avg", "avg", "max"])
    elif draw.budget >= FAR:
        pooling_type = draw.in_turn(f"largest calls, far: {mode == 'far'}", ["max", "avg"])
    else:
        pooling_type = draw.pick("pooling_type", ["max", "avg"])
    channels_last = draw.flag("channels last")
    exclusive = draw.flag("exclusive", 3)  # counting padding has more ways to go wrong
    algorithm = draw.pick(
        "padding_algorithm", ["EXPLICIT", "EXPLICIT", "EXPLICIT", "SAME", "VALID"]
    )
    found = geometry(draw, rank, mode, algorithm)
    x = cells(draw, found, dtype, mode, pooling_type)
    layout = LAYOUTS[rank][channels_last]
    if channels_last:
        x = np.ascontiguousarray(np.moveaxis(x, 1, -1))
    elif draw.flag("AnyLayout", 12):
        layout = "AnyLayout"
    attrs = {"exclusive": exclusive, "data_format": layout, "pooling_type": pooling_type}
    stale = pooling_type == "max" and draw.flag("stale out", 12)
    return Sample({"x": x}, found.attrs | attrs, alter=stale_out if stale else None)


def _blank_last_entries(inputs: Mapping[str, Array]) -> dict[str, Array]:
    """A -1 in the last plane, from where a kernel that follows it lands in the plane before."""
    mask = inputs["mask"].copy()
    mask[-1:, -1:, ..., -1:] = -1
    return {"mask": mask}


def max_pool_with_index(rank: int, draw: Draw, dtype: DType) -> Sample:
    if draw.stretched:
        shape, attrs = stretched_geometry(
            draw, rank, draw.in_turn("stretched", stretched_axes(rank))
        )
        return Sample({"x": draw.values(tuple(shape), dtype)}, attrs)
    mode = window_mode(draw)
    found = geometry(draw, rank, mode)
    x = cells(draw, found, dtype, mode, "max")
    blanked = draw.flag("blanked mask", 12)
    return Sample({"x": x}, found.attrs, alter=_blank_last_entries if blanked else None)


_GROUPS = (2, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 16, 17, 32, 33, 129, 257)


def maxout(draw: Draw, dtype: DType) -> Sample:
    if draw.stretched:
        return _stretched_maxout(draw, dtype)
    axis = draw.pick("axis", [1, 1, 3, -1])
    groups = draw.pick("groups", [n for n in _GROUPS if n <= max(draw.budget // 4, 2)])
    shape = list(draw.shape(4, max(draw.budget // groups, 1)))
    shape[axis] *= groups
    if shape[axis] ** 3 <= draw.budget and not draw.fills_budget and draw.flag("cube", 4):
        shape = [1, *[shape[axis]] * 3]  # the shape cannot betray a mixed-up layout
    return Sample(
        {"x": draw.values(tuple(shape), dtype, EXTREME)},
        {"groups": groups, "axis": axis},
        alter=stale_out if draw.flag("stale out", 12) else None,
    )


def _stretched_maxout(draw: Draw, dtype: DType) -> Sample:
    """The members of a group count as a fifth dimension."""
    axis, long = draw.in_turn("stretched", list(itertools.product([1, 3], range(5))))
    *shape, members = draw.stretched_shape(5, long)
    groups = max(members, 2)
    shape[axis] *= groups
    x = draw.values(tuple(shape), dtype)
    if long == 4:
        x.swapaxes(axis, 0)[-1] = 9  # a maximum whose place in its group needs 17 bits
    return Sample({"x": x}, {"groups": groups, "axis": axis})
