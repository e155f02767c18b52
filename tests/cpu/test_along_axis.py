import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oprun import catalog
from oprun.catalog import bind
from oprun.checks.calls import seeded_backward
from oprun.core.errors import InputError
from oprun.sampling import Draw, normal
from tests.support import assert_agrees_with_ref, assert_random_calls_agree

from .thresholds import GUARDED, THREE_THREADS, as_if_large, assert_agrees_both_ways, lowered

pytestmark = pytest.mark.sweep
OPS = ["take_along_axis", "put_along_axis"]
REDUCTIONS = ["assign", "add", "mul", "mean", "amax", "amin"]

small_boxes = st.fixed_dictionaries(
    {
        "BOX_BYTES": st.sampled_from([64, 1024, 8192, 2**19]),
        "LEAST_ROOM": st.sampled_from([64, 1024, 2**24]),
        "LONGEST_RUN": st.sampled_from([16, 48, 256]),
        "PART_ENTRIES": st.sampled_from([1, 50, 2**14]),
    }
)


@st.composite
def geometries(draw):
    """The shapes of Input and Index, whose axis is the middle one."""
    outer, inner = draw(st.integers(1, 5)), draw(st.sampled_from([1, 3, 16, 17, 50]))
    length, entries = draw(st.integers(1, 40)), draw(st.integers(1, 40))
    return (outer, length, inner), (outer, entries, inner)


def put_inputs(shape, index_shape, dtype=np.float32, index_dtype=np.int64):
    """With ties and zeros, and with no product that overflows."""
    rng = np.random.default_rng(0)
    x, value = (rng.integers(-2, 3, size).astype(dtype) for size in (shape, index_shape))
    index = rng.integers(-shape[1], shape[1], index_shape, index_dtype)
    return {"Input": x, "Index": index, "Value": value}


@pytest.mark.parametrize("op", OPS)
@settings(max_examples=150)
@given(st.integers(0, 2**32), small_boxes)
def test_random_calls_agree_with_ref(op, seed, thresholds):
    with lowered("along_axis.cpu.boxes", **thresholds):
        assert_random_calls_agree(THREE_THREADS, op, seed, budget=1500)


@settings(max_examples=150)
@given(geometries(), st.sampled_from(REDUCTIONS), st.booleans(), small_boxes)
def test_panels_and_windows(shapes, reduce, include_self, thresholds):
    inputs = put_inputs(*shapes)
    with lowered("along_axis.cpu.boxes", **thresholds):
        assert_agrees_both_ways(
            "put_along_axis", inputs, Axis=1, Reduce=reduce, Include_self=include_self
        )
        del inputs["Value"]
        assert_agrees_both_ways("take_along_axis", inputs, Axis=1)


@pytest.mark.parametrize("dtype", catalog.kernels()["put_along_axis"].dtypes, ids=str)
@as_if_large()
def test_large_calls_in_their_own_dtype(dtype):
    index_dtype = np.int32 if dtype.itemsize == 2 else np.int64
    inputs = put_inputs((2, 150, 131), (2, 140, 131), dtype, index_dtype)
    for reduce in REDUCTIONS:
        if reduce == "mean":
            inputs["Value"] = Draw(1).values(inputs["Value"].shape, dtype)
        assert_agrees_both_ways("put_along_axis", inputs, Axis=1, Reduce=reduce)
    del inputs["Value"]
    assert_agrees_both_ways("take_along_axis", inputs, Axis=1)


@settings(max_examples=150)
@given(geometries(), st.sampled_from(["assign", "add"]), st.sampled_from([0, 0.02]), small_boxes)
def test_large_calls_follow_the_index_up_to_a_negative_entry(shapes, reduce, negative, thresholds):
    inputs = put_inputs(*shapes)
    is_kept = np.random.default_rng(1).random(shapes[1]) < negative
    inputs["Index"] = np.where(is_kept, inputs["Index"], inputs["Index"] % shapes[0][1])
    with as_if_large(), lowered("along_axis.cpu.boxes", **thresholds):
        assert_agrees_with_ref(
            GUARDED, bind("put_along_axis", inputs, {"Axis": 1, "Reduce": reduce})
        )
        del inputs["Value"]
        assert_agrees_both_ways("take_along_axis", inputs, GUARDED, Axis=1)


