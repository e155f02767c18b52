import json
import subprocess
import sys
from pathlib import Path

import pytest

from oprun import cases
from oprun.programs.infer import follow
from oprun.programs.loading import load
from oprun.releases import table, targets
from tests import test_docs
from tests.support import ROOT

from .building import EXPORTED, OVERHANGING, SAVED, Builder, one_op, oprun, report


def scan(model, *options, to="3.3.1"):
    return report("scan", model, "--to", to, *options)


def verdicts(document, op):
    return [(r["status"], r["cause"]) for r in document["results"] if r["op"] == op]


def only_result(builder, folder, *options, to="3.3.1"):
    status, document = scan(builder.save(folder), *options, to=to)
    return status, document["results"][-1]


def test_convnet_has_one_changed_op():
    status, document = scan(SAVED / "convnet_v1")
    assert (status, document["summary"]) == (1, {"changed": 1, "same": 16})
    (changed,) = [result for result in document["results"] if result["status"] == "changed"]
    assert (changed["op"], changed["cause"]) == ("pool2d", "P1")
    assert "15 of the 64 values in each plane become 1.5 to 2.25 times" in changed["effect"]
    assert "Pad the input" in changed["remedy"]
    assert any(note.startswith("P15, with oneDNN") for note in changed["notes"])
    assert "FLAGS_enable_pir_api=0" in " ".join(document["notes"])


@pytest.mark.parametrize(
    ("shape", "attrs", "verdict"),
    [
        ([-1, 4, 16, 16], {}, "changed"),
        ([-1, 4, 17, 17], {}, "same"),
        ([-1, 4, 17, 16], {}, "changed"),
        ([-1, 4, 16, -1], {}, "changed"),
        ([-1, 4, 17, -1], {}, "conditional"),
        ([-1, 17, 17, 16], {"data_format": "NHWC"}, "same"),
        ([-1, 16, 17, 17], {"data_format": "NHWC"}, "changed"),
        ([-1, 4, -1, -1], {"exclusive": True}, "same"),
        ([-1, 4, -1, -1], {"global_pooling": True}, "same"),
        ([-1, 4, -1, -1], {"pooling_type": "max"}, "same"),
        ([-1, 4, -1, -1], {"strides": [0, 0]}, "invalid"),
        ([-1, 4, 16], {}, "invalid"),
        ([-1, 4, 16, 16], {"ksize": "3"}, "invalid"),
    ],
)
def test_a_pools_verdict_comes_from_its_shape_and_attributes(tmp_path, shape, attrs, verdict):
    status, result = only_result(one_op("pool2d", shape, **OVERHANGING | attrs), tmp_path)
    assert (result["status"], status) == (verdict, int(verdict != "same"))


def test_a_conditional_op_fails_until_shape_settles_it(tmp_path):
    builder = one_op("pool2d", [-1, 4, -1, -1], **OVERHANGING)
    status, result = only_result(builder, tmp_path)
    assert (status, result["status"], result["cause"]) == (1, "conditional", "P1")
    assert "it changes at 32, 34, 36, 38" in result["reason"]
    assert only_result(builder, tmp_path, "--shape", "x=1,4,8,8")[1]["status"] == "changed"
    assert only_result(builder, tmp_path, "--shape", "x=1x4x9x9")[0] == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--shape", "imag=1,3,16,16"], "did you mean 'image'"),
        (["--shape", "image=1,3,32,32"], "declared as ?x3x16x16"),
        (["--shape", "image=1,3,-1,16"], "sizes above 0"),
        (["--from", "latest"], "not a Paddle release"),
    ],
)
def test_bad_options_are_refused(options, cause):
    outcome = oprun("scan", SAVED / "convnet_v1", "--to", "3.3.1", *options)
    assert (outcome.exit_code, outcome.stdout) == (2, "")
    assert cause in outcome.stderr


def test_an_unknown_writer_needs_from(tmp_path):
    status, document = scan(one_op("relu", [1], version=0).save(tmp_path))
    assert status == 2
    assert "give --from" in document["bad_input"][0]


@pytest.mark.parametrize(
    ("model", "given", "wanted"),
    [
        (
            "open_sizes_v1",
            "image",
            [(1, 8, 25, 20), (1, 8, 24, 20), (1, 4, 26, 22), (1, 4, 26, 22)],
        ),
        (
            "unet_v2.pdmodel",
            "x",
            [(1, 4, 25, 20), (1, 4, 102, 82), (1, 4, 50, 40), (1, 4, 102, 82)],
        ),
        ("unet_v3.json", "x", [(1, 4, 25, 20), (1, 4, 102, 82), (1, 4, 50, 40), (1, 4, 102, 82)]),
    ],
)
def test_sizes_are_followed_to_each_pool_and_through_a_loop_that_keeps_them(model, given, wanted):
    steps = follow(load(EXPORTED / model), {given: (1, 3, 50, 39)}, targets.release("2.6.2"))
    assert [s.call.x.shape for s in steps if "pool" in s.op.type] == wanted


