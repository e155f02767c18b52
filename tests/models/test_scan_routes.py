"""What a scan says of each route. The verdicts here are what the real releases did."""

import json
import subprocess
from pathlib import Path

import pytest

from oprun import catalog
from oprun.checks.scan.run import Request, scan
from oprun.programs import translation
from oprun.programs.graph import Attribute
from oprun.programs.loading import load
from oprun.releases import serving, table
from tests.support import ROOT

from .building import EXPORTED, SAVED, Builder, one_op, oprun, report

SERVED = Path(__file__).with_name("served")
PIR = "pir pir-plain jit"


def flagged(model, old=None, new="3.3.1", routes=("all",), **options):
    """Each op's type, its causes and the routes on which it is not `same`."""
    results = scan(model, Request(new, old, routes=routes, **options)).results
    return [
        (r.op, *r.causes, " ".join(route for route, s in r.by_route.items() if s != "same"))
        for r in results
        if r.status != "same"
    ]


@pytest.mark.parametrize(
    ("model", "wanted"),
    [
        (SAVED / "convnet_v1", ("pool2d", "P1", "executor inference-plain pir-plain jit")),
        (SERVED / "bn_affine_v1", ("affine_channel", "ROUTE1", "inference")),
        (SERVED / "deconv_to_pir", ("conv2d_transpose", PIR)),
        (SERVED / "gru_v1", ("mul", "ROUTE8", PIR)),
        (SERVED / "resize_json", ("pd_op.nearest_interp", "ROUTE7", "inference pir")),
        (EXPORTED / "relu6_threshold_v1", ("relu6", "ACT2", f"executor inference-plain {PIR}")),
        (EXPORTED / "round_halves_v2", ("round", "FUNC1", f"executor inference-plain {PIR}")),
        (EXPORTED / "fusions_v1/folded_product", ("elementwise_add", "ROUTE5", "pir")),
        (EXPORTED / "fusions_v1/joined_heads", ("reshape2", "ROUTE6", "pir")),
        (EXPORTED / "fusions_v1/pad", ("pad", "ROUTE2", "inference pir")),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_change_holds_on_its_own_routes(model, wanted):
    assert set(flagged(model)) == {wanted}


@pytest.mark.parametrize(
    "model", [SAVED / "resnet18", SERVED / "decoder_v2", EXPORTED / "fusions_v1/bias_affine"]
)
def test_a_model_that_holds_on_every_route_is_clean(model):
    assert flagged(model) == []


def test_the_default_is_the_executor_and_inference():
    status, document = report("scan", SAVED / "convnet_v1", "--to", "3.3.1")
    (pool,) = (result for result in document["results"] if result["status"] != "same")
    assert (status, pool["by_route"]) == (1, {"executor": "changed", "inference": "same"})
    assert "holds on executor, and not on inference" in pool["reason"]
    assert (
        oprun("scan", SAVED / "convnet_v1", "--to", "3.3.1", "--route", "inference").exit_code == 0
    )


def test_a_bad_fusion_names_its_pass_and_can_be_accepted():
    arguments = "scan", SERVED / "bn_affine_v1", "--to", "3.3.1"
    status, document = report(*arguments)
    blamed = {result["blamed_pass"] for result in document["results"]}
    assert (status, blamed) == (1, {None, "conv_affine_channel_onednn_fuse_pass"})
    assert oprun(*arguments, "--accept", "ROUTE1").exit_code == 0
    assert oprun(*arguments, "--route", "executor").exit_code == 0


def test_a_fusion_that_is_wrong_on_both_releases_is_a_warning():
    run = scan(SERVED / "bn_affine_v1", Request("3.3.1", "2.6.2"))
    assert run.exit_status == 0
    assert any("ROUTE1" in warning for result in run.results for warning in result.warnings)


def test_a_fusion_that_crashes_counts_only_on_the_new_side():
    model = EXPORTED / "attention_v2.pdmodel"
    assert flagged(model, new="2.6.2") == [("softmax", "ROUTE4", "inference")]
    assert flagged(model) == []


@pytest.mark.parametrize(("size", "is_changed"), [(17, True), (5, True), (20, False)])
def test_onednn_resizes_otherwise_by_a_fraction(tmp_path, size, is_changed):
    attrs = {"out_h": size, "out_w": size, "align_corners": False, "interp_method": "nearest"}
    model = one_op("nearest_interp_v2", [1, 4, 10, 10], version=2005000, **attrs).save(tmp_path)
    causes = scan(model, Request("3.3.1")).results[0].causes
    assert ("ROUTE3" in causes) == is_changed


def test_accepting_one_cause_does_not_hide_another_route():
    arguments = "scan", EXPORTED / "round_halves_v2", "--to", "3.3.1", "--accept", "FUNC1"
    assert [oprun(*arguments, "--route", route).exit_code for route in ("executor", "all")] == [
        0,
        1,
    ]


def test_every_op_that_cannot_go_to_pir_is_named(tmp_path):
    builder = one_op("flatten2", [2, 3, 4], axis=1)
    for op in ("round", "crop"):
        builder.op(op, {"X": "y"}, {"Out": "y"})
    model = builder.save(tmp_path)
    results = scan(model, Request("3.3.1", routes=("jit",))).results
    assert [result.status for result in results] == ["missing"] * 3
    assert "needs the attribute decimals" in results[1].reason
    gaps = [translation.gap(op, "3.3.1") for op in load(model).ops]
    assert [gap.lacks_form for gap in gaps] == [True, False, True]
    assert gaps[1].attrs == {"decimals": Attribute("int32", 0)}


@pytest.mark.parametrize(
    ("route", "words"), [("pir", "has no route pir"), ("infer", "unknown route")]
)
def test_a_route_must_exist(route, words):
    outcome = oprun("scan", SAVED / "convnet_v1", "--to", "2.6.2", "--route", route)
    assert (outcome.exit_code, words in outcome.output) == (2, True)


def test_departures_name_real_ops_and_rows():
    for departure in (*serving.hazards().values(), *serving.likenesses()):
        assert set(departure.ops) <= catalog.rules().keys()
    for likeness in serving.likenesses():
        assert catalog.signature(likeness.ops[0]).kernel.name in table.rows()[likeness.row].kernels


@pytest.mark.parametrize(
    ("other", "wanted"), [("b", []), ("rows", [("equal", "LOGIC5", "executor")])]
)
def test_two_open_sizes_are_equal_if_both_are_the_batch(tmp_path, other, wanted):
    builder = Builder()
    for name in ("a", "b", "rows"):
        builder.variable(name, [-1, 1], "int64")
    builder.variable("y", [-1, 1], "bool")
    builder.op("reshape2", {"X": "a"}, {"Out": builder.variable("flat", [-1], "int64")}, shape=[-1])
    builder.op(
        "cast",
        {"X": "flat"},
        {"Out": builder.variable("is", [-1], "bool")},
        out_dtype=0,
        in_dtype=3,
    )
    builder.op("where_index", {"Condition": "is"}, {"Out": "rows"})
    model = builder.op("equal", {"X": other, "Y": "a"}, {"Out": "y"}).save(tmp_path)
    assert [each for each in flagged(model, routes=("executor",)) if each[0] == "equal"] == wanted


def test_fed_axes_may_be_those_of_the_attribute(tmp_path):
    builder = one_op("relu", [2, 3])
    slots = {"X": "x", "AxesTensor": builder.variable("axes", [1], "int32")}
    builder.op("unsqueeze2", slots, {"Out": builder.variable("z", [-1, -1, -1])}, axes=[0])
    result = scan(builder.save(tmp_path), Request("3.3.1")).results[-1]
    assert (result.status, result.causes) == ("conditional", ["SHAPE4"])


@pytest.mark.peers
def test_the_table_of_translations_is_what_the_wheel_says(peer_python):
    ops = "flatten2 transpose round prelu yolo_box conv2d_transpose dropout"
    command = [peer_python("3.3.1"), "-I", ROOT / "scripts" / "pir_translation.py"]
    printed = subprocess.run(command, input=ops, capture_output=True, text=True, check=True)
    found = json.loads(printed.stdout)
    for op in ops.split():
        stored = json.loads(json.dumps(catalog.by_release("pir_needs", op)["3.3.1"]))
        assert {field: value for field, value in found[op].items() if value} == stored
