"""The pools and maxout against `ref`, on every kernel that a call can be given to."""

import contextlib
import functools
import importlib
import math
import tracemalloc
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oprun
from oprun.catalog import bind
from oprun.checks.calls import backward, random_calls, seeded_backward
from oprun.core.tensors import FLOATS
from oprun.sampling import Draw
from tests.cpu.thresholds import GUARDED as CPU
from tests.cpu.thresholds import lowered, registers, staged_from
from tests.support import assert_agrees_with_ref

pytestmark = pytest.mark.sweep
OPS = ("pool2d", "pool3d", "max_pool2d_with_index", "max_pool3d_with_index", "maxout")
FLOAT32 = np.dtype(np.float32)
NEVER = 2**62
SEEDS = st.integers(0, 2**32)
MAX, AVG, NHWC = {"pooling_type": "max"}, {"pooling_type": "avg"}, {"data_format": "NHWC"}
GLOBAL = {"ksize": [1, 1], "global_pooling": True}


def module(name):
    return importlib.import_module(f"oprun.ops.pool.cpu.{name}")


@contextlib.contextmanager
def treated_as(size):
    """Every call takes the kernels for a small, medium or large one, in many short pieces."""
    small, large = {"small": (NEVER, NEVER), "medium": (0, NEVER), "large": (0, 0)}[size]
    with (
        lowered(
            "pool.cpu.pooling",
            SMALL_CALL=small,
            MEDIUM_CALL=large,
            LARGE_CALL=large,
            MOST_MASK_BYTES=512,
        ),
        mock.patch.object(module("direct"), "CELLS_PER_PIECE", 64),
        mock.patch.object(module("backward"), "BAND", 24),
        mock.patch.object(module("scatter"), "BAND", 48),
    ):
        yield


def assert_agrees_both_ways(op, x, attrs, draw):
    call = bind(op, {"X": x}, attrs)
    assert_agrees_with_ref(CPU, call)
    assert_agrees_with_ref(CPU, backward(call, draw.values))


def sliding(size, stride, padding):
    return {"ksize": [size] * 2, "strides": [stride] * 2, "paddings": [padding] * 2}


@pytest.mark.parametrize("op", OPS)
@given(seed=SEEDS)
def test_small_calls_in_any_dtype(op, seed):
    with treated_as("small"):
        for call in random_calls(op, Draw(seed, budget=300)):
            assert_agrees_with_ref(CPU, call)


@pytest.mark.parametrize("op", OPS)
@given(seed=SEEDS)
def test_medium_calls(op, seed):
    with treated_as("medium"):
        for call in random_calls(op, Draw(seed, budget=1500), FLOAT32):
            assert_agrees_with_ref(CPU, call)


@pytest.mark.slow
@pytest.mark.parametrize("size", ["medium", "large"])
@pytest.mark.parametrize("op", OPS)
def test_sweep(op, size):
    with treated_as(size):
        for seed in range(300 if size == "medium" else 40):
            for call in random_calls(op, Draw(seed, budget=5000)):
                assert_agrees_with_ref(CPU, call)


# A large call has a kernel compiled for its window and dtype, so those are few and fixed here.
@pytest.mark.parametrize(
    ("op", "kind", "size", "stride", "dtype"),
    [
        ("pool2d", MAX, 3, 2, "float32"),
        ("pool2d", MAX, 5, 1, "bfloat16"),
        ("pool2d", AVG, 3, 2, "float16"),
        ("pool2d", AVG, 2, 3, "float64"),
        ("pool2d", AVG | NHWC, 3, 1, "float32"),
        ("max_pool2d_with_index", {}, 2, 3, "float16"),
    ],
)
@settings(max_examples=6)
@given(seed=SEEDS, ceil_mode=st.booleans(), exclusive=st.booleans())
def test_large_sliding_windows(op, kind, size, stride, dtype, seed, ceil_mode, exclusive):
    draw = Draw(seed)
    lengths = (size + draw.length(5), 5 * stride + size + draw.length(40))
    channels = draw.length(7)
    shape = (2, *lengths, channels) if "data_format" in kind else (2, channels, *lengths)
    attrs = kind | sliding(size, stride, draw.integer(0, size - 1))
    attrs |= {"ceil_mode": ceil_mode, "exclusive": exclusive}
    with treated_as("large"):
        assert_agrees_both_ways(op, draw.values(shape, np.dtype(dtype)), attrs, draw)


