import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oprun.catalog import bind
from oprun.jit import LANES, kernel, load, store
from oprun.jit.powers import power
from oprun.sampling import Draw, normal
from tests.support import assert_random_calls_agree

from .thresholds import GUARDED, THREE_THREADS, as_if_large, assert_agrees_both_ways, lowered

pytestmark = pytest.mark.sweep
POWERS = [2.0, 1.0, 3.0, 0.5, math.inf]

small_pieces = st.fixed_dictionaries(
    {
        "LONG_INNER": st.sampled_from([2, 20, 256]),
        "MOST_LANES": st.sampled_from([256, 512]),
        "PIECE_ELEMENTS": st.sampled_from([1, 2**16]),
        "CACHED_ELEMENTS": st.just(1),
    }
)


@settings(max_examples=200)
@given(st.integers(0, 2**32), small_pieces)
def test_random_calls_agree_with_ref(seed, thresholds):
    with lowered("renorm.cpu.layout", **thresholds):
        assert_random_calls_agree(THREE_THREADS, "renorm", seed, budget=4000)


@pytest.mark.parametrize("dtype", [np.dtype(np.float32), np.dtype(np.float64)], ids=str)
@pytest.mark.parametrize(
    "shape",
    [(5, 9, 801), (1, 3000, 21), (1, 40_000, 1), (50, 700, 3), (50_001, 3, 1), (1, 1, 150_001)],
    ids=str,
)
@as_if_large()
def test_large_calls_in_their_own_dtype(shape, dtype):
    x = normal(np.random.default_rng(0), shape, dtype)
    for p in POWERS:
        norms = np.linalg.norm(np.moveaxis(x, 1, 0).reshape(shape[1], -1), p, axis=1)
        limit = float(np.median(norms)) * 0.999
        assert_agrees_both_ways("renorm", {"X": x}, p=p, axis=1, max_norm=limit)


@settings(max_examples=40)
@given(
    st.integers(0, 2**32),
    st.sampled_from([np.dtype(np.float32), np.dtype(np.float64)]),
    st.sampled_from([(1, 2003, 17), (1, 67, 512), (2, 1001, 17)]),
    st.sampled_from([1.0, 2.0]),
    st.sampled_from([0.0, 1.0, math.inf]),
)
def test_special_values_where_the_peaks_are_skipped(seed, dtype, shape, p, max_norm):
    x = Draw(seed).values(shape, dtype)
    assert_agrees_both_ways("renorm", {"X": x}, p=p, axis=1, max_norm=max_norm)


@pytest.mark.parametrize("width", [3, 17, 50])
@pytest.mark.parametrize("scale", [1, 1e37])
def test_short_rows_stay_inside_and_keep_a_factor_that_float32_cannot_hold(width, scale):
    x = normal(np.random.default_rng(0), (40_000 // width, width), np.dtype(np.float32)) * scale
    assert_agrees_both_ways("renorm", {"X": x}, GUARDED, p=2.0, axis=0, max_norm=1e-6)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
@pytest.mark.parametrize("max_norm", [0.0, 1.0])
def test_short_rows_whose_squares_leave_float64(scale, max_norm):
    x = np.tile([3.0 * scale, -4.0 * scale], (10_000, 1))
    assert_agrees_both_ways("renorm", {"X": x}, p=2.0, axis=0, max_norm=max_norm)


@pytest.mark.parametrize("scale", [5e-324, 1e-310, 1e-200, 1e200, 1e307])
@pytest.mark.parametrize("p", POWERS)
@pytest.mark.parametrize("max_norm", [0.0, 1.0])
def test_extreme_magnitudes(scale, p, max_norm):
    x = np.array([[3.0, -4.0, 0.0], [0.0, 0.0, -0.0]]) * scale
    assert_agrees_both_ways("renorm", {"X": x}, p=p, axis=0, max_norm=max_norm)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("row", "p", "norm"),
    [([2, 3, 6], 2, 7), ([1, -2, 4], 1, 7), ([3, -7], math.inf, 7), ([3, 4, 5], 3, 6)],
)
def test_a_norm_equal_to_the_limit_changes_nothing(row, p, norm, dtype):
    x, attrs = np.array([row], dtype), {"p": p, "axis": 0, "max_norm": norm}
    out = THREE_THREADS.run(bind("renorm", {"X": x}, attrs))["Out"]
    grad = THREE_THREADS.run(bind("renorm_grad", {"X": x, "Out@GRAD": x}, attrs))["X@GRAD"]
    assert out.tolist() == grad.tolist() == [row]


@pytest.mark.parametrize("length", [2, 10, 300])
def test_rows_that_are_already_normalised(length):
    x = np.random.default_rng(0).standard_normal((500, length))
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    assert_agrees_both_ways("renorm", {"X": x}, p=2.0, axis=0, max_norm=1.0)


@pytest.mark.parametrize("shape", [(1, 1, 2**22), (2**20, 2, 1), (2**14, 2, 100)], ids=str)
def test_a_long_sum_stays_accurate(shape):
    x, attrs = np.full(shape, 0.1), {"p": 1.0, "axis": 1, "max_norm": 1.0}
    out = THREE_THREADS.run(bind("renorm", {"X": x}, attrs))["Out"]
    np.testing.assert_allclose(out, shape[1] / x.size, rtol=8 * np.finfo(np.float64).eps)


@kernel
def _powers(bases, exponent, out, size):
    for at in range(0, size, LANES):
        store(out, at, power(load(bases, at), exponent))


@pytest.mark.parametrize("exponent", [-0.875, -0.5, 2**-10, 0.5, 1.5, 3.0, 20.0, 2.0**100])
def test_vector_power_matches_the_c_library(exponent):
    rng = np.random.default_rng(0)
    bases = np.concatenate([[0, 1], rng.random(1022), 2 ** -rng.uniform(0, 1074, 1024)])
    out = np.empty_like(bases)
    _powers(bases, exponent, out, bases.size)
    roundings = 2 + min(abs(exponent), 20)
    with np.errstate(all="ignore"):
        expected = bases**exponent
    np.testing.assert_allclose(out, expected, roundings * np.finfo(np.float64).eps, 1e-323)


def test_a_factor_below_the_range_of_float32_loses_no_digits():
    x = np.full((2, 3, 40_000), 3e38, np.float32)
    out = THREE_THREADS.run(bind("renorm", {"X": x}, {"p": 1.0, "axis": 1, "max_norm": 1.0}))
    np.testing.assert_allclose(out["Out"], 1 / 80_000, rtol=2e-7)
