"""Positions must not depend on which thread saw which cell, and any Mask must be honoured."""

import numpy as np
import pytest

from oprun.catalog import bind
from tests.cuda.paths.pool import sliding
from tests.cuda.test_pool import GLOBAL, assert_both_ways, with_ties
from tests.support import assert_agrees_with_ref

OP = "max_pool2d_with_index"


@pytest.mark.parametrize(
    ("cells", "expected"),
    [({}, 0), ({9000: -np.inf, 17000: -np.inf}, 9000), ({3: 1, 8191: 2, 8192: 2, 18470: 2}, 8191)],
)
def test_the_first_largest_wins_across_teams_and_parts(gpu, cells, expected):
    x = np.full((1, 1, 131, 141), np.nan, np.float32)
    x.flat[list(cells)] = list(cells.values())
    outputs = gpu.run(bind(OP, {"X": x}, GLOBAL))
    assert outputs["Mask"].item() == expected
    np.testing.assert_equal(outputs["Out"].item(), x.flat[expected])


@pytest.mark.parametrize(
    ("shape", "attrs"),
    [
        ((1, 2, 75, 67), sliding([3, 3], [2, 2], [1, 1])),
        ((1, 2, 75, 67), sliding([2, 2], [3, 3], [4, 4])),
        ((1, 1, 1, 9001), sliding([1, 5], [1, 2], [0, 2])),
        ((1, 1, 19, 21, 23), sliding([3, 3, 3], [2, 2, 2], [1, 1, 1])),
    ],
)
def test_windows_that_straddle_the_gradients_tiles(gpu, shape, attrs):
    op = f"max_pool{len(shape) - 2}d_with_index"
    assert_both_ways(gpu, bind(op, {"X": with_ties(shape)}, attrs))


@pytest.mark.parametrize("stray", [0, 255, 100])
def test_a_lone_stray_is_found(gpu, stray):
    x, attrs = with_ties((3, 3, 8, 32)), sliding([2, 8], [2, 8], [0, 0])
    outputs = gpu.run(bind(OP, {"X": x}, attrs))
    outputs["Mask"][-1, -1, -1, 0] = stray
    inputs = {"X": x, "Mask": outputs["Mask"], "Out@GRAD": outputs["Out"]}
    assert_agrees_with_ref(gpu, bind(f"{OP}_grad", inputs, attrs))


def test_a_mask_that_names_one_cell_throughout_does_not_drift(gpu):
    x = np.zeros((1, 1, 1, 2), np.float32)
    mask = np.ones((1, 1, 41, 62), np.int32)
    inputs = {"X": x, "Mask": mask, "Out@GRAD": np.full(mask.shape, 0.1, np.float32)}
    assert_agrees_with_ref(gpu, bind(f"{OP}_grad", inputs, sliding([1, 1], [1, 1], [20, 30])))
