"""Generated calls and benchmark workloads for segment_pool."""

import itertools
import math

import numpy as np

from oprun.core.tensors import INDICES, Array, DType, Shape
from oprun.sampling import Draw, Sample, Workload, normal
from oprun.sampling.draw import STRETCHED
from oprun.sampling.values import EXTREME, SUMMABLE

POOLTYPES = ("SUM", "MEAN", "MAX", "MIN")
ROWS_PER_SEGMENT = 10

WORKLOADS = (
    Workload("segment-sum", (50000, 128), {"pooltype": "SUM"}),
    Workload("segment-max", (50000, 128), {"pooltype": "MAX"}),
)


def workload_inputs(rng: np.random.Generator, shape: Shape, dtype: DType) -> dict[str, Array]:
    rows = shape[0] if shape else 0
    ids = np.sort(rng.integers(max(rows // ROWS_PER_SEGMENT, 1), size=rows))
    return {"x": normal(rng, shape, dtype), "segment_ids": ids}


def segment_pool(draw: Draw, dtype: DType) -> Sample:
    if draw.stretched:
        return _stretched(draw, dtype)
    pooltype = draw.pick("pooltype", POOLTYPES)
    selects = pooltype in ("MAX", "MIN")
    if draw.budget >= 2000 and draw.flag("long segments", 4):
        width = draw.length(draw.budget // 2000)
        shape: Shape = (draw.budget // width, width)
        x = draw.values(shape, dtype) if selects else draw.summands(shape, dtype)
        ids = (np.arange(shape[0]) >= draw.integer(0, 9)).astype(np.int64)
    else:
        shape = draw.shape(draw.rank())
        x = draw.values(shape, dtype, EXTREME if selects else SUMMABLE)
        ids = _ids(draw, shape[0], math.prod(shape[1:]))
    ids = ids.astype(draw.pick("ids dtype", INDICES))
    ids = ids.reshape(len(ids), *[1] * draw.pick("ids columns", [0, 0, 0, 0, 0, 1, 1, 2]))
    return Sample({"x": x, "segment_ids": ids}, {"pooltype": pooltype})


def _stretched(draw: Draw, dtype: DType) -> Sample:
    dimensions = ["ids", "rows", "one segment", "axis 1", "axis 2"]
    pooltype, long = draw.in_turn("stretched", list(itertools.product(POOLTYPES, dimensions)))
    if long.startswith("axis"):
        shape = draw.stretched_shape(3, int(long[-1]))
        ids: Array = np.arange(shape[0]) * draw.integer(0, 1)
    elif long == "ids":
        # Most segments are empty, since the reference pays for each of the others.
        shape = (600, 2)
        ids = np.linspace(0, draw.integer(*STRETCHED), 200).repeat(3)
    else:
        shape = draw.stretched_shape(2, 0)
        rows = np.arange(shape[0])
        ids = rows // 300 if long == "rows" else rows >= draw.integer(0, 9)
    ids = ids.astype(draw.pick("ids dtype", INDICES))
    return Sample({"x": draw.values(shape, dtype), "segment_ids": ids}, {"pooltype": pooltype})


def _ids(draw: Draw, rows: int, width: int) -> Array:
    # The reference pays for each segment.
    most_segments = 8 + 6 * math.isqrt(draw.budget)
    mean_rows = max(draw.pick("segment rows", [1, 3, 3, 10, 50, math.inf]), rows / most_segments)
    if mean_rows < rows and draw.flag("equal segments", 4):
        steps = np.arange(rows) % draw.length(int(2 * mean_rows)) == 0
        steps &= steps.cumsum() <= most_segments
    else:
        steps = draw.rng.random(rows) < 1 / mean_rows
    steps = steps.astype(np.int64)
    steps[:1] = 0
    room = max(draw.budget // max(width, 1) - int(steps.sum()), 2)
    gaps = draw.pick("gaps", ["none", "none", "short", "short", "first", "wide"])
    if gaps == "short":
        steps *= draw.rng.integers(1, 3, rows, endpoint=True)
    elif gaps == "first":
        steps[:1] = draw.integer(1, 2)
    elif gaps == "wide" and rows:
        steps[draw.integer(0, rows - 1)] += draw.integer(room - room // 8, room)
    return np.asarray(steps.cumsum())
