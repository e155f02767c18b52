"""A call that has been seen before must behave like one that has not."""

import numpy as np
import pytest

from oprun import InputError
from oprun.catalog import bind
from oprun.devices import open_device
from oprun.devices.cpu_routines import MOST_ROUTINES

X = np.arange(16, dtype=np.float32).reshape(1, 4, 2, 2)


@pytest.fixture
def cpu():
    return open_device("cpu")


def maxout(device, x, groups=2):
    return device.run(bind("maxout", {"X": x}, {"groups": groups}))["Out"]


@pytest.mark.parametrize(
    "other",
    [-X, np.asfortranarray(X), X.astype(">f4"), X.astype(np.float64), X.reshape(2, 2, 2, 2)],
    ids=["values", "order", "byte-order", "dtype", "shape"],
)
def test_another_tensor_gets_its_own_result(cpu, other):
    for x in (X, other, other, X):
        np.testing.assert_array_equal(maxout(cpu, x), maxout(open_device("ref"), x), strict=True)


def test_numpy_attributes_with_the_same_bytes_are_told_apart(cpu):
    maxout(cpu, X, np.int32(2))
    with pytest.raises(InputError, match="groups must be a 32-bit integer"):
        maxout(cpu, X, np.int32(2).view(np.float32))


def test_data_still_sets_the_size_and_is_still_checked(cpu):
    def pool(*ids):
        inputs = {"X": np.ones((2, 1), np.float32), "SegmentIds": np.array(ids)}
        return cpu.run(bind("segment_pool", inputs, {}))["Out"].ravel().tolist()

    assert pool(0, 0) == [2]
    assert pool(0, 2) == [1, 0, 1]
    with pytest.raises(InputError, match="SegmentIds must not decrease"):
        pool(1, 0)
    with pytest.raises(InputError, match="Out would be"):
        pool(0, 10**12)


def test_a_kernel_that_meets_bad_data_still_names_it(cpu):
    def backward(entry):
        inputs = {"X": X, "Mask": np.full(X.shape, entry, np.int32), "Out@GRAD": X}
        return cpu.run(bind("max_pool2d_with_index_grad", inputs, {"ksize": [1, 1]}))

    backward(3)
    with pytest.raises(InputError, match="Mask holds 4"):
        backward(4)


def test_what_is_remembered_is_bounded(cpu):
    for batch in range(1, MOST_ROUTINES + 10):
        maxout(cpu, np.ones((batch, 2, 1, 1), np.float32))
    assert 0 < len(cpu._routines) <= MOST_ROUTINES
