import numpy as np
import pytest

import oprun
from oprun.core import attributes
from oprun.core.attributes import AttrType

X = np.arange(16, dtype="float32").reshape(1, 1, 4, 4)
MAX = {"pooling_type": "max", "ksize": [2, 2], "strides": [2, 2]}
ROW, INDEX = np.array([1.0, 2.0, 3.0]), np.array([0, 2])
DEVICES = pytest.mark.parametrize("device", ["ref", "cpu"])


@DEVICES
def test_run_takes_any_layout_and_changes_nothing(device):
    odd = np.asfortranarray(X.astype(">f4"))
    odd.flags.writeable = False
    first = oprun.run("pool2d", {"X": odd}, MAX, device)
    oprun.run("pool2d", {"X": -X}, MAX, device)
    assert first["Out"].tolist() == [[[[5, 7], [13, 15]]]]
    assert first["Out"].dtype == np.float32
    assert np.array_equal(odd, X)


@DEVICES
@pytest.mark.parametrize("x", [ROW, np.array(2.0)], ids=["row", "rank 0"])
def test_an_identity_transpose_is_a_copy(device, x):
    out = oprun.run("transpose", {"X": x}, {"axis": list(range(x.ndim))}, device)["Out"]
    assert np.array_equal(out, x)
    assert not np.shares_memory(out, x)


def test_numpy_values_serve_as_attributes():
    attrs = MAX | {"ksize": np.array([4, 4]), "strides": (np.int64(1), 1), "ceil_mode": np.True_}
    assert oprun.run("pool2d", {"X": X}, attrs)["Out"].item() == 15


def test_a_remembered_call_does_not_excuse_a_wrong_type_or_a_changed_list():
    attrs = {"axis": [0, 1, 2, 3]}
    assert oprun.run("transpose", {"X": X}, attrs)["Out"].shape == (1, 1, 4, 4)
    attrs["axis"].reverse()
    assert oprun.run("transpose", {"X": X}, attrs)["Out"].shape == (4, 4, 1, 1)
    for wrong in ([3.0, 2, 1, 0], [3, 2, True, False]):
        with pytest.raises(oprun.InputError):
            oprun.run("transpose", {"X": X}, {"axis": wrong})


@DEVICES
@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "message"),
    [
        ("pool2", {"X": X}, MAX, "did you mean 'pool2d'"),
        ("pool2d", {"x": X}, MAX, "unknown input 'x'; did you mean 'X'"),
        ("pool2d", {}, MAX, "input X is required"),
        ("pool2d", [X], MAX, "inputs must be a dict"),
        ("pool2d", {"X": X.tolist()}, MAX, "X must be a NumPy array"),
        ("pool2d", {"X": X[0]}, MAX, "X must have rank 4"),
        ("pool2d", {"X": X.astype("uint16")}, MAX, "bfloat16 bits"),
        ("pool2d", {"X": X.astype(object)}, MAX, "X is object"),
        ("pool2d", {"X": X}, None, "ksize .* is required"),
        ("pool2d", {"X": X}, MAX | {"stride": [1, 1]}, "did you mean 'strides'"),
        ("pool2d", {"X": X}, MAX | {"kernel_size": [1, 1]}, "write ksize"),
        ("pool2d", {"X": X}, MAX | {"ksize": [2.5, 2]}, "ksize must be a list of 32-bit"),
        ("pool2d", {"X": X}, MAX | {"ksize": [2**31, 2]}, "ksize must be a list of 32-bit"),
        ("pool2d", {"X": X}, MAX | {"ceil_mode": "no"}, "true or false"),
        ("pool2d", {"X": X}, MAX | {"paddings": [-1, 0]}, "paddings must not be negative"),
        ("pool2d", {"X": X}, MAX | {"data_format": "nchw"}, "data_format must be one of"),
        ("pool2d", {"X": X[:, :, :0]}, MAX, "spatial length of 0"),
        ("pool2d_grad", {"X": X, "Out": X, "Out@GRAD": X}, MAX, "Out must have .* 1x1x2x2"),
        ("maxout", {"X": X}, {"groups": 2, "axis": 2}, "axis must be 1, 3 or -1"),
        ("transpose2", {"X": np.zeros((1,) * 10)}, {"axis": [0]}, "X has rank 10"),
        ("transpose2", {"X": ROW}, {"axis": [-2]}, "axis must name each"),
        ("take_along_axis", {"Input": ROW, "Index": INDEX}, {"Axis": 1}, r"Axis must lie in \["),
        ("take_along_axis", {"Input": ROW, "Index": INDEX - 4}, {"Axis": 0}, "Index holds -4"),
        ("take_along_axis", {"Input": ROW[:0], "Index": INDEX}, {"Axis": 0}, "Index holds 0"),
        (
            "take_along_axis_grad",
            {"Input": ROW[:0], "Index": INDEX, "Result@GRAD": ROW[:2]},
            {"Axis": 0},
            "Index holds 0",
        ),
        (
            "put_along_axis",
            {"Input": ROW, "Index": INDEX, "Value": ROW.astype("float32")},
            {"Axis": 0},
            "Value must be float64",
        ),
        (
            "put_along_axis_grad",
            {"Input": ROW, "Index": INDEX, "Result@GRAD": ROW},
            {"Axis": 0, "Reduce": "mul"},
            "needs the inputs Value and Result",
        ),
        (
            "segment_pool_grad",
            {"X": ROW, "SegmentIds": np.array([0, 0, 7]), "Out": ROW, "Out@GRAD": ROW},
            {},
            "Out must have the forward output's shape 8",
        ),
        ("renorm", {"X": ROW}, {"p": np.nan, "axis": 0, "max_norm": 1}, "p must be greater"),
        ("renorm", {"X": ROW}, {"p": 2, "axis": 0, "max_norm": -1}, "max_norm must be 0 or more"),
    ],
)
def test_bad_input_is_named_in_legacy_terms(device, op, inputs, attrs, message):
    with pytest.raises(oprun.InputError, match=message) as raised:
        oprun.run(op, inputs, attrs, device)
    assert isinstance(raised.value, ValueError)