@pytest.mark.parametrize(
    ("op", "shape", "attrs", "dtype"),
    [
        ("pool2d", (3, 50, 7, 7), MAX | sliding(3, 1, 1), "float32"),
        ("pool2d", (2, 9, 13, 13), MAX | sliding(3, 2, 0), "float16"),
        ("pool2d", (1, 3, 70, 55), AVG | sliding(3, 2, 1) | {"ceil_mode": True}, "float32"),
        ("pool2d", (2, 5, 19, 19), MAX | sliding(13, 1, 6), "bfloat16"),
        ("pool2d", (1, 2, 21, 40), AVG | sliding(19, 1, 9), "float64"),
        ("pool2d", (2, 7, 14, 17), AVG | sliding(2, 4, 0), "float16"),
        ("pool2d", (2, 90, 16, 16), AVG | {"ksize": [3, 3], "adaptive": True}, "float32"),
        ("pool2d", (2, 9, 33, 3), MAX | NHWC | sliding(3, 2, 1), "float32"),
        ("pool2d", (2, 9, 11, 13), AVG | NHWC | sliding(3, 1, 1), "float32"),
        ("pool2d", (1, 4, 23, 777), AVG | NHWC | sliding(3, 1, 1), "float16"),
        ("pool2d", (1, 2, 3, 20_001), MAX | sliding(3, 2, 1), "float32"),
        ("pool2d", (1, 2, 3, 20_001), AVG | sliding(3, 2, 1), "float32"),
        ("pool3d", (1, 5, 4, 6, 14), MAX | {"ksize": [3] * 3, "paddings": [1] * 3}, "float32"),
        ("max_pool2d_with_index", (2, 20, 28, 28), sliding(3, 2, 1), "float16"),
    ],
)
@pytest.mark.parametrize(("specialised", "width"), [(False, "own"), (True, "own"), (True, "other")])
def test_the_two_steps_need_no_fallback_for_finite_values(
    op, shape, attrs, dtype, specialised, width
):
    """Few values, so that many tie."""
    draw, tiles = Draw(0), module("tiles")
    x = (draw.rng.integers(-40, 40, shape) / 8).astype(dtype)
    plan = functools.partial(tiles.plan, strided=True, specialised=specialised)
    with (
        treated_as("large"),
        registers(width),
        mock.patch.object(tiles, "plan", lambda *given, **_: plan(*given)),
        mock.patch.object(module("direct"), "plan", lambda *_, **__: None),
    ):
        call = bind(op, {"X": x}, attrs)
        assert_agrees_with_ref(CPU, call)
        assert_agrees_with_ref(CPU, seeded_backward(call))


@pytest.mark.parametrize(
    ("op", "shape", "attrs", "dtype"),
    [
        ("pool2d", (3, 70, 14, 15), MAX | sliding(2, 2, 0), "float32"),
        ("pool2d", (1, 3, 131, 150), MAX | sliding(2, 2, 0), "float16"),
        ("pool2d", (2, 5, 11, 40), AVG | sliding(3, 3, 0), "bfloat16"),
        ("pool2d", (2, 5, 8, 36), AVG | {"ksize": [4, 9], "adaptive": True}, "float64"),
        ("pool2d", (2, 5, 9, 21), MAX | {"ksize": [3, 1], "strides": [2, 1]}, "float32"),
        ("pool2d", (2, 9, 12, 37), MAX | NHWC | sliding(3, 2, 0), "float32"),
        ("pool2d", (2, 9, 12, 5), AVG | NHWC | sliding(2, 3, 0), "float16"),
        ("pool3d", (1, 3, 5, 6, 18), AVG | {"ksize": [2] * 3, "strides": [2] * 3}, "float32"),
        ("max_pool2d_with_index", (2, 20, 28, 29), sliding(2, 2, 0), "float16"),
        (
            "max_pool3d_with_index",
            (1, 3, 4, 6, 27),
            {"ksize": [2, 2, 3], "strides": [1, 2, 3]},
            "float32",
        ),
    ],
)
@pytest.mark.parametrize("width", ["own", "other"])
def test_unpadded_windows_take_one_step(op, shape, attrs, dtype, width):
    """Few values, so that many tie."""
    x = (Draw(0).rng.integers(-3, 3, shape) / 8).astype(dtype)
    call = bind(op, {"X": x}, attrs)
    with treated_as("large"), registers(width):
        assert_agrees_with_ref(CPU, seeded_backward(call))
        with (
            mock.patch.object(module("separable"), "plan", None),
            mock.patch.object(module("direct"), "plan", lambda *_, **__: None),
        ):
            assert_agrees_with_ref(CPU, call)


