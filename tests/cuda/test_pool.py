"""What generated calls are too small or too tame to show of the pooling kernels."""

import numpy as np
import pytest

from oprun.catalog import bind
from oprun.checks.calls import seeded_backward
from oprun.core.tensors import FLOATS
from oprun.cuda.card import MAX_INT32_SIZE
from oprun.devices.gpu import Gpu
from tests.cuda.paths.pool import sliding
from tests.support import assert_agrees_with_ref

GLOBAL = {"ksize": [1, 1], "global_pooling": True}
NHWC = {"data_format": "NHWC"}
HUGE = 2**31 - 1


def pool(x, pooling_type, attrs):
    return bind(f"pool{x.ndim - 2}d", {"X": x}, attrs | {"pooling_type": pooling_type})


def with_ties(shape, dtype=np.float32):
    return np.round(np.random.default_rng(0).normal(size=shape) * 2).astype(dtype)


def assert_both_ways(gpu, forward):
    assert_agrees_with_ref(gpu, forward)
    assert_agrees_with_ref(gpu, seeded_backward(forward))


def kernels_of(gpu, call):
    return [instance.template.name for instance, *_ in gpu.rehearse(call).launches]


@pytest.mark.parametrize(
    ("shape", "attrs", "kernels"),
    [
        ((1, 6, 23, 56), sliding([3, 3], [2, 2], [1, 1]), ["pool_tiles"]),
        ((1, 8, 21, 19), sliding([5, 5], [1, 1], [2, 2]), ["pool_tiles"]),
        ((1, 2, 3, 1300), sliding([2, 3], [1, 2], [1, 9]), ["pool_tiles"]),
        ((1, 4, 7, 6, 8), sliding([3, 3, 3], [2, 2, 2], [1, 1, 1]), ["pool_tiles"]),
        ((1, 4, 9, 10), {"ksize": [13, 7], "adaptive": True}, ["pool_tiles"]),
        ((3, 45, 7, 7), GLOBAL, ["pool_runs"]),
        ((1, 3, 20, 75), {"ksize": [3, 2], "adaptive": True}, ["pool_runs"]),
        ((1, 1, 131, 141), GLOBAL, ["pool_runs", "merge_parts"]),
        ((1, 9, 11, 16), sliding([3, 3], [2, 2], [1, 1]) | NHWC, ["pool_lanes"]),
        ((2, 30, 31, 3), GLOBAL | NHWC, ["pool_lanes", "merge_parts"]),
    ],
)
@pytest.mark.parametrize("pooling_type", ["max", "avg"])
def test_full_sized_tiles_teams_and_parts(gpu, shape, attrs, kernels, pooling_type):
    forward = pool(with_ties(shape, np.float16), pooling_type, attrs)
    assert kernels_of(gpu, forward) == kernels
    assert_both_ways(gpu, forward)


@pytest.mark.parametrize(
    "attrs",
    [
        sliding([3, 2], [10**9, 10**9], [10**9, 10**9]),
        sliding([HUGE, HUGE], [HUGE, HUGE], [HUGE - 2, HUGE - 3]),
        sliding([2, 10**9], [HUGE, 1], [0, 0, 10**9 - 3, 0]) | {"ceil_mode": True},
    ],
)
@pytest.mark.parametrize("pooling_type", ["max", "avg"])
def test_huge_attributes_with_a_small_output(gpu, attrs, pooling_type):
    assert_both_ways(gpu, pool(with_ties((1, 2, 4, 6)), pooling_type, attrs | {"exclusive": False}))


@pytest.mark.parametrize(("shape", "layout"), [((1, 1, 400, 500), {}), ((1, 200, 250, 4), NHWC)])
def test_a_long_average_does_not_drift(gpu, shape, layout):
    assert_agrees_with_ref(gpu, pool(np.full(shape, 0.1, np.float32), "avg", GLOBAL | layout))


@pytest.mark.parametrize("pooling_type", ["max", "avg"])
def test_a_gradient_from_thousands_of_windows_does_not_drift(gpu, pooling_type):
    x, out = np.ones((1, 1, 1, 1), np.float32), np.ones((1, 1, 50, 60), np.float32)
    attrs = {"ksize": [50, 60], "adaptive": True, "pooling_type": pooling_type}
    inputs = {"X": x, "Out": out, "Out@GRAD": out / 10}
    assert_agrees_with_ref(gpu, bind("pool2d_grad", inputs, attrs))


@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        ("pool2d", sliding([2, 3], [2, 1], [0, 1]) | {"pooling_type": "max"}),
        ("pool2d", sliding([2, 3], [2, 1], [0, 1]) | {"pooling_type": "avg"}),
        ("max_pool2d_with_index", sliding([2, 3], [2, 1], [0, 1])),
        ("maxout", {"groups": 2}),
    ],
)
def test_a_call_past_32_bits_is_cut_into_calls_within_them(backend, op, attrs):
    gpu = Gpu("gpu", backend, {MAX_INT32_SIZE: 1700})
    forward = bind(op, {"X": with_ties((13, 6, 5, 5), np.float16)}, attrs)
    launched = [str(instance) for instance, *_ in gpu.rehearse(forward).launches]
    assert len(launched) > 1
    assert not any("i64" in name for name in launched)
    assert_both_ways(gpu, forward)


@pytest.mark.parametrize("dtype", FLOATS)
def test_subnormals_are_not_flushed(gpu, dtype):
    bits = np.arange(1, 33).astype(f"u{dtype.itemsize}")
    x = bits.view(dtype).reshape(1, 1, 4, 8)
    out = gpu.run(pool(x, "max", sliding([2, 2], [2, 2], [0, 0])))["Out"]
    assert out.tobytes() == x[..., 1::2, 1::2].tobytes()
