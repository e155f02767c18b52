import itertools
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oprun import catalog
from oprun.catalog import bind
from oprun.checks.calls import seeded_backward
from oprun.core.errors import InputError
from oprun.devices import Settings
from oprun.jit import threads
from oprun.sampling import Draw
from tests.support import assert_random_calls_agree

from .guarded import GuardedCpu
from .thresholds import GUARDED, THREE_THREADS, as_if_large, assert_agrees_both_ways, lowered

pytestmark = pytest.mark.sweep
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
@pytest.mark.parametrize("pooltype", POOLTYPES)
@as_if_large()
def test_large_calls_in_their_own_dtype(dtype, pooltype):
    width, counts = {"MEAN": 3, "MIN": 1}.get(pooltype, 2100), [0, 3, 0, 1, 20, 300, 2]
    ids = np.repeat(np.arange(len(counts), dtype=f"i{max(dtype.itemsize, 4)}"), counts)
    inputs = {"X": Draw(width).values((len(ids), width), dtype), "SegmentIds": ids}
    assert_agrees_both_ways("segment_pool", inputs, GUARDED, pooltype=pooltype)


@pytest.mark.parametrize(
    ("width", "pooltype"),
    [(1, "SUM"), (2, "MAX"), (3, "MEAN"), (5, "MIN"), (10, "SUM"), (16, "MAX"), (47, "MEAN")],
)
@given(
    st.lists(st.sampled_from([0, 1, 2, 5, 16, 17, 49, 300]), min_size=1, max_size=9), short_pieces
)
def test_large_calls_of_narrow_rows(width, pooltype, counts, thresholds):
    ids = np.repeat(np.arange(len(counts) + 1), [*counts, 1])
    x = np.random.default_rng(0).standard_normal((len(ids), width), np.float32)
    with as_if_large(), lowered("segment_pool.cpu", **thresholds):
        assert_agrees_both_ways(
            "segment_pool", {"X": x, "SegmentIds": ids}, GUARDED, pooltype=pooltype
        )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("width", [1, 12])
def test_a_long_sum_stays_accurate(dtype, width):
    x = np.full((2**22 // width, width), 0.1, dtype)
    inputs = {"X": x, "SegmentIds": np.zeros(len(x), f"i{x.itemsize}")}
    out = THREE_THREADS.run(bind("segment_pool", inputs, {}))["Out"]
    np.testing.assert_allclose(out, float(x[0, 0]) * len(x), rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("rows", [40_000, 400_000])
def test_a_mean_is_finite_although_its_sum_overflows_the_dtype(rows):
    x = np.full((rows, 1), 3e38, np.float32)
    inputs = {"X": x, "SegmentIds": np.arange(len(x), dtype=np.int32) // 5}
    out = THREE_THREADS.run(bind("segment_pool", inputs, {"pooltype": "MEAN"}))["Out"]
    assert (out == x[0]).all()


@settings(max_examples=150)
@given(st.sampled_from([1, 3, 70]), st.sampled_from(POOLTYPES), st.data(), short_pieces)
def test_the_kernels_find_any_id_that_is_out_of_order(width, pooltype, data, thresholds):
    """A call that has been seen before has no other check, so nothing may be touched astray."""
    counts = data.draw(st.lists(st.sampled_from([0, 1, 2, 17, 100]), max_size=4))
    ids = np.repeat(np.arange(len(counts) + 1), [*counts, 2])
    good = bind(
        "segment_pool", {"X": np.ones((len(ids), width)), "SegmentIds": ids}, {"pooltype": pooltype}
    )
    bad, row = ids.copy(), data.draw(st.integers(0, len(ids) - 2))
    too_low = ids[row - 1] - 1 if row else -1
    bad[row] = data.draw(st.sampled_from([too_low, ids[row + 1] + 1, -(2**63), 2**40]))
    device = GuardedCpu(Settings(threads=3))
    with (
        mock.patch.object(threads, "BYTES_PER_THREAD", 1),
        mock.patch.multiple("oprun.ops.segment_pool.cpu", **thresholds),
    ):
        for call, fill in itertools.product((good, seeded_backward(good)), device.fills):
            device.run(call, fill)
            with pytest.raises(InputError, match="SegmentIds must not"):
                device.run(call.replace(inputs={**call.inputs, "SegmentIds": bad}), fill)


def test_ids_that_fall_far_on_do_not_make_an_integer_mean_divide_by_zero():
    ids = np.repeat([5, 0, 9], [40_000, 60_000, 1])
    inputs = dict.fromkeys(["Out", "Out@GRAD"], np.ones((10, 1), np.int32))
    inputs |= {"X": np.ones((len(ids), 1), np.int32), "SegmentIds": ids}
    with pytest.raises(InputError, match="row 40000 has 0 after 5"):
        THREE_THREADS.run(bind("segment_pool_grad", inputs, {"pooltype": "MEAN"}))


@pytest.mark.parametrize("slot", ["Out", "Out@GRAD"])
def test_a_gradient_with_too_few_rows_is_refused(slot):
    inputs = dict.fromkeys(["X", "Out", "Out@GRAD"], np.ones((3, 2))) | {slot: np.ones((2, 2))}
    with pytest.raises(InputError, match="3x2"):
        THREE_THREADS.run(bind("segment_pool_grad", inputs | {"SegmentIds": np.arange(3)}, {}))


@pytest.mark.parametrize("ids", [[0, 5, 1], [-1, 0, 1]])
@pytest.mark.parametrize("op", ["segment_pool", "segment_pool_grad"])
def test_bad_ids_are_refused_on_a_first_call(op, ids):
    inputs = {"X": np.ones((3, 2)), "SegmentIds": np.array(ids)}
    if op.endswith("grad"):
        inputs |= dict.fromkeys(["Out", "Out@GRAD"], np.ones((2, 2)))
    with pytest.raises(InputError, match="must not"):
        THREE_THREADS.run(bind(op, inputs, {}))