@pytest.mark.parametrize("kind", [MAX, AVG], ids=["max", "avg"])
@pytest.mark.parametrize("window", [(3, 1, 1), (2, 2, 0)], ids=str)
@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("place", [0, 8, 9, 10, 1700, -1])
def test_one_special_value_reaches_its_own_windows_only(kind, window, special, place):
    x = np.random.default_rng(0).standard_normal((3, 50, 9, 9), np.float32)
    x.flat[place] = special
    with treated_as("large"):
        assert_agrees_both_ways("pool2d", x, kind | sliding(*window), Draw(0))


@pytest.mark.parametrize(("kind", "dtype"), [(MAX, "float16"), (AVG, "float32")])
@settings(max_examples=10)
@given(seed=SEEDS, channels=st.integers(33, 200))
def test_large_channels_last(kind, dtype, seed, channels):
    draw = Draw(seed)
    x = draw.values((2, 5, 6, channels), np.dtype(dtype))
    attrs = draw.choice(
        [sliding(3, 2, 1), sliding(2, 1, 2), GLOBAL, {"ksize": [3, 7], "adaptive": True}]
    )
    with treated_as("large"):
        assert_agrees_both_ways("pool2d", x, kind | NHWC | attrs, draw)


@pytest.mark.parametrize(
    ("kind", "dtype", "channels"),
    [
        (MAX, "float32", (8, 8)),
        (MAX, "float64", (33, 140)),
        (AVG, "float32", (9, 16)),
    ],
)
@given(seed=SEEDS, rank=st.sampled_from([2, 3]), stale=st.booleans())
def test_gradients_in_one_pass(kind, dtype, channels, seed, rank, stale):
    draw = Draw(seed)
    sizes, strides, paddings = ([draw.integer(low, 3) for _ in range(rank)] for low in (1, 1, 0))
    lengths = [size * draw.integer(1, 3) for size in sizes]
    window = draw.choice(
        [
            {"strides": sizes},
            {"strides": strides, "paddings": paddings, "ceil_mode": True},
            {"strides": strides, "paddings": paddings, "exclusive": False},
            {"ksize": [draw.integer(1, length) for length in lengths], "adaptive": True},
        ]
    )
    attrs = kind | {"ksize": sizes} | window
    attrs |= {"data_format": "NHWC" if rank == 2 else "NDHWC"}
    shape = (4, *lengths, draw.integer(*channels))
    x = draw.values(shape, np.dtype(dtype))
    call = backward(bind(f"pool{rank}d", {"X": x}, attrs), draw.values)
    if stale:
        out = draw.rng.choice(x.ravel(), call.inputs["Out"].shape)
        call = call.replace(inputs=call.inputs | {"Out": out})
    with treated_as("large"):
        assert_agrees_with_ref(CPU, call)


@pytest.mark.parametrize(("kind", "dtype"), [(MAX, "float16"), (AVG, "float32")])
@pytest.mark.parametrize("shape", [(8, 3, 3, 2100), (1, 2, 4, 130), (3, 1, 1, 16), (2, 9, 7, 37)])
def test_large_global_channels_last(kind, dtype, shape):
    with treated_as("large"):
        for draw in map(Draw, range(4)):
            x = draw.values(shape, np.dtype(dtype))
            assert_agrees_both_ways("pool2d", x, kind | GLOBAL | NHWC, draw)