def test_an_op_with_no_shape_rule_leaves_sizes_open(tmp_path):
    builder = one_op("crop", [1, 4, -1, -1])
    builder.variable("z", [-1] * 4)
    builder.op("pool2d", {"X": "y"}, {"Out": "z"}, **OVERHANGING)
    assert only_result(builder, tmp_path, "--shape", "x=1,4,9,9")[1]["status"] == "conditional"


@pytest.mark.parametrize(("size", "stride", "padding", "declared"), [(2, 2, 0, 0), (3, 1, 2, 1)])
def test_sizes_that_paddle_1_made_of_minus_one_are_not_believed(
    tmp_path, size, stride, padding, declared
):
    builder = Builder()
    builder.variable("x", [-1, 4, -1, -1])
    for name in ("pooled", "active"):
        builder.variable(name, [-1, 4, declared, declared])
    window = {"ksize": [size] * 2, "strides": [stride] * 2, "paddings": [padding] * 2}
    builder.op("max_pool2d_with_index", {"X": "x"}, {"Out": "pooled"}, **window)
    builder.op("relu", {"X": "pooled"}, {"Out": "active"})
    builder.op("pool2d", {"X": "active"}, {}, **OVERHANGING)
    assert only_result(builder, tmp_path)[1]["status"] == "conditional"
    assert only_result(builder, tmp_path, "--shape", "x=1,4,16,16")[1]["status"] == "changed"
    assert only_result(builder, tmp_path, "--shape", "x=1,4,15,15")[1]["status"] == "same"


def test_an_open_input_may_be_smaller_than_the_window(tmp_path):
    window = {"ksize": [7, 7], "strides": [7, 7], "ceil_mode": False}
    builder = one_op("pool2d", [-1, 4, -1, -1], **OVERHANGING | window)
    _, result = only_result(builder, tmp_path)
    assert (result["status"], result["cause"]) == ("conditional", "P1")
    assert "smaller than the window" in result["reason"]
    assert only_result(builder, tmp_path, "--shape", "x=1,4,5,5")[1]["status"] == "changed"


def test_two_open_sizes_may_differ(tmp_path):
    builder = Builder(2006002)
    builder.variable("x", [-1, -1, -1])
    builder.variable("index", [-1, -1, -1], "int64")
    builder.op("take_along_axis", {"Input": "x", "Index": "index"}, {}, Axis=0)
    _, result = only_result(builder, tmp_path)
    assert (result["status"], result["cause"]) == ("conditional", "T4")


def declaring_9_for_18():
    """The pool overhangs at 18, and not at 9."""
    builder = Builder()
    builder.variable("x", [1, 1, 18, 18])
    for name in ("half", "y"):
        builder.variable(name, [1, 1, 9, 9])
    builder.variable("given", [2], "int32")
    return builder


def test_a_variable_that_a_loop_overwrites_is_not_taken_as_declared(tmp_path):
    builder = declaring_9_for_18()
    body = builder.block(0)
    builder.op("relu", {"X": "x"}, {"Out": "y"})
    builder.op("pool2d", {"X": "y"}, {"Out": "half"}, block=body, **OVERHANGING)
    builder.op("assign", {"X": "half"}, {"Out": "y"}, block=body)
    builder.op("while", {"X": "y"}, {"Out": "y"}, sub_block=("block", 1))
    assert verdicts(scan(builder.save(tmp_path))[1], "pool2d") == [("conditional", "P1")]


@pytest.mark.parametrize(
    ("op", "inputs", "verdict"),
    [
        ("select_input", {"X": "half,x"}, "conditional"),
        ("select_input", {"X": "half,half"}, "same"),
        ("nearest_interp", {"X": "x", "OutSize": "given"}, "conditional"),
        ("nearest_interp", {"X": "x"}, "same"),
    ],
)
def test_a_size_that_the_run_chooses_is_not_taken_as_declared(tmp_path, op, inputs, verdict):
    builder = declaring_9_for_18().op(op, inputs, {"Out": "y"}, out_h=9, out_w=9)
    builder.op("pool2d", {"X": "y"}, {}, **OVERHANGING)
    assert only_result(builder, tmp_path)[1]["status"] == verdict


def test_an_op_that_was_not_measured_is_uncovered(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "is_measured", lambda op: False)
    _, result = only_result(one_op("transpose2", [2, 3], axis=[1, 0]), tmp_path)
    assert result["status"] == "uncovered"


