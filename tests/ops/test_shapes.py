"""What the shape and indexing ops tell of sizes without data, and values worked out by hand."""

import numpy as np
import pytest

from oprun import catalog
from oprun.core.errors import InputError
from oprun.core.tensors import FLOAT32, INT32, OPEN, Meta
from oprun.releases import table
from oprun.releases.imitation import foresee, foretell
from oprun.releases.rows import Applies

SIZES = Meta((3,), INT32, (OPEN, 4, 6), natural=True)


def told(release, op, inputs, **attrs):
    return foresee(catalog.bind(op, inputs, attrs), release)["out"]


def size(release, axis):
    bounds = {"axes": [0], "starts": [axis], "ends": [axis + 1], "decrease_axis": [0]}
    return told(release, "slice", {"Input": SIZES}, **bounds)


def test_sizes_flow_through_slice_and_concat_into_reshape():
    parts = [size("1.8.5", 0), size("1.8.5", 2), np.array([4], INT32)]
    shape = told("1.8.5", "concat", {"X": parts})
    assert shape.values == (OPEN, 6, 4)
    inputs = {"X": Meta((OPEN, 4, 6), FLOAT32), "Shape": shape}
    assert told("1.8.5", "reshape2", inputs).shape == (OPEN, 6, 4)


@pytest.mark.parametrize("op", ["concat", "stack"])
def test_a_sliced_size_cannot_be_joined_to_shape_1_once_it_is_a_scalar(op):
    one = np.array([4], INT32)
    assert told("1.8.5", op, {"X": [size("1.8.5", 1), one]}).values == (4, 4)
    with pytest.raises(InputError, match="scalar"):
        told("2.6.2", op, {"X": [size("2.6.2", 1), one]})


@pytest.mark.parametrize(
    ("start", "end", "stride", "by_release"),
    [
        (4, -1, -1, ([4, 3, 2, 1, 0], [4, 3, 2, 1, 0], [])),
        (4, -6, -1, ([4, 3, 2, 1, 0], [4, 3, 2, 1], [4, 3, 2, 1, 0])),
        (4, 0, -2, ([3, 1], [4, 2], [4, 2])),
    ],
)
def test_backward_slices_on_each_release(start, end, stride, by_release):
    attrs = {"axes": [0], "starts": [start], "ends": [end], "strides": [stride], "infer_flags": [1]}
    call = catalog.bind("strided_slice", {"Input": np.arange(5)}, attrs)
    for release, expected in zip(("1.8.5", "2.6.2", "3.0.0"), by_release, strict=True):
        assert foretell(call, release)["out"].tolist() == expected


def test_a_reversal_surely_differs_whatever_the_size():
    attrs = {"axes": [0], "starts": [2**31 - 1], "ends": [-1], "strides": [-1], "infer_flags": [1]}
    call = catalog.bind("strided_slice", {"Input": Meta((OPEN,), FLOAT32)}, attrs)
    assert table.rows()["IDX7"].applies(call) is Applies.YES


@pytest.mark.parametrize(("overwrite", "expected"), [(True, [1, 30, 20]), (False, [1, 40, 20])])
def test_scatter_meets_one_row_from_both_ends(overwrite, expected):
    inputs = {"X": np.ones(3), "Ids": np.array([1, 2, -2]), "Updates": np.array([10.0, 20, 30])}
    call = catalog.bind("scatter", inputs, {"overwrite": overwrite})
    assert call.compute()["out"].tolist() == expected


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "message"),
    [
        ("gather", {"X": np.ones(3), "Index": np.array([3])}, {}, r"\[-3, 3\), but holds 3"),
        ("split", {"X": np.ones(0)}, {"num": 2**30}, "100,000 parts"),
        (
            "set_value",
            {"Input": np.ones(3)},
            {"axes": [], "shape": [2], "values": [1.0]},
            "must fill shape",
        ),
    ],
)
def test_refusals_name_their_cause(op, inputs, attrs, message):
    with pytest.raises(InputError, match=message):
        catalog.bind(op, inputs, attrs).validated()
