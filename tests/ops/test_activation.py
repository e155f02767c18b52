"""Values worked out by hand, and refusals that no release can vouch for."""

import math
import pkgutil

import numpy as np
import pytest

from oprun import catalog
from oprun.core.errors import InputError


def out(op, values, **attrs):
    return catalog.bind(op, {"X": np.array(values)}, attrs).validated().compute()["out"]


def test_erf_is_within_two_roundings_everywhere():
    erf = pkgutil.resolve_name("oprun.ops.error_function:erf")
    x = np.r_[np.linspace(-7, 7, 5001), 1e-300, np.inf, np.nan]
    np.testing.assert_allclose(erf(x), list(map(math.erf, x)), rtol=4.5e-16)


def test_log_softmax_keeps_logits_far_below_the_largest():
    assert out("log_softmax", [0, -70, -np.inf]).tolist() == [0, -70, -np.inf]


def test_nothing_overflows_on_the_way_to_a_finite_result():
    assert out("gelu", [1.5e308]) == out("hard_swish", [1.5e308]) == 1.5e308
    assert out("softplus", [800.0], threshold=1000.0) == 800


def test_dropout_in_training_is_refused():
    with pytest.raises(InputError, match=r"random.*is_test"):
        out("dropout", [[1.0]])