@pytest.mark.parametrize("groups", [2, 5, 20])
@pytest.mark.parametrize(("inner", "dtype"), [(1, "float32"), (6, "float32"), (9, "float16")])
def test_large_maxout_of_short_rows(groups, inner, dtype):
    draw = Draw(groups)
    x = draw.values((19, 257 * groups, 1, inner), np.dtype(dtype))
    with treated_as("large"):
        assert_agrees_both_ways("maxout", x, {"groups": groups, "axis": 1}, draw)


@pytest.mark.parametrize(("inner", "dtype"), [(49, "float32"), (1001, "float16"), (9, "float64")])
def test_staged_maxout(inner, dtype):
    x = Draw(0).values((5, 21, 1, inner), np.dtype(dtype))
    with treated_as("large"), staged_from(0):
        assert_agrees_with_ref(CPU, bind("maxout", {"X": x}, {"groups": 3, "axis": 1}))


@pytest.mark.parametrize(
    ("given_out", "cell"), [(2, 17), (1, 3), (0, 0), (7, None), (np.nan, None)]
)
def test_global_max_gradient_goes_to_the_first_match(given_out, cell):
    x, expected = np.zeros((2, 1, 1, 7, 7), np.float32)
    x.flat[[3, 19, 17, 33, 48]] = 1, 1, 2, 2, np.nan
    if cell is not None:
        expected.flat[cell] = np.inf
    out, upstream = (np.full((1, 1, 1, 1), value, np.float32) for value in (given_out, np.inf))
    with treated_as("large"):
        result = oprun.run("pool2d_grad", {"X": x, "Out": out, "Out@GRAD": upstream}, MAX | GLOBAL)
    np.testing.assert_array_equal(result["X@GRAD"], expected)


@pytest.mark.parametrize("kind", [MAX, AVG], ids=["max", "avg"])
@pytest.mark.parametrize("plane", [(7, 7), (1, 65), (16, 32), (19, 27), (600, 500)])
def test_large_global(kind, plane):
    with treated_as("large"):
        for draw in map(Draw, range(4)):
            shape = (1, draw.integer(1, 40 if plane[0] < 100 else 2), *plane)
            assert_agrees_both_ways("pool2d", draw.values(shape, FLOAT32), kind | GLOBAL, draw)


@pytest.mark.parametrize("size", ["medium", "large"])
@pytest.mark.parametrize(
    ("attrs", "dtype"),
    [
        (MAX | sliding(3, 2, 1), "float32"),
        (AVG | sliding(3, 2, 1), "float16"),
        (AVG | {"ksize": [2, 2900], "adaptive": True}, "float32"),
        (MAX | {"ksize": [2, 3], "adaptive": True}, "float32"),
    ],
)
def test_rows_longer_than_the_buffer(size, attrs, dtype):
    draw = Draw(3)
    x = draw.rng.standard_normal((1, 2, 3, 4321)).astype(dtype)
    with treated_as(size):
        assert_agrees_both_ways("pool2d", x, attrs, draw)


@pytest.mark.parametrize(
    ("size", "window"), [("small", (3, 2, 1)), ("medium", (3, 2, 1)), ("large", (2, 2, 0))]
)
@given(seed=SEEDS, layout=st.sampled_from([{}, NHWC]), lowest=st.sampled_from([-2, 2]))
def test_max_gradient_follows_the_given_out(size, window, seed, layout, lowest):
    draw = Draw(seed)
    x = draw.rng.integers(-3, 3, (2, 6, 7, 9)).astype(np.float32)
    call = backward(bind("pool2d", {"X": x}, MAX | layout | sliding(*window)), draw.values)
    stale = draw.rng.choice([lowest, 2, 9, np.nan], call.inputs["Out"].shape).astype(np.float32)
    with treated_as(size):
        assert_agrees_with_ref(CPU, call.replace(inputs=call.inputs | {"Out": stale}))


def index_gradient(x, mask, upstream):
    inputs = {"X": x, "Mask": mask.astype(np.int32), "Out@GRAD": upstream}
    return bind("max_pool2d_with_index_grad", inputs, {"ksize": [1, 1]})


