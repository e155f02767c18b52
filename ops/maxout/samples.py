"""Generated calls and benchmark workloads for maxout."""

import itertools

from oprun.core.tensors import DType
from oprun.sampling import Draw, Sample, Workload
from oprun.sampling.values import EXTREME

from ..pool.samples import stale_out

WORKLOADS = (Workload("maxout", (32, 12, 128, 128), {"groups": 2, "axis": 1}),)

_GROUPS = (2, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 16, 17, 32, 33, 129, 257)


def maxout(draw: Draw, dtype: DType) -> Sample:
    if draw.stretched:
        return _stretched(draw, dtype)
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


def _stretched(draw: Draw, dtype: DType) -> Sample:
    """The members of a group count as a fifth dimension."""
    axis, long = draw.in_turn("stretched", list(itertools.product([1, 3], range(5))))
    *shape, members = draw.stretched_shape(5, long)
    groups = max(members, 2)
    shape[axis] *= groups
    x = draw.values(tuple(shape), dtype)
    if long == 4:
        x.swapaxes(axis, 0)[-1] = 9  # a maximum whose place in its group needs 17 bits
    return Sample({"x": x}, {"groups": groups, "axis": axis})
