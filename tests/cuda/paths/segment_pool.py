import itertools

import numpy as np

from oprun.catalog import bind
from oprun.checks.calls import seeded_backward
from oprun.sampling import normal

# A gap at the start and in the middle, single rows, and a segment of chunks of chunks.
LENGTHS = [0, 3, 1, 0, 0, 23, 1, 6]


def calls():
    rng = np.random.default_rng(0)
    ids = np.repeat(np.arange(len(LENGTHS)), LENGTHS)
    dtypes = map(np.dtype, ["float16", "bfloat16", "float32", "float64", "int32", "int64"])
    for dtype, pooltype in itertools.product(dtypes, ["SUM", "MEAN", "MAX", "MIN"]):
        for width, id_type in [(3, np.int32), (8, np.int64)]:
            inputs = {"X": normal(rng, (len(ids), width), dtype), "SegmentIds": ids.astype(id_type)}
            yield (forward := bind("segment_pool", inputs, {"pooltype": pooltype}))
            yield seeded_backward(forward)
    for shape in [(len(ids), 0), (len(ids), 67), (len(ids),)]:
        inputs = {"X": normal(rng, shape, np.dtype("float32")), "SegmentIds": ids}
        yield (forward := bind("segment_pool", inputs, {"pooltype": "MEAN"}))
        yield seeded_backward(forward)
