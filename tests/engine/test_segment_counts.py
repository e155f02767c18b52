"""Paddle's GPU kernel starts each count of a mean at 1e-12, and divides by the result."""

import numpy as np
import pytest

import oprun

IDS = np.repeat([0, 2, 3], [1, 3, 20])
ROWS = np.random.default_rng(0).uniform(1, 2, (len(IDS), 3))
MEAN = {"pooltype": "MEAN"}


def mean_counting_from(start, dtype=np.float64):
    counts = np.bincount(IDS).reshape(-1, 1)
    counts = (counts + start * (counts > 0)).astype(dtype)
    out = np.zeros((len(counts), 3), dtype)
    np.add.at(out, IDS, ROWS.astype(dtype) / counts[IDS])
    return {"Out": out, "SummedIds": counts}


def check_forward(outputs):
    inputs = {"X": ROWS.astype(outputs["Out"].dtype), "SegmentIds": IDS}
    oprun.assert_matches("segment_pool", inputs, MEAN, outputs)


def check_gradient(outputs):
    inputs = {"X": ROWS, "SegmentIds": IDS, "Out@GRAD": ROWS[:4], **outputs}
    x_grad = (ROWS[:4][IDS]) / outputs["SummedIds"][IDS]
    oprun.assert_matches("segment_pool_grad", inputs, MEAN, {"X@GRAD": x_grad})


@pytest.mark.parametrize("check", [check_forward, check_gradient])
def test_paddles_offset_matches_and_a_larger_one_does_not(check):
    check(mean_counting_from(1e-12))
    with pytest.raises(AssertionError):
        check(mean_counting_from(1e-11))


@pytest.mark.parametrize(("dtype", "segment"), [(np.float32, 0), (np.float64, 1)])
def test_a_narrower_count_and_an_empty_one_stay_exact(dtype, segment):
    outputs = mean_counting_from(1e-12, dtype)
    check_forward(outputs)
    outputs["SummedIds"][segment] = np.nextafter(outputs["SummedIds"][segment], dtype(9))
    with pytest.raises(AssertionError, match="SummedIds"):
        check_forward(outputs)
