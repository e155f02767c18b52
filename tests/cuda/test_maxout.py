"""The gradient of maxout follows the Out that it is given, on each of its paths."""

import numpy as np
import pytest

from oprun.catalog import bind
from tests.cuda.paths.pool import MAXOUTS
from tests.cuda.test_pool import assert_both_ways, with_ties
from tests.support import assert_agrees_with_ref


@pytest.mark.parametrize(("shape", "groups", "axis"), MAXOUTS)
def test_a_stale_out_and_a_gradient_that_is_not_finite(gpu, shape, groups, axis):
    x, attrs = with_ties(shape), {"groups": groups, "axis": axis}
    stale = gpu.run(bind("maxout", {"X": x}, attrs))["Out"] - 1
    upstream = np.resize(np.float32([np.nan, np.inf, 3]), stale.shape)
    inputs = {"X": x, "Out": stale, "Out@GRAD": upstream}
    assert_agrees_with_ref(gpu, bind("maxout_grad", inputs, attrs))


@pytest.mark.parametrize(("channels", "groups"), [(12, 2), (15, 5), (64, 32)])
def test_channels_last_over_many_blocks(gpu, channels, groups):
    x = with_ties((2, 16, 12, channels), np.float16)
    assert_both_ways(gpu, bind("maxout", {"X": x}, {"groups": groups, "axis": 3}))
