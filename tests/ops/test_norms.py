"""Values worked out by hand, and what no release can vouch for."""

import numpy as np
import pytest

from oprun import catalog
from oprun.core.errors import InputError
from oprun.releases.imitation import NoResultError, foretell

INPUTS = {
    "X": np.array([[1.0, 10.0], [5.0, 16.0]]),
    "Mean": np.array([1.0, 4.0]),
    "Variance": np.array([4.0, 9.0]),
    "Scale": np.array([3.0, -1.0]),
    "Bias": np.array([0.5, 0.0]),
}


@pytest.mark.parametrize("op", ["batch_norm", "sync_batch_norm"])
def test_inference_takes_the_stored_statistics(op):
    call = catalog.bind(op, INPUTS, {"is_test": True, "epsilon": 0.0})
    assert call.validated().compute()["out"].tolist() == [[0.5, -2], [6.5, -4]]


def test_sync_batch_norm_in_training_is_refused():
    with pytest.raises(InputError, match="several devices"):
        catalog.bind("sync_batch_norm", INPUTS, {}).validated()


def test_a_saved_op_in_training_needs_reserve_space_after_1_8():
    writes = ["Y", "MeanOut", "VarianceOut", "SavedMean", "SavedVariance"]
    call = catalog.bind("batch_norm", INPUTS, {}, writes=writes)
    assert foretell(call, "1.8.5")["saved_mean"].tolist() == [3, 13]
    with pytest.raises(NoResultError, match="NORM2"):
        foretell(call, "2.6.2")


def test_group_norm_keeps_the_variance_of_data_far_from_zero():
    x = np.float32([1000, 1000.125, 1000.25, 1000.375]).reshape(1, 1, 2, 2)
    call = catalog.bind("group_norm", {"X": x}, {"groups": 1})
    assert call.validated().compute()["variance"].item() == 5 / 256