@given(seed=SEEDS, dtype=st.sampled_from(FLOATS))
def test_mask_may_point_anywhere_in_its_plane(seed, dtype):
    draw = Draw(seed)
    x = draw.values(draw.shape(4, never_empty=range(4)), dtype)
    mask = draw.rng.integers(-1, math.prod(x.shape[2:]), x.shape)
    with treated_as("medium"):
        assert_agrees_with_ref(CPU, index_gradient(x, mask, draw.values(x.shape, dtype)))


@pytest.mark.parametrize("entry", [-2, 1200, 2**31 - 1, -(2**31)])
@pytest.mark.parametrize("place", [0, 1217, -1])
def test_mask_outside_its_plane_is_refused(entry, place):
    x = np.ones((1, 3, 30, 40), np.float32)
    mask = np.zeros(x.shape, np.int32)
    mask.flat[place] = entry
    with treated_as("medium"), pytest.raises(oprun.InputError, match=f"Mask holds {entry}"):
        CPU.run(index_gradient(x, mask, x))


@pytest.mark.parametrize(
    ("shape", "attrs"),
    [
        ((1, 1, 2000, 2000), GLOBAL),
        ((1, 1000, 1000, 2), GLOBAL | NHWC),
        ((1, 500, 500, 16), GLOBAL | NHWC),
        ((1, 1, 9000, 400), {"ksize": [9000, 399]}),
        ((1, 1, 1, 2_000_001), {"ksize": [1, 2_000_000]}),
    ],
)
def test_long_averages_stay_accurate(shape, attrs):
    tenth = np.float32(0.1)
    out = oprun.run("pool2d", {"X": np.full(shape, tenth)}, AVG | attrs)["Out"]
    np.testing.assert_allclose(out, tenth, rtol=1e-6)


@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 1e-7), ("float64", 1e-15)])
def test_many_gradients_for_one_cell_stay_accurate(dtype, rtol):
    upstream = np.full((1, 1, 1000, 1000), 0.1, dtype)
    x_grad = CPU.run(index_gradient(upstream, np.zeros(upstream.shape), upstream))["X@GRAD"]
    np.testing.assert_allclose(x_grad.flat[0], float(upstream.flat[0]) * upstream.size, rtol=rtol)


def test_many_averages_over_one_cell_stay_accurate():
    attrs = AVG | {"ksize": [700, 700], "adaptive": True}
    x, upstream = np.ones((1, 1, 1, 1), np.float32), np.full((1, 1, 700, 700), np.float32(0.1))
    x_grad = oprun.run("pool2d_grad", {"X": x, "Out": upstream, "Out@GRAD": upstream}, attrs)
    np.testing.assert_allclose(x_grad["X@GRAD"], 49_000, rtol=1e-6)


@pytest.mark.parametrize("size", ["small", "large"])
@pytest.mark.parametrize("kind", [MAX, AVG, AVG | {"exclusive": False}])
@pytest.mark.parametrize(
    "window",
    [
        sliding(2**31 - 1, 10**9, 2**31 - 1),
        sliding(2 * 10**9, 1, 10**9),
        sliding(1, 10**9, 10**9),
        sliding(2, 2**31 - 1, 0),
    ],
)
def test_huge_windows_paddings_and_strides(size, kind, window):
    draw = Draw(0)
    with treated_as(size):
        x = draw.rng.standard_normal((1, 2, 3, 5), dtype=np.float32)
        assert_agrees_both_ways("pool2d", x, kind | window, draw)


@pytest.mark.parametrize("shape", [(48, 16, 112, 112), (1, 1, 3000, 3000), (1, 1, 1, 9_000_000)])
def test_memory_beyond_the_output_is_small(shape):
    x = np.ones(shape, np.float32)
    attrs = MAX | {"ksize": [1, 3], "strides": [1, 2]}
    out = oprun.run("pool2d", {"X": x}, attrs)["Out"]
    tensors = {"X": x, "Out": out, "Out@GRAD": out}
    first = oprun.run("pool2d_grad", tensors, attrs)
    importlib.import_module("oprun.jit.outputs")._pool.clear()
    tracemalloc.start()
    try:
        oprun.run("pool2d_grad", tensors, attrs)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 0 <= peak - first["X@GRAD"].nbytes < 2 * (x.nbytes + out.nbytes) / 4
