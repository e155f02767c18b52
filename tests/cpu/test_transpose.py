import importlib
import itertools
import math
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oprun.catalog import bind
from oprun.jit import machine
from oprun.jit.tiles import SOURCE_PACKED, TARGET_PACKED
from tests.support import assert_random_calls_agree

from .thresholds import GUARDED, THREE_THREADS, lowered, registers, staged_from

pytestmark = pytest.mark.sweep
planning = importlib.import_module("oprun.ops.transpose.cpu.planning")

small_blocks = st.fixed_dictionaries(
    {"RUN_BYTES": st.sampled_from([1, 24, 512]), "BLOCK_BYTES": st.sampled_from([1, 300])}
)


def assert_moves_bits(shape, axis, dtype):
    dtype = np.dtype(dtype)
    data = np.random.default_rng(0).bytes(math.prod(shape) * dtype.itemsize)
    x = np.frombuffer(data, dtype).reshape(shape)
    for fill in GUARDED.fills:
        out = GUARDED.run(bind("transpose2", {"X": x}, {"axis": axis}), fill)["Out"]
        assert out.tobytes() == x.transpose(axis).tobytes()


@settings(max_examples=200)
@given(st.integers(0, 2**32), small_blocks, st.sampled_from([0, 2**40]))
def test_random_calls_agree_with_ref(seed, thresholds, staged):
    with lowered("transpose.cpu.planning", LONGEST_COPY=200, **thresholds), staged_from(staged):
        assert_random_calls_agree(THREE_THREADS, "transpose2", seed)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64", "complex128"])
@settings(max_examples=15)
@given(st.lists(st.integers(33, 70), min_size=2, max_size=3), st.data(), small_blocks)
def test_full_tiles(dtype, shape, data, thresholds):
    axis = [len(shape) - 1, *data.draw(st.permutations(range(len(shape) - 1)))]
    with lowered("transpose.cpu.planning", FEW_ITEMS=1, **thresholds):
        assert_moves_bits(shape, axis, dtype)


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((3, 19, 1001), [0, 2, 1], "float32"),
        ((3, 1001, 19), [0, 2, 1], "float32"),
        ((2, 3, 4099), [0, 2, 1], "uint8"),
        ((2, 4099, 3), [0, 2, 1], "uint8"),
        ((5, 3001), [1, 0], "float64"),
        ((3001, 2), [1, 0], "float16"),
        ((999, 3, 5), [0, 2, 1], "float32"),
        ((999, 4, 4), [0, 2, 1], "float32"),
        ((3, 999, 7), [2, 1, 0], "float32"),
        ((5, 6, 7, 6, 5), [4, 3, 2, 1, 0], "float32"),
        ((101, 67, 3), [1, 0, 2], "float32"),
        ((101, 67, 3), [1, 0, 2], "float16"),
        ((101, 67, 3), [1, 0, 2], "uint8"),
        ((40, 24, 3, 3, 3), [4, 3, 2, 1, 0], "float16"),
        ((101, 67, 4), [1, 0, 2], "uint8"),
        ((7, 5, 3001), [1, 0, 2], "float32"),
        ((300, 1, 301), [1, 0, 2], "float32"),
        ((1031, 1029), [1, 0], "float32"),
        ((1024, 1031), [1, 0], "float32"),
        ((2112, 2001), [1, 0], "uint8"),
        ((72, 100, 77), [2, 1, 0], "float64"),
    ],
)
@pytest.mark.parametrize("width", ["own", "other"])
def test_narrow_axes_whole_rows_and_staged_blocks(shape, axis, dtype, width):
    with registers(width), staged_from(2**18):
        assert_moves_bits(shape, axis, dtype)


@pytest.mark.slow
@pytest.mark.parametrize("width", ["own", "other"])
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64"])
def test_every_shape_of_tile(dtype, width):
    sides = itertools.product(range(2, 34), [2, 4, 8, 16, 64])
    with registers(width), lowered("transpose.cpu.planning", FEW_ITEMS=1):
        for narrow, other in (pair for pair in sides if pair[1] == 64 or pair[0] in (3, 4, 7, 16)):
            assert_moves_bits((2, narrow, other), [0, 2, 1], dtype)
            assert_moves_bits((2, other, narrow), [0, 2, 1], dtype)


def addresses(starts, length, is_packed):
    """Of each byte in the lines of each tile, from where the first would start."""
    if is_packed:
        starts = starts[:, :1] + np.arange(starts.shape[1]) * length
    return np.add.outer(starts, np.arange(length))


@settings(max_examples=200)
@given(
    st.lists(st.integers(1, 6) | st.integers(7, 40), min_size=1, max_size=5).filter(
        lambda shape: math.prod(shape) < 20_000
    ),
    st.sampled_from([1, 2, 4, 8, 16]),
    st.sampled_from([16, 32, 64]),
    st.data(),
    small_blocks,
)
def test_any_plan_covers_the_tensors_and_stays_inside(shape, itemsize, register, data, thresholds):
    """Follows the tables in NumPy, as compiling every shape of tile would take minutes."""
    axis = tuple(data.draw(st.permutations(range(len(shape)))))
    with (
        lowered("transpose.cpu.planning", FEW_ITEMS=1, **thresholds),
        staged_from(data.draw(st.sampled_from([0, 2**40]))),
        mock.patch.object(machine, "register_bytes", lambda: register),
    ):
        plan = planning.plan(tuple(shape), axis, itemsize)
    size, rows, columns, packed = plan.tile
    rows, columns = rows or 1, columns or 1
    steps = [
        [np.array(strides) * min(block * extent, last) for block in range(count)]
        for count, extent, last, *strides in plan.grid
    ]
    corners = np.array([sum(block, np.zeros(2, int)) for block in itertools.product(*steps)])
    down = plan.row_starts[plan.tiles[:, 2:3] + np.arange(rows)]
    across = plan.column_starts[plan.tiles[:, 3:] + np.arange(columns)]
    read = addresses(down + plan.tiles[:, :1], columns * size, packed == SOURCE_PACKED)
    written = addresses(across + plan.tiles[:, 1:2], rows * size, packed == TARGET_PACKED)
    if plan.run:
        written = np.add.outer(plan.runs, np.arange(plan.run)).ravel()[written]
    read = read.reshape(-1, rows, columns, size).swapaxes(1, 2)
    read, written = corners[:, :1] + read.ravel(), corners[:, 1:] + written.ravel()

    expected = np.arange(math.prod(shape) * itemsize).reshape(*shape, itemsize)
    origins = np.full(expected.size, -1)
    origins[written] = read
    assert len(corners) == plan.blocks
    assert written.min() >= 0
    assert np.array_equal(origins, expected.transpose(*axis, len(shape)).ravel())
