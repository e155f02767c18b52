"""The operations that kernels are written with, here and as compiled for plainer processors."""

import itertools
import os
import platform
import subprocess
import sys

import numpy as np
import pytest

from oprun.core.tensors import HALVES
from oprun.jit import LANES, Const, as_ranks, kernel, load, maximum, minimum, store
from tests.support import ROOT

pytestmark = pytest.mark.sweep


@kernel
def _convert(source, vectors, scalars, size):
    for at in range(0, size, LANES):
        store(vectors, at, load(source, at, size - at), size - at)
    for at in range(size):
        scalars[at] = source[at]


def assert_converts_like_numpy(values, dtype):
    results = np.zeros((2, values.size + LANES), dtype)
    _convert(values, *results, values.size)
    with np.errstate(all="ignore"):
        expected = np.append(values.astype(dtype), np.zeros(LANES, dtype)).astype(np.float64)
        for result in results.astype(np.float64):
            np.testing.assert_array_equal(result, expected)
            assert (np.signbit(result) == np.signbit(expected))[expected == 0].all()


def every_value(dtype):
    return np.arange(2**16, dtype=np.uint16).view(dtype)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_halves_are_read_exactly(dtype):
    assert_converts_like_numpy(every_value(dtype)[:-3], np.float32)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_halves_are_rounded_to_nearest_even(dtype):
    half_a_place = 2**12 if dtype == np.float16 else 2**15
    exact = every_value(dtype).astype(np.float32).view(np.uint32)
    steps = np.array([0, 1, half_a_place - 1, half_a_place, half_a_place + 1], np.uint32)
    tiny = np.arange(2**13, dtype=np.float32) * np.float32(2.0**-27)
    anything = np.random.default_rng(0).integers(2**32, size=100_001, dtype=np.uint32)
    bits = np.concatenate([(exact[:, None] + steps).ravel(), tiny.view(np.uint32), anything])
    assert_converts_like_numpy(bits.view(np.float32), dtype)


@kernel
def _extremes(first, second, out):
    store(out, 0, maximum(load(first, 0), load(second, 0)))
    store(out, LANES, minimum(load(first, 0), load(second, 0)))


def test_extremes_keep_nan_from_either_side():
    values = np.array([np.nan, -np.inf, 1, 2], np.float32)
    first, second, out = values.repeat(4), np.tile(values, 4), np.empty((2, LANES), np.float32)
    _extremes(first, second, out)
    np.testing.assert_array_equal(out, [np.maximum(first, second), np.minimum(first, second)])


@kernel
def _larger_by_rank(first, second, out, size):
    for at in range(0, size, LANES):
        store(as_ranks(out), at, maximum(load(as_ranks(first), at), load(as_ranks(second), at)))


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_ranks_order_every_half_and_keep_nan_of_either_sign(dtype):
    values, out = every_value(dtype), np.empty(2**16, dtype)
    shuffled = np.random.default_rng(0).permutation(values)
    for other in (shuffled, np.roll(values, 1), *(np.full_like(out, n) for n in (np.inf, -np.inf))):
        _larger_by_rank(values, other, out, out.size)
        with np.errstate(invalid="ignore"):
            expected = np.maximum(values.astype(np.float32), other.astype(np.float32))
            np.testing.assert_array_equal(out.astype(np.float32), expected)


@kernel
def _choose(choice, out):
    is_low = choice + 1 < 2
    if is_low or choice > 7:
        out[0] = 5
    else:
        out[0] = "never compiled"


def test_a_branch_that_a_constant_rules_out_is_not_compiled():
    out = np.zeros(1)
    _choose(Const(0), out)
    assert out[0] == 5


def test_what_the_cache_could_confuse_is_refused():
    with pytest.raises(TypeError, match="NamedTuple"):
        _choose((1, 2), np.zeros(1))
    size = 3
    with pytest.raises(TypeError, match="closures"):
        kernel(lambda: size)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize(
    ("processor", "features", "tests"),
    [
        ("x86-64", "", "test_halves"),
        pytest.param("x86-64", "", "test_large or test_case_passes", marks=pytest.mark.slow),
        pytest.param(
            "haswell", "+avx2,+f16c", "test_large or test_case_passes", marks=pytest.mark.slow
        ),
    ],
)
def test_plainer_processors(processor, features, tests):
    """The baseline has neither masks nor float16, so it also takes the paths that Arm does."""
    target = {"NUMBA_CPU_NAME": processor, "NUMBA_CPU_FEATURES": features}
    files = [f"tests/cpu/test_{name}.py" for name in ("toolkit", "pooling", "bundled_cases")]
    command = [sys.executable, "-m", "pytest", "-qx", *files, "-m", "not slow"]
    command += ["-k", f"({tests}) and not plainer"]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | target, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-3000:]


@kernel
def _list_range(found, start, stop, step):
    count = 0
    for value in range(start, stop, step):
        found[count] = value
        count += 1
    return count


def test_a_range_in_a_kernel_has_the_values_of_pythons():
    found = np.empty(20, np.int64)
    for limits in itertools.product(range(-7, 8), range(-7, 8), (Const(-3), Const(-1), 1, 2, 16)):
        assert found[: _list_range(found, *limits)].tolist() == list(range(*limits))
