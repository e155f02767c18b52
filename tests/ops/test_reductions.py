"""Values worked out by hand, where the releases are wrong or cannot be asked."""

import numpy as np
import pytest

from oprun import catalog
from oprun.compare.causes.ties import is_tie_break
from oprun.compare.trial import Trial
from oprun.core.tensors import OPEN, Meta
from oprun.releases.imitation import foresee, foretell


def test_an_integer_mean_is_exact_where_the_sum_overflows():
    x = np.array([[2**63 - 1, 2**63 - 2], [-(2**63), -(2**63) + 1]])
    out = catalog.bind("reduce_mean", {"X": x}, {"dim": [1]}).compute()["out"]
    assert out.tolist() == [2**63 - 2, -(2**63) + 1]


def test_an_axis_named_twice_is_refused():
    call = catalog.bind("reduce_sum", {"X": np.ones((2, 3))}, {"dim": [1, -1]})
    assert "no axis twice" in str(call.refusal)


@pytest.mark.parametrize(("release", "indices"), [("2.6.2", [2, 0]), ("3.0.0", [2, 4])])
def test_top_k_breaks_ties_as_each_release_does(release, indices):
    call = catalog.bind("top_k", {"X": np.float32([1, 0, 1, 0, 1])}, {"k": 2})
    assert foretell(call, release)["indices"].tolist() == indices


@pytest.mark.parametrize(
    ("indices", "is_valid"), [([4, 2], True), ([2, 2], False), ([0, 1], False), ([0, 5], False)]
)
def test_only_distinct_places_of_the_largest_values_are_a_tie_break(indices, is_valid):
    trial = Trial(catalog.bind("top_k", {"X": np.float32([1, 0, 1, 0, 1])}, {"k": 2}))
    outputs = {"Out": np.float32([1, 1]), "Indices": np.int64(indices)}
    assert is_tie_break(trial, None, outputs) is is_valid


def test_shape_tells_the_sizes_that_are_known():
    call = catalog.bind("shape", {"Input": Meta((OPEN, 3), np.dtype("float32"))}, {})
    out = foresee(call, "3.3.1")["out"]
    assert (out.values, out.natural) == ((OPEN, 3), True)


def test_a_saved_assign_value_keeps_its_typed_list():
    attrs = {"shape": [2], "dtype": 5, "fp32_values": [-1.0, 2.0]}
    call = catalog.bind("assign_value", {}, attrs, writes=["Out"])
    assert foretell(call, "3.3.1")["out"].tolist() == [-1, 2]
