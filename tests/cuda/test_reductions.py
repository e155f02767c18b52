"""segment_pool and renorm where rounding, range or a skewed length decides the result."""

import math

import numpy as np
import pytest

from oprun.catalog import bind
from oprun.checks.calls import seeded_backward
from tests.cuda.support import every_path
from tests.support import assert_agrees_with_ref


def renorm(x, p, max_norm):
    return bind("renorm", {"X": x}, {"p": p, "axis": 0, "max_norm": max_norm})


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("values", "p", "norm"),
    [([2, -3, 6], 2, 7), ([1, -7, 3], 1, 11), ([0, 3, 0], 1.7, 3), ([5, -5, 1], math.inf, 5)],
)
@pytest.mark.parametrize("scale", [1, 2.0**100, 2.0**-120])
def test_a_norm_equal_to_the_limit_is_not_clipped(backend, dtype, values, p, norm, scale):
    forward = renorm(np.array([values], dtype) * dtype(scale), p, norm * scale)
    gradient = seeded_backward(forward)
    for device in every_path(backend, forward):
        assert (device.run(forward)["Out"] == forward.inputs["X"]).all()
        assert (device.run(gradient)["X@GRAD"] == gradient.inputs["Out@GRAD"]).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("p", [0.05, 0.5, 1, 2, 3, 5.5, 20, 1000, math.inf])
def test_powers_stay_in_range(gpu, dtype, p):
    info = np.finfo(dtype)
    sizes = np.array([[info.max / 1e13], [info.tiny * 4], [info.smallest_subnormal * 64]], dtype)
    for max_norm in (1.0, 1e-44):
        forward = renorm(sizes * np.array([3, -4, 0, 1], dtype), p, max_norm)
        assert_agrees_with_ref(gpu, forward)
        assert_agrees_with_ref(gpu, seeded_backward(forward))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("pooltype", ["SUM", "MEAN", "MAX"])
def test_a_long_segment_among_short_ones(gpu, dtype, pooltype):
    ids = np.repeat(np.arange(4001), [1] * 2000 + [100_000] + [1] * 2000)
    x = np.full(len(ids), 0.1, dtype)
    x[50_001] = 7
    call = bind("segment_pool", {"X": x, "SegmentIds": ids}, {"pooltype": pooltype})
    assert_agrees_with_ref(gpu, call)
