"""Ways for a comparison to pass what is wrong, or to fail what is right."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import oprun
from oprun.catalog import bind
from oprun.checks.given import check_given
from oprun.compare import outputs as module
from oprun.compare.outputs import compare, wrong_elements
from oprun.core.tensors import BFLOAT16
from oprun.core.tolerance import MOVED, SELECTED, Override, Tolerance

NAN, INF = np.nan, np.inf
LOOSE = Override(rtol=1e3, atol=1e30)


def matches(actual, expected, tolerance=SELECTED, dtype=None):
    return compare("Out", np.array(actual, dtype), np.array(expected, dtype), tolerance).matches


@pytest.mark.parametrize(
    ("actual", "expected"),
    [((), (0,)), ((), (1,)), ((1, 3), (2, 3)), ((2, 3), (3, 2)), ((0, 2), (0, 3))],
)
def test_shapes_never_broadcast(actual, expected):
    assert "has shape" in compare("Out", np.zeros(actual), np.zeros(expected), LOOSE).problem


def test_dtypes_must_agree_unless_asked():
    single, double = np.ones(2, "float32"), np.ones(2)
    assert compare("Out", single, double).problem == "has dtype float32, not float64"
    assert compare("Out", single, double, any_dtype=True).matches
    assert not compare("Out", np.array([2**53 + 1]), np.array([2.0**53]), any_dtype=True).matches


def test_missing_output_is_a_mismatch():
    assert not compare("Out", None, np.zeros(0)).matches


@pytest.mark.parametrize("dtype", ["float16", BFLOAT16, "float32", "float64", "complex64"])
@pytest.mark.parametrize("tolerance", [SELECTED, Tolerance(1e30), LOOSE])
def test_nan_and_infinities_match_only_themselves(dtype, tolerance):
    values = [NAN, INF, -INF, 1.0]
    for i, actual in enumerate(values):
        for j, expected in enumerate(values):
            assert matches([actual, 0], [expected, 0], tolerance, dtype) == (i == j)


def test_nan_matches_nan_of_another_sign_even_where_bits_are_compared():
    assert matches([NAN], [-NAN], MOVED)


def test_only_a_moved_zero_keeps_its_sign():
    assert matches([0.0], [-0.0])
    assert not matches([0.0], [-0.0], MOVED)
    assert not matches([complex(1, 0.0)], [complex(1, -0.0)], MOVED)


def test_integers_are_exact_and_their_difference_does_not_wrap():
    assert not matches([2**53 + 1], [2**53], LOOSE)
    assert compare("I", np.uint8([3]), np.uint8([5])).worst_absolute.error == 2
    extremes = np.array([-(2**63), 2**63 - 1])
    assert compare("I", extremes, extremes[::-1]).worst_absolute.error == 2**64 - 1


def test_bools_are_compared_as_truth_values():
    assert compare("B", np.uint8([255, 0]).view(bool), np.array([True, False])).matches
    assert not matches([True], [False], LOOSE)


def test_bfloat16_is_compared_as_numbers():
    diff = compare("Out", np.array([2], BFLOAT16), np.array([1], BFLOAT16), Override(rtol=0.01))
    assert (diff.differing, diff.worst_relative.error) == (1, 1.0)


@pytest.mark.parametrize(("dtype", "step"), [("float16", 2**-10), (BFLOAT16, 2**-7)])
def test_a_half_sum_gets_one_last_place_and_no_more(dtype, step):
    assert matches([1 + step], [1], Tolerance(1e-9), dtype)
    assert not matches([1 + 2 * step], [1], Tolerance(1e-9), dtype)
    assert not matches([1 + step], [1], SELECTED, dtype)


def test_subnormal_is_not_zero():
    assert not matches([0], [1e-45], dtype="float32")


def test_byte_and_memory_order_do_not_matter():
    x = np.arange(24, dtype="float32").reshape(2, 3, 4)
    assert compare("Out", np.asfortranarray(x.astype(">f4")), x, MOVED).matches


def test_weak_passes_are_pointed_out():
    assert compare("Out", np.zeros(0), np.zeros(0)).warning.startswith("is empty")
    nans = compare("Out", np.full(3, NAN), np.full(3, NAN))
    assert (nans.finite, nans.warning) == (0, "holds no finite value")
    small = np.full(3, 3.8e-6)
    assert "all zeros" in compare("Out", small, small, Override(atol=1e-5)).warning
    assert compare("Out", small, small, Override(rtol=1e-5)).warning is None


@given(seed=st.integers(0, 999), orders=st.sampled_from(["CC", "FF", "CF"]))
def test_chunks_and_threads_find_every_element_at_its_place(seed, orders):
    rng = np.random.default_rng(seed)
    expected = rng.standard_normal((7, 9, 11))
    allowed = rng.random((7, 1, 11)) * 1e-3
    error = np.where(rng.random(expected.shape) < 0.02, 1 + rng.random(expected.shape), allowed / 2)
    sides = np.asarray(expected + error, order=orders[0]), np.asarray(expected, order=orders[1])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "CHUNK", 16)
        diff = compare("Out", *sides, Tolerance(allowed))
        assert np.array_equal(wrong_elements(*sides, Tolerance(allowed)), error >= 1)
    assert (diff.differing, diff.compared) == (np.count_nonzero(error >= 1), expected.size)
    worst = [np.unravel_index(at, error.shape) for at in np.argsort(-error, axis=None)]
    assert [element.position for element in diff.worst_elements] == worst[: min(diff.differing, 5)]
    assert diff.worst_absolute.position == worst[0]


@pytest.mark.parametrize("shape", [(2, 12, 8, 3), (8, 120, 120, 8)])
def test_heat_map_shows_a_wrong_last_row_in_any_layout(shape):
    expected = np.zeros(shape, "float32")
    actual = expected.copy()
    actual[:, -1] = 1
    heat_map = compare("Out", actual, expected).heat_map
    assert heat_map.axes[0] == 1
    assert not np.any(heat_map.cells[:-1])
    assert np.mean(heat_map.cells[-1]) == pytest.approx(12 / shape[1], rel=0.2)


GLOBAL_MEAN = {"pooling_type": "avg", "ksize": [1, 1], "global_pooling": True}


@pytest.mark.parametrize(
    ("dtype", "count", "value"), [("float16", 4096, 1), ("float32", 4_000_000, 0.1)]
)
def test_a_narrow_running_sum_fails_and_a_tree_sum_passes(dtype, count, value):
    x = np.full((1, 1, 1, count), value, dtype)

    def check(total):
        out = np.full((1, 1, 1, 1), float(total) / count, dtype)
        oprun.assert_matches("pool2d", {"X": x}, GLOBAL_MEAN, {"Out": out})

    check(x.sum(dtype="float32"))
    with pytest.raises(AssertionError, match="1 of 1 element differ"):
        check(x.cumsum(dtype=dtype)[-1])


@pytest.mark.parametrize(("dtype", "step"), [("float16", 2**-10), (BFLOAT16, 2**-7)])
def test_a_half_mean_may_round_either_way_only_at_a_boundary(dtype, step):
    def passing(terms):
        x = (1 + step * np.array([[[terms]]])).astype(dtype)
        call = bind("pool2d", {"X": x}, GLOBAL_MEAN)
        outs = {n: np.full((1, 1, 1, 1), 1 + n * step, dtype) for n in range(4)}
        return [n for n in outs if check_given(call, {"Out": outs[n]}, None).status == "pass"]

    assert passing([0, 1, 1, 1]) == [1]
    assert passing([0, 0, 0, 1]) == [0]
    assert passing([0, 0, 1, 1]) == [0, 1]


def test_a_long_half_sum_may_run_in_float32():
    x = np.full((1, 1, 1, 50_000), 0.7, "float16")
    out = (x.cumsum(dtype="float32")[-1] / x.size).astype("float16").reshape(1, 1, 1, 1)
    assert out != x.max()
    oprun.assert_matches("pool2d", {"X": x}, GLOBAL_MEAN, {"Out": out})


def test_terms_that_cancel_are_judged_by_their_size():
    x = np.array([[[[1e4, 1e-4, -1e4, 1e-4]]]], "float32")
    in_float32 = (x.cumsum()[-1] / 4).reshape(1, 1, 1, 1)
    assert in_float32 != oprun.run("pool2d", {"X": x}, GLOBAL_MEAN, "ref")["Out"]
    oprun.assert_matches("pool2d", {"X": x}, GLOBAL_MEAN, {"Out": in_float32})


@pytest.mark.parametrize(
    ("dtype", "wrong"), [("float32", 0.0), ("float32", 1 + 1e-5), ("float64", 1 + 3e-8)]
)
def test_the_bound_scales_down_with_a_tiny_gradient(dtype, wrong):
    x, one = np.zeros((1, 1, 512, 512), dtype), np.ones((1, 1, 1, 1), dtype)
    inputs, right = {"X": x, "Out": one, "Out@GRAD": one}, np.full_like(x, 512.0**-2)
    oprun.assert_matches("pool2d_grad", inputs, GLOBAL_MEAN, {"X@GRAD": right})
    with pytest.raises(AssertionError):
        oprun.assert_matches("pool2d_grad", inputs, GLOBAL_MEAN, {"X@GRAD": right * wrong})


def test_renorm_may_take_either_side_of_its_limit_only_where_the_norm_rounds():
    def accepts_the_clipped_side(x, limit):
        inputs, attrs = (
            {"X": x, "Out@GRAD": np.ones_like(x)},
            {"p": 2, "axis": 0, "max_norm": limit},
        )
        clipped = 1 - x * x.sum() / limit**2
        try:
            oprun.assert_matches("renorm_grad", inputs, attrs, {"X@GRAD": clipped})
        except AssertionError:
            return False
        return True

    assert accepts_the_clipped_side(np.array([[0.6, 0.8]]), 1)
    assert not accepts_the_clipped_side(np.array([[3.0, 4.0]]), 5)
    assert not accepts_the_clipped_side(np.array([[2.0, 3.0, 6.0]]), 7)


def test_integers_are_exact_unless_a_row_allows_an_error():
    assert not matches([5], [6], LOOSE)
    assert matches([5], [6], Tolerance(1.0))
    assert not matches([4], [6], Tolerance(1.0))