def test_an_earlier_pir_format_is_not_taken_for_the_latest_release(tmp_path):
    document = json.loads((SAVED / "mixed_ops_pir.json").read_text())
    for version, release in ((4, "3.3.1"), (3, "3.2"), (2, "3.1"), (1, "3.0")):
        document["base_code"]["version"] = version
        (tmp_path / "net.json").write_text(json.dumps(document))
        assert scan(tmp_path)[1]["totals"]["from"] == release


def test_attributes_held_in_variables(tmp_path):
    _, document = scan(SAVED / "mixed_ops.pdmodel")
    (fed,) = [result for result in document["results"] if result["status"] == "conditional"]
    assert fed["attrs"]["ksize"] == ["?", 3]

    builder = Builder(2006002)
    builder.variable("x", [1, 1, 16, 16])
    builder.variable("k", [1], "int32")
    builder.op("fill_constant", {}, {"Out": "k"}, shape=[1], dtype=2, value=0.0, str_value="3")
    builder.op("pool2d", {"X": "x"}, {}, **OVERHANGING | {"ksize": ("variables", [b"k", b"k"])})
    _, result = only_result(builder, tmp_path, "--from", "2.4")
    assert (result["cause"], result["attrs"]["ksize"]) == ("P1", [3, 3])
    assert "no old result" in only_result(builder, tmp_path, "--from", "1.8.5")[1]["reason"]
    assert "cannot parse" in only_result(builder, tmp_path, to="1.8.5")[1]["reason"]


def test_bodies_and_gradients_get_verdicts():
    assert verdicts(scan(EXPORTED / "loop_v1")[1], "pool2d") == [("changed", "P2a")]
    assert verdicts(scan(EXPORTED / "adam_step_v1")[1], "pool2d_grad") == [("changed", "P1")]
    _, document = scan(EXPORTED / "gradients_v3.json", "--from", "1.8.5")
    assert ("changed", "P2a") in verdicts(document, "pd_op.pool2d_grad")
    _, document = scan(EXPORTED / "gradients_v3.json", "--from", "2.6.2")
    covered = [r for r in document["results"] if r["attrs"]]
    assert (len(covered), {result["status"] for result in covered}) == (32, {"same"})


def test_an_old_gradient_with_an_index_stops_on_paddle_3():
    model, op = SAVED / "train_step.pdmodel", "max_pool2d_with_index_grad"
    assert verdicts(scan(model)[1], op) == [("changed", "P11")]
    assert verdicts(scan(model, "--from", "1.8.5", to="2.6.2")[1], op) == [("same", None)]


@pytest.mark.parametrize(
    ("op", "to", "verdict"),
    [
        ("one_hot", "3.3.1", "missing"),
        ("pad2d", "2.6.2", "missing"),
        ("sequence_concat", "2.6.2", "uncovered"),
        ("sequence_concat", "3.3.1", "missing"),
        ("my_custom_op", "3.3.1", "missing"),
        ("while_grad", "1.8.5", "uncovered"),
        ("matmul_v2", "1.8.5", "missing"),
    ],
)
def test_missing_ops(tmp_path, op, to, verdict):
    status, result = only_result(one_op(op, [1]), tmp_path, "--accept", "uncovered", to=to)
    assert (result["status"], status) == (verdict, int(verdict == "missing"))


def test_a_dtype_that_the_target_lacks_is_missing(tmp_path):
    builder = one_op("pool2d", [1, 1, 9, 9], "float16", **OVERHANGING)
    assert only_result(builder, tmp_path, "--from", "3.3.1", to="2.6.2")[1]["status"] == "missing"
    assert only_result(builder, tmp_path, to="2.6.2")[1]["status"] == "uncovered"


def test_pir_cannot_go_to_paddle_2():
    status, document = scan(SAVED / "mixed_ops_pir.json", to="2.6.2")
    assert status == 1
    assert "cannot read PIR JSON" in " ".join(document["notes"])


def test_both_releases_wrong_alike_is_a_warning(tmp_path):
    builder = one_op("pool2d", [1, 1, 6, 6], pooling_type="max", adaptive=True, ksize=[2, 2])
    status, result = only_result(builder, tmp_path)
    assert (status, result["status"], result["warnings"][0][:3]) == (0, "same", "P3:")
    assert "Wrong on both releases alike" in oprun("scan", tmp_path, "--to", "3.3.1").stdout


def test_an_unknown_attribute_is_listed(tmp_path):
    _, result = only_result(one_op("pool2d", [1, 1, 8, 8], **OVERHANGING, colour=1), tmp_path)
    assert result["status"] == "changed"
    assert "attribute colour is unknown" in result["notes"][0]