@pytest.mark.parametrize(
    ("dtype", "term"), [("float16", 0.01), ("float32", 0.1), ("float64", 0.1)], ids=str
)
def test_millions_of_writes_to_one_target(dtype, term):
    value = np.full(2**21, term, dtype)
    index = np.zeros(value.size, np.int32 if value.itemsize == 2 else np.int64)
    inputs = {"Input": np.zeros(2, dtype), "Index": index, "Value": value}
    out = THREE_THREADS.run(bind("put_along_axis", inputs, {"Axis": 0, "Reduce": "add"}))
    assert out["Result"].tolist() == [float(value[0]) * value.size, 0]


def test_a_product_may_leave_the_range_of_its_dtype_on_the_way():
    value = np.tile(np.float32([1e30, 1e30, 1e-30, 1e-30]), (8000, 1))
    inputs = {"Input": value[:, :1] * 0 + 2, "Index": np.zeros(value.shape, int), "Value": value}
    assert_agrees_both_ways("put_along_axis", inputs, Axis=1, Reduce="mul")


@pytest.mark.parametrize("rows", [1, 2**15, 2**19])
@pytest.mark.parametrize(("op", "slot"), list(zip(OPS, ["Input", "Value"], strict=True)))
def test_moves_keep_the_bits_of_a_signalling_nan(op, slot, rows):
    bits = np.full((rows, 1), 0x7F800001, np.uint32)
    inputs = {"Input": np.zeros(bits.shape, np.float32), "Index": np.zeros(bits.shape, np.int64)}
    out = THREE_THREADS.run(bind(op, inputs | {slot: bits.view(np.float32)}, {"Axis": 1}))
    assert out["Result"].tobytes() == bits.tobytes()


@settings(max_examples=150)
@given(geometries(), st.sampled_from([None, *REDUCTIONS]), st.data(), small_boxes)
def test_an_index_out_of_range_is_refused_on_every_path(shapes, reduce, data, thresholds):
    inputs = put_inputs(*shapes)
    if reduce is None:
        del inputs["Value"]
        call = bind("take_along_axis", inputs, {"Axis": 1})
    else:
        call = bind("put_along_axis", inputs, {"Axis": 1, "Reduce": reduce})
    length, index = shapes[0][1], inputs["Index"].copy()
    bad = data.draw(st.sampled_from([length, -length - 1, 2**32, 2**63 - 1, -(2**63)]))
    index.flat[data.draw(st.integers(0, index.size - 1))] = bad
    for each in (call, seeded_backward(call)):
        refusal = pytest.raises(InputError, match=f"holds {bad},")
        with lowered("along_axis.cpu.boxes", **thresholds), refusal:
            THREE_THREADS.run(each.replace(inputs={**each.inputs, "Index": index}))


def test_any_index_into_an_empty_axis_is_refused():
    empty, index = np.zeros((2, 0), np.float32), np.zeros((2, 1), np.int64)
    for op, extra in (("take_along_axis", {}), ("put_along_axis_grad", {"Result@GRAD": empty})):
        with pytest.raises(InputError, match="holds 0,"):
            THREE_THREADS.run(bind(op, {"Input": empty, "Index": index} | extra, {"Axis": 1}))


@pytest.mark.parametrize("reduce", ["assign", "add", "mean"])
def test_the_gradient_without_value_and_result(reduce):
    inputs = put_inputs((3, 9, 4), (2, 20, 3))
    del inputs["Value"]
    inputs["Result@GRAD"] = normal(np.random.default_rng(1), (3, 9, 4), np.dtype(np.float32))
    attrs = {"Axis": 1, "Reduce": reduce}
    assert_agrees_with_ref(THREE_THREADS, bind("put_along_axis_grad", inputs, attrs))
