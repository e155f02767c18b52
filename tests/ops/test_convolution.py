"""Convolutions and products on values worked out by hand."""

import numpy as np
import pytest

import oprun
from oprun.core.errors import InputError


def row(*values):
    return np.array(values, "float32").reshape(1, 1, 1, -1)


@pytest.mark.parametrize(
    ("op", "x", "attrs", "expected"),
    [
        ("conv2d", (1, 2), {"strides": [1, 2]}, [21]),
        ("conv2d", (1, 2, 3), {"padding_algorithm": "SAME", "dilations": [1, 2]}, [210, 321, 32]),
        ("conv2d", (1, 2, 3, 4), {"paddings": [0, 0, -1, 0]}, [432]),
        ("conv2d_transpose", (1, 2), {"strides": [1, 2]}, [1, 10, 102, 20, 200]),
        (
            "conv2d_transpose",
            (1, 2),
            {"strides": [1, 2], "paddings": [0, 1], "output_padding": [0, 1]},
            [10, 102, 20, 200],
        ),
    ],
)
def test_each_tap_lands_where_it_should(op, x, attrs, expected):
    out = oprun.run(op, {"Input": row(*x), "Filter": row(1, 10, 100)}, attrs)["Output"]
    assert out.ravel().tolist() == expected


@pytest.mark.parametrize(
    ("op", "attrs", "message"),
    [
        ("conv2d", {"strides": [1, 0]}, "strides must be 2 numbers of at least 1"),
        ("conv2d", {"groups": 2}, "Input has 1 channels"),
        ("conv2d", {"dilations": [1, 2]}, "spans 5 does not fit a length of 3"),
        ("conv2d_transpose", {"output_size": [1, 6]}, "output_size must be from 5 to 5"),
    ],
)
def test_a_filter_that_does_not_fit_is_refused(op, attrs, message):
    with pytest.raises(InputError, match=message):
        oprun.run(op, {"Input": row(1, 2, 3), "Filter": row(1, 10, 100)}, attrs)


def test_integer_products_are_exact_where_paddle_rounds_them():
    inputs = {"X": np.array([2**24 + 1]), "Y": np.array([1])}
    assert oprun.run("matmul_v2", inputs)["Out"] == 2**24 + 1
    assert oprun.run("matmul_v2", inputs, device="ref@3.3.1")["Out"] == 2**24