def test_devices_that_are_unknown_or_absent():
    with pytest.raises(oprun.InputError, match="did you mean 'cpu'"):
        oprun.run("pool2d", {"X": X}, MAX, "cpuu")
    with pytest.raises(oprun.DeviceError):
        oprun.run("pool2d", {"X": X}, MAX, "gpu:99")


def test_assert_matches():
    right = np.array([[[[5, 7], [13, 15]]]], "float32")
    oprun.assert_matches("pool2d", {"X": X}, MAX, {"Out": right})
    oprun.assert_matches("pool2d", {"X": X}, MAX, {"Out": right + 0.5}, atol=0.6)
    with pytest.raises(AssertionError, match=r"4 of 4 elements differ"):
        oprun.assert_matches("pool2d", {"X": X}, MAX, {"Out": right + 0.5})
    with pytest.raises(AssertionError, match="Out was not returned"):
        oprun.assert_matches("pool2d", {"X": X}, MAX, {})
    with pytest.raises(oprun.InputError, match="did you mean 'Out'"):
        oprun.assert_matches("pool2d", {"X": X}, MAX, {"out": right})


def test_the_public_surface():
    assert oprun.__all__ == ["DeviceError", "InputError", "assert_matches", "run", "run_model"]


@pytest.mark.parametrize(
    ("attr_type", "spellings", "value"),
    [
        (AttrType.INTS, ["3,3", "[3, 3]", "(3,3)", " 3, 3, ", "3 3", "'[3,3]'"], (3, 3)),
        (AttrType.INTS, ["", "[]"], ()),
        (AttrType.INTS, ["-1", "(-1,)"], (-1,)),
        (AttrType.BOOL, ["True", "true", "TRUE", "1"], True),
        (AttrType.BOOL, ["False", "0"], False),
        (AttrType.FLOAT, ["0.1", "1e-1", ".1"], 0.10000000149011612),
        (AttrType.FLOAT, ["inf", "Infinity"], np.inf),
        (AttrType.STRING, ["max", '"max"', " max"], "max"),
    ],
)
def test_attributes_as_people_type_them(attr_type, spellings, value):
    for text in spellings:
        assert attributes.convert("a", attributes.parse(text, attr_type), attr_type) == value