@pytest.mark.parametrize(
    ("name", "measured", "neighbour"),
    [
        ("1.5.2", "1.8.5", None),
        ("2.0.0rc1", "2.6.2", "1.8.5"),
        ("2", "2.6.2", "1.8.5"),
        ("2.6", "2.6.2", None),
        ("3.0.0", "3.0.0", None),
        ("3.1.0", "3.1.1", None),
        ("3.4", "3.3.1", None),
    ],
)
def test_a_measured_release_stands_for_another(name, measured, neighbour):
    assert targets.release(name) == targets.Release(name, measured, neighbour)


def test_a_release_between_two_that_differ_is_not_called_same(tmp_path):
    builder = one_op("pool2d", [1, 1, 8, 8], version=2001000, **OVERHANGING)
    _, document = scan(builder.save(tmp_path))
    assert verdicts(document, "pool2d") == [("conditional", "P1")]
    assert "2.6.2 was used in its place" in document["notes"][0]
    assert "assumption" in document["notes"][0]


def test_uncovered_does_not_read_as_safe(tmp_path):
    training = SAVED / "train_step.pdmodel", "--to", "3.3.1", "--accept", "P11"
    outcome = oprun("scan", *training)
    assert outcome.exit_code == 1
    assert "11 of 27 ops are uncovered" in outcome.stdout
    assert "11 uncovered" in outcome.stdout.splitlines()[-1]
    outcome = oprun("scan", *training, "--accept", "uncovered")
    assert outcome.exit_code == 0
    assert "NOT ALL IS SETTLED" in outcome.stdout.splitlines()[-1]
    bare = oprun("scan", one_op("atan", [1]).save(tmp_path), "--to", "3.3.1")
    assert (bare.exit_code, "All ops are uncovered" in bare.stdout) == (1, True)


def test_repeats_are_grouped_and_lead(tmp_path):
    builder = one_op("relu", [1, 1, 8, 8])
    for _ in range(50):
        builder.op("pool2d", {"X": "x"}, {"Out": "y"}, **OVERHANGING)
    lines = oprun("scan", builder.save(tmp_path), "--to", "3.3.1").stdout.splitlines()
    lines = lines[lines.index("") + 1 :]
    assert lines[:2] == ["CHANGED pool2d x50", "  at #1 y, #2 y, #3 y, #4 y and 46 more"]
    assert sum("P1:" in line for line in lines) == 1


def test_names_stay_text_and_inside_the_output_folder(tmp_path):
    name = "../../[red]\x1b[2J\nOK"
    builder = one_op(name, [1, 1, 8, 8])
    builder.variable(name, [1, 1, 4, 4])
    builder.op("pool2d", {"X": "x"}, {"Out": name}, **OVERHANGING, **{name: 1})
    output = tmp_path / "a" / "b"
    shown = oprun("scan", builder.save(tmp_path), "--to", "3.3.1", "-o", output).stdout
    assert "\x1b" not in shown
    assert "\nOK" not in shown
    assert r"[red]\x1b[2J\nOK" in shown
    assert cases.find(tmp_path) == [output / "pool2d-1"]


@pytest.mark.parametrize(
    ("model", "count"),
    [
        (SAVED / "mixed_ops.pdmodel", 20),
        (EXPORTED / "gradients_v3.json", 30),
        (EXPORTED / "gradients_v2.pdmodel", 31),
        (EXPORTED / "open_sizes_v1", 21),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_each_distinct_covered_op_becomes_a_valid_case(tmp_path, model, count):
    scan(model, "-o", tmp_path)
    _, document = report("verify-all", tmp_path, "--device", "ref@3.3.1")
    assert (len(document["results"]), document["bad_input"]) == (count, [])


def test_a_written_case_shows_the_change_and_is_not_overwritten(tmp_path):
    scan(SAVED / "convnet_v1", "-o", tmp_path)
    _, document = report("verify-all", tmp_path, "-d", "ref@3.3.1", "--against", "ref@1.8.5")
    assert [(r["case"], r["cause"]) for r in document["results"] if r["status"] != "pass"] == [
        ("pool2d-6", "P1")
    ]
    (kept := tmp_path / "pool2d-6" / "Stale.npy").touch()
    assert scan(SAVED / "convnet_v1", "-o", tmp_path)[0] == 2
    assert kept.exists()
    assert scan(SAVED / "convnet_v1", "-o", tmp_path, "--force")[0] == 1
    assert not kept.exists()


@pytest.mark.sweep
def test_the_walk_through_shows_real_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tests").symlink_to(ROOT / "tests")
    test_docs.follow("docs/model-upgrade.md", ROOT)


def test_scan_imports_no_numba():
    command = [sys.executable, "-X", "importtime", "-m", "oprun", "scan", SAVED / "convnet_v1"]
    done = subprocess.run([*command, "--to", "3.3.1"], capture_output=True, text=True, cwd=ROOT)
    assert (done.returncode, "google.protobuf" in done.stderr) == (1, True)
    assert "numba" not in done.stderr
