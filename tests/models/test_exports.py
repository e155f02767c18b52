"""Corners of what Paddle's layers export. values.npz has what the writer's executor gave."""

import numpy as np
import pytest

import oprun
from oprun import catalog
from oprun.checks.scan.run import Request, scan
from oprun.core.errors import InputError

from .building import EXPORTED, Builder, report
from .test_execute import WRITERS, assert_as_recorded, fetching

LOD = {"x": [[0, 1, 2]]}


def flagged(model, new="3.3.1"):
    results = scan(model, Request(new, routes=("executor",))).results
    return [(r.op, r.status, *r.causes) for r in results if r.status != "same"]


@pytest.mark.parametrize(
    ("name", "lod", "wanted"),
    [
        ("rnn_cell_v3", None, []),
        ("double_scale_v3", None, []),
        ("reversed_assignment_v2", None, [("set_value", "changed", "IDX32")]),
        ("lost_offsets_v1", LOD, [("conv2d", "changed", "LOD1")]),
    ],
)
def test_it_runs_as_on_its_writer_and_is_judged_as_it_fares(name, lod, wanted):
    model, recorded = EXPORTED / name, np.load(EXPORTED / name / "values.npz")
    inputs = {"x": recorded["x"]}
    assert_as_recorded(oprun.run_model(model, inputs, f"ref@{WRITERS[name[-1]]}", lod), recorded)
    assert flagged(model) == wanted
    if wanted:
        with pytest.raises((oprun.InputError, oprun.DeviceError)):
            oprun.run_model(model, inputs, "ref@3.3.1", lod)


def on_sequences(folder, *ops, lod_level=1):
    """Each op is a type, its inputs and its attributes. The first writes a, and the second b."""
    builder = Builder()
    for name in "xab":
        builder.variable(name, [-1, 1])
        builder.root.variables[-1].type.dense.lod_level = lod_level
    for (op, inputs, attrs), name in zip(ops, "ab", strict=False):
        builder.op(op, inputs, {"Out": name}, **attrs)
    return fetching(builder, folder, name)


ABS = ("abs", {"X": "x"}, {})


@pytest.mark.parametrize(
    ("op", "new", "cause"),
    [
        (ABS, "2.6.2", "LOD1"),
        (("reduce_max", {"X": "x"}, {"dim": [1], "keep_dim": True}), "2.6.2", "LOD1"),
        (("expand", {"X": "x"}, {"expand_times": [1, 1]}), "2.6.2", None),
        (("expand", {"X": "x"}, {"expand_times": [1, 1]}), "3.0.0", "LOD2"),
    ],
)
def test_an_output_that_loses_its_offsets_has_changed(tmp_path, op, new, cause):
    model = on_sequences(tmp_path, op, ("tanh", {"X": "a"}, {}))
    assert flagged(model, new) == ([(op[0], "changed", cause)] if cause else [])
    assert report("replay", model, "--device", f"ref@{new}")[0] == bool(cause)


def test_offsets_that_nothing_needs_may_be_lost(tmp_path):
    assert flagged(on_sequences(tmp_path, ABS, lod_level=0)) == []
    model = on_sequences(tmp_path, ABS, ("elementwise_sub", {"X": "x", "Y": "a"}, {}))
    assert flagged(model) == []
    assert report("replay", model, "--device", "ref@3.3.1")[0] == 0


def test_migrate_hands_the_offsets_on(tmp_path):
    model, out = EXPORTED / "lost_offsets_v1", tmp_path / "out"
    assert report("migrate", model, "--to", "3.3.1", "--route", "executor", "-o", out)[0] == 0
    recorded = np.load(model / "values.npz")
    assert_as_recorded(oprun.run_model(out, {"x": recorded["x"]}, "ref@3.3.1", LOD), recorded)


@pytest.mark.parametrize(
    ("dtype", "code", "values"),
    [("float32", 5, {"fp32_values": ("float32s", [7])}), ("int32", 2, {"int32_values": [7]})],
)
def test_set_value_of_early_paddle_2_has_its_numbers_in_a_typed_list(tmp_path, dtype, code, values):
    builder = Builder(2003000)
    for name in "xy":
        builder.variable(name, [3], dtype)
    lists = {"axes": [0], "starts": [1], "ends": [2], "steps": [1], "shape": [1]}
    attrs = {name: ("int64s", numbers) for name, numbers in lists.items()}
    builder.op("set_value", {"Input": "x"}, {"Out": "y"}, dtype=code, **attrs, **values)
    model = fetching(builder, tmp_path)
    assert oprun.run_model(model, {"x": np.ones(3, dtype)}, "ref@3.3.1")["y"].tolist() == [1, 7, 1]
    assert flagged(model) == []


def test_an_error_names_a_listed_tensor_by_its_legacy_slot():
    error = catalog.signature("concat").explain(InputError("`x.1` and `x`, not `other.0`"))
    assert str(error) == "concat: X.1 and X, not `other.0`"
