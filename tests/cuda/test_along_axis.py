"""Many writes to one target, products that plain arithmetic gets wrong, and full-sized tiles."""

import numpy as np
import pytest

from oprun.catalog import bind
from oprun.checks.calls import seeded_backward
from tests.cuda.paths.along_axis import REDUCTIONS
from tests.cuda.support import every_path
from tests.support import assert_agrees_with_ref


def onto_one_target(own, values, reduce):
    x = np.array([own, -0.0]).astype(values.dtype)
    inputs = {"Input": x, "Index": np.zeros(values.shape, np.int32), "Value": values}
    return bind("put_along_axis", inputs, {"Axis": 0, "Reduce": reduce})


@pytest.mark.parametrize("count", [30_000, 100_000])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_long_sum_is_as_good_as_exact(gpu, dtype, count):
    values = np.full(count, 0.1, dtype)
    result = gpu.run(onto_one_target(0, values, "add"))["Result"]
    assert result[0] == values.dtype.type(float(values[0]) * count)
    assert np.signbit(result[1])


@pytest.mark.parametrize(
    ("own", "values", "reduce"),
    [
        (1e200, np.float64([1e200]), "mul"),
        (1e-200, np.float64([1e-200]), "mul"),
        (0, np.float32([3, np.inf]), "mul"),
        (2, np.float32([0, 3, 0]), "mul"),
        (2, np.float32([np.nan, 3]), "mul"),
        (6, np.int64([2**62, -3, 2**40 + 1]), "mul"),
        (16, np.uint8([16, 255, 0]), "mul"),
        (200, np.uint8([100]), "mean"),
        (7, np.full(255, 9, np.uint8), "mean"),
        (-4, np.int32([-3]), "mean"),
        (0, np.int64([-(2**63), 2**63 - 1]), "amin"),
        (1, np.float32([-np.nan, 2]), "amax"),
        (1, np.float32([np.nan, 0]), "amin"),
        (1e-45, np.float32([1e-45, 3e-45]), "add"),
    ],
)
def test_awkward_terms(backend, own, values, reduce):
    forward = onto_one_target(own, values, reduce)
    for call in (forward, seeded_backward(forward)):
        for gpu in every_path(backend, call):
            assert_agrees_with_ref(gpu, call)


@pytest.mark.parametrize(
    ("shape", "index_shape", "axis"),
    [((700, 11), (700, 9), 1), ((400, 21), (300, 21), 0), ((2, 13001), (2, 900), 1)],
)
@pytest.mark.parametrize("reduce", [None, *REDUCTIONS])
def test_full_sized_tiles(gpu, shape, index_shape, axis, reduce):
    rng = np.random.default_rng(0)
    index = rng.integers(-shape[axis], shape[axis], index_shape)
    inputs, attrs = {"Input": rng.normal(size=shape), "Index": index}, {"Axis": axis}
    if reduce:
        inputs["Value"], attrs["Reduce"] = rng.normal(size=index_shape), reduce
    forward = bind("put_along_axis" if reduce else "take_along_axis", inputs, attrs)
    assert_agrees_with_ref(gpu, forward)
    assert_agrees_with_ref(gpu, seeded_backward(forward))
