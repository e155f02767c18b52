"""Generated calls and benchmark workloads for segment_pool."""

import numpy as np

from oprun.sampling import Draw, Sample, Workload, normal
from oprun.tensors import INDICES, MAX_RANK, Array, DType, Shape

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
    shape = draw.shape(draw.integer(1, 3) if draw.chance(0.9) else draw.integer(4, MAX_RANK))
    starts_segment = draw.rng.random(shape[0]) < draw.choice([0.3, 0.0, 0.02, 1.0])
    steps = draw.rng.integers(1, draw.choice([1, 3]), shape[0], endpoint=True) * starts_segment
    ids = (steps.cumsum() - steps[:1].sum() + draw.choice([0, 0, 2])).astype(draw.choice(INDICES))
    if draw.chance(0.15):
        ids = ids.reshape(len(ids), *[1] * draw.integer(1, 2))
    inputs = {"x": draw.values(shape, dtype), "segment_ids": ids}
    return Sample(inputs, {"pooltype": draw.choice(POOLTYPES)})
