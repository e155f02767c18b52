"""Generated calls and benchmark workloads for transpose."""

import itertools
from functools import partial

from oprun.core.tensors import DType
from oprun.sampling import Draw, Sample, Workload
from oprun.sampling.values import EXTREME

WORKLOADS = (
    Workload("nchw-nhwc", (4, 19, 513, 513), {"axis": [0, 2, 3, 1]}),
    Workload("batched-2d", (16, 128, 256), {"axis": [0, 2, 1]}),
    Workload("swap-pairs", (4, 12, 512, 896), {"axis": [2, 3, 0, 1]}),
    Workload("square", (4096, 4096), {"axis": [1, 0]}),
)

_STRETCHED = tuple(
    (order, long)
    for order in [(0,), (1, 0), *list(itertools.permutations(range(3)))[1:], (0, 2, 3, 1)]
    for long in order
)


def transpose(draw: Draw, dtype: DType) -> Sample:
    values = partial(draw.values, among=EXTREME)
    if draw.beyond_int32:
        # Whole rows move, or a plain kernel would need minutes.
        return Sample({"x": values(draw.shape(3), dtype)}, {"axis": [1, 0, 2]})
    if draw.stretched:
        order, long = draw.in_turn("stretched", _STRETCHED)
        x = values(draw.stretched_shape(len(order), long, doubled=2), dtype)
        return Sample({"x": x}, {"axis": list(order)})
    rank = draw.rank(least=2 if draw.fills_budget else 0)
    if rank <= 4:
        # Kernels keep a special path for many of these.
        orders = list(itertools.permutations(range(rank)))
        axis = list(draw.pick(f"order of {rank}", orders[draw.fills_budget :]))
    else:
        axis = draw.rng.permutation(rank).tolist()
    if draw.flag("negative axes", 4):
        axis = [entry - rank if draw.chance(0.6) else entry for entry in axis]
    return Sample({"x": values(draw.shape(rank), dtype)}, {"axis": axis}, upstream=values)
