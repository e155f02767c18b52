"""Arithmetic and logic: values worked out by hand, refusals, and what is known of sizes."""

import numpy as np
import pytest

from oprun import catalog
from oprun.core.tensors import FLOAT32, INT32, INT64, OPEN, Meta
from oprun.releases import table
from oprun.releases.imitation import foresee
from oprun.releases.rows import Applies

SIZES = Meta((2,), INT32, (OPEN, 7), natural=True)


def computed(op, attrs=None, **inputs):
    call = catalog.bind(op, {slot: np.asarray(x) for slot, x in inputs.items()}, attrs or {})
    return call.validated().compute()["out"].tolist()


def test_integer_powers_keep_every_digit():
    powers = computed("elementwise_pow", X=[3, -1, 2, 0], Y=[39, -3, -1, -1])
    assert powers == [3**39, -1, 0, 0]


def test_integers_round_to_even_tens():
    assert computed("round", {"decimals": -1}, X=[15, 25, 26, -15, -25]) == [20, 20, 30, -20, -20]


def test_a_bound_that_no_integer_reaches_clips_nothing():
    assert computed("clip", {"min": -1.5, "max": 3e38}, X=[-4, 2**62]) == [-1, 2**62]


def test_trailing_ones_of_the_shorter_operand_are_dropped():
    sums = computed("elementwise_add", {"axis": 1}, X=[[1, 2], [3, 4]], Y=[[10], [20]])
    assert sums == [[11, 22], [13, 24]]


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "words"),
    [
        ("elementwise_mod", {"X": [1, 2], "Y": [1, 0]}, {}, "Y holds 0"),
        ("elementwise_add", {"X": [1, 2], "Y": [1, 2, 3]}, {}, "do not broadcast"),
        ("elementwise_add", {"X": [1], "Y": [1.0]}, {}, "Y must be int64"),
        ("pow", {"X": [2]}, {"factor": -1.0}, "factor must lie in"),
    ],
)
def test_a_bad_call_is_refused_with_its_cause(op, inputs, attrs, words):
    call = catalog.bind(op, {slot: np.asarray(x) for slot, x in inputs.items()}, attrs)
    assert words in str(call.refusal)


@pytest.mark.parametrize("release", ["1.8.5", "3.3.1"])
def test_sizes_are_followed_through_cast_scale_and_floor_division(release):
    def after(op, attrs, **inputs):
        return foresee(catalog.bind(op, inputs, attrs), release)["out"]

    floats = after("cast", {"in_dtype": 2, "out_dtype": 5}, X=SIZES)
    scaled = after("scale", {"scale": 1.5, "bias": 1.0}, X=floats)
    whole = after("cast", {"in_dtype": 5, "out_dtype": 3}, X=scaled)
    halves = after("elementwise_floordiv", {}, X=whole, Y=np.array([2]))
    assert halves == Meta((2,), INT64, (OPEN, 5), natural=True)
    assert after("scale", {"bias": -1.0}, X=floats) == Meta((2,), FLOAT32, (OPEN, 6.0))


@pytest.mark.parametrize("op", ["elementwise_floordiv", "elementwise_mod"])
def test_division_differs_only_where_a_sign_may_be_negative(op):
    def may_differ(x):
        call = catalog.bind(op, {"X": x, "Y": np.array([2], INT32)}, {})
        rows = [row for row in table.rows_of(call.kernel.name) if row.kernels]
        return any(
            row.applies(call) is not Applies.NO and not row.alike(call, "1.8.5", "3.3.1")
            for row in rows
        )

    assert not may_differ(SIZES)
    assert may_differ(SIZES._replace(natural=False))
