import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oprun import catalog
from oprun.errors import InputError
from oprun.mapping import LegacyCall
from oprun.sampling import Draw
from tests.support import assert_random_calls_agree

from .thresholds import THREE_THREADS, assert_agrees_both_ways, lowered

POOLTYPES = ["SUM", "MEAN", "MAX", "MIN"]

short_pieces = st.fixed_dictionaries(
    {"PIECE_ELEMENTS": st.just(1), "FEWEST_PIECE_ROWS": st.sampled_from([1, 5, 16, 100, 1000])}
)


@settings(max_examples=150)
@given(st.integers(0, 2**32), short_pieces)
def test_random_calls_agree_with_ref(seed, thresholds):
    with lowered("segment_pool.cpu", **thresholds):
        assert_random_calls_agree(THREE_THREADS, "segment_pool", seed)


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from([0, 1, 2, 15, 16, 17, 33, 100, 300]), max_size=6),
    st.sampled_from([0, 1, 2, 3, 7, 9, 16, 17]),
    st.sampled_from(POOLTYPES),
    st.integers(0, 2**32),
    short_pieces,
)
def test_segments_across_strips_and_pieces(counts, width, pooltype, seed, thresholds):
    ids = np.repeat(np.arange(len(counts)), counts).astype(np.int64)
    inputs = {"X": Draw(seed).values((len(ids), width), np.dtype(np.float64)), "SegmentIds": ids}
    with lowered("segment_pool.cpu", **thresholds):
        assert_agrees_both_ways("segment_pool", inputs, pooltype=pooltype)


@pytest.mark.parametrize("dtype", catalog.kernels()["segment_pool"].dtypes, ids=str)
@pytest.mark.parametrize("width", [1, 3, 2100])
def test_large_calls_in_their_own_dtype(dtype, width):
    counts = [0, 3, 0, 1, 20, 300 + 80_000 // width, 2]
    ids = np.repeat(np.arange(len(counts), dtype=f"i{max(dtype.itemsize, 4)}"), counts)
    for seed, pooltype in enumerate(POOLTYPES):
        inputs = {"X": Draw(seed).values((len(ids), width), dtype), "SegmentIds": ids}
        assert_agrees_both_ways("segment_pool", inputs, pooltype=pooltype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("width", [1, 12])
def test_a_long_sum_stays_accurate(dtype, width):
    x = np.full((2**22 // width, width), 0.1, dtype)
    inputs = {"X": x, "SegmentIds": np.zeros(len(x), f"i{x.itemsize}")}
    out = THREE_THREADS.run(LegacyCall("segment_pool", inputs, {}))["Out"]
    np.testing.assert_allclose(out, float(x[0, 0]) * len(x), rtol=4 * np.finfo(dtype).eps)


def test_a_mean_is_finite_although_its_sum_overflows_the_dtype():
    x = np.full((40_000, 1), 3e38, np.float32)
    inputs = {"X": x, "SegmentIds": np.arange(len(x), dtype=np.int32) // 5}
    out = THREE_THREADS.run(LegacyCall("segment_pool", inputs, {"pooltype": "MEAN"}))["Out"]
    assert (out == x[0]).all()


@pytest.mark.parametrize("ids", [[0, 5, 1], [-1, 0, 1]])
@pytest.mark.parametrize("op", ["segment_pool", "segment_pool_grad"])
def test_bad_ids_never_reach_the_kernel(op, ids):
    inputs = {"X": np.ones((3, 2)), "SegmentIds": np.array(ids)}
    if op.endswith("grad"):
        inputs |= dict.fromkeys(["Out", "Out@GRAD"], np.ones((2, 2)))
    with pytest.raises(InputError, match="must not"):
        THREE_THREADS.run(LegacyCall(op, inputs, {}))
