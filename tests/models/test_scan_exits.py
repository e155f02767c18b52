"""A scan exits 0 only if it judged all that it was asked to."""

import dataclasses
import json
import re

import pytest

from oprun.checks.scan.run import Request, scan
from oprun.releases import table
from oprun.releases.rows import Behaviour, Effect

from .building import OVERHANGING, SAVED, Builder, one_op, oprun, report

MAXIMUM = {"pooling_type": "max", "ksize": [2, 2]}


def outcome(model, *options, to="3.3.1"):
    """The exit status, and the verdict on the last op."""
    status, document = report("scan", model, "--to", to, *options)
    return status, document["results"][-1]["status"]


@pytest.mark.parametrize("options", [[], ["--strict"], ["--accept", "skipped"], ["--accept", "P1"]])
def test_an_uncovered_op_fails_unless_that_is_accepted(tmp_path, options):
    model = one_op("atan", [1, 4, 8, 8]).save(tmp_path)
    assert outcome(model, *options) == (1, "uncovered")
    assert outcome(model, *options, "--accept", "uncovered") == (0, "uncovered")


def test_feeds_and_fetches_are_not_uncovered(tmp_path):
    builder = one_op("pool2d", [1, 1, 8, 8], **MAXIMUM)
    builder.op("feed", {}, {"Out": "x"}).op("fetch", {"X": "y"}, {})
    run = scan(builder.save(tmp_path), Request("3.3.1"))
    assert (run.exit_status, run.summary) == (0, {"same": 3})


def test_a_conditional_op_passes_only_by_its_own_cause(tmp_path):
    model = one_op("pool2d", [1, 1, -1, -1], **OVERHANGING).save(tmp_path)
    assert outcome(model, "--accept", "uncovered,skipped,P2a") == (1, "conditional")
    assert outcome(model, "--accept", "P1") == (0, "pass")
    assert "`--accept P1`" in oprun("scan", model, "--to", "3.3.1").stdout


def test_accepting_a_change_does_not_hide_a_conditional_one(tmp_path):
    window = OVERHANGING | {"paddings": [0, 0, 0, 1], "strides": [2, 3]}
    model = one_op("pool2d", [1, 1, 16, -1], **window).save(tmp_path)
    assert outcome(model, "--accept", "P1") == (1, "changed")
    assert outcome(model, "--accept", "P1,P2a,P7b") == (0, "pass")


def test_a_doubt_without_a_cause_is_accepted_as_skipped(tmp_path):
    builder = Builder(2006002)
    builder.variable("x", [1, 1, 16, 16])
    builder.variable("k", [1], "int32")
    builder.op("pool2d", {"X": "x"}, {}, **MAXIMUM | {"ksize": ("variables", [b"k", b"k"])})
    model = builder.save(tmp_path)
    assert outcome(model, "--accept", "uncovered") == (1, "conditional")
    assert outcome(model, "--accept", "skipped") == (0, "pass")


def test_accepting_an_invalid_call_does_not_vouch_for_its_results(tmp_path):
    model = one_op("pool2d", [1, 1, 8, 8], **OVERHANGING, data_format="NCDHW").save(tmp_path)
    assert outcome(model) == (1, "invalid")
    assert outcome(model, "--accept", "P19") == (1, "uncovered")


def test_strict_fails_a_change_that_only_nan_meets(tmp_path, monkeypatch):
    model = one_op("pool2d", [1, 1, 8, 8], **MAXIMUM).save(tmp_path)
    assert outcome(model, "--strict") == (0, "same")
    only_old = (Behaviour(("1.8.5",), Effect.COMPUTES, "drops NaN"),)
    row = dataclasses.replace(table.rows()["P4"], behaviours=only_old)
    monkeypatch.setattr(table, "rows_of", lambda kernel: [row])
    assert outcome(model) == (0, "same")
    assert outcome(model, "--strict") == (1, "conditional")


@pytest.mark.parametrize("flag", ["--to", "--from"])
@pytest.mark.parametrize(
    "name", ["331", "33.1", "0.0.0", "4.0", "1.9", "2.7.0", "2.62", "2.6.3", "3.0.1", "3.x", ""]
)
def test_a_release_that_does_not_exist_is_refused(flag, name):
    refused = oprun("scan", SAVED / "convnet_v1", "--to", "3.3.1", flag, name)
    assert (refused.exit_code, refused.stdout) == (2, "")
    assert f"{name!r} is not a Paddle release" in refused.stderr


@pytest.mark.parametrize(
    ("old", "new"),
    [("2.6.2", "3.4"), ("3.3.1", "3.31"), ("3.3.1", "3.3.2"), ("2.6.1", "2.6.2"), ("2.6", "1.5")],
)
def test_a_move_that_no_measurement_spans_is_not_checked(tmp_path, old, new):
    model = one_op("pool2d", [1, 1, 8, 8], **MAXIMUM).save(tmp_path)
    shown = oprun("scan", model, "--from", old, "--to", new)
    assert (shown.exit_code, "not checked: what differs" in shown.stdout) == (1, True)
    assert outcome(model, "--from", old, "--accept", "skipped", to=new) == (0, "same")


@pytest.mark.parametrize(("old", "new"), [("2.4", "3.0.0"), ("3.0", "v3.3.1"), ("3.3.1", "3.3")])
def test_a_move_between_measured_releases_that_agree_passes(tmp_path, old, new):
    model = one_op("pool2d", [1, 1, 8, 8], **MAXIMUM).save(tmp_path)
    assert outcome(model, "--from", old, to=new) == (0, "same")


def test_a_target_may_lack_what_its_earlier_neighbour_lacks(tmp_path):
    model = one_op("renorm", [2, 3], version=2006002, p=2.0, axis=0, max_norm=1.0).save(tmp_path)
    assert outcome(model, to="2.0") == (1, "conditional")


@pytest.mark.parametrize("version", [1, 2, 3, 4, 5])
@pytest.mark.parametrize(
    ("to", "newest"), [("2.6.2", 0), ("3.0.0", 1), ("3.1", 2), ("3.2.2", 3), ("3.3.1", 4)]
)
def test_a_later_pir_format_than_the_targets_is_missing(tmp_path, version, to, newest):
    document = json.loads((SAVED / "mixed_ops_pir.json").read_text())
    document["base_code"]["version"] = version
    (tmp_path / "net.json").write_text(json.dumps(document))
    run = scan(tmp_path, Request(to, accept=frozenset(["uncovered"])))
    assert (set(run.summary) == {"missing"}) == (version > newest)
    assert any("load_inference_model" in note for note in run.notes) == (version <= newest)


def test_no_remedy_names_the_op_that_corrupts_the_heap():
    remedies = [row.keep_old for row in table.rows().values() if row.keep_old]
    assert not [remedy for remedy in remedies if re.search(r"`pad(2d)?`", remedy)]
    assert all(f"`{op}`" in table.rows()["P1"].keep_old for op in ("unsqueeze2", "pad3d"))


def test_a_request_for_onednn_is_among_the_attributes(tmp_path):
    model = one_op("pool2d", [1, 1, 8, 8], **MAXIMUM, use_mkldnn=True).save(tmp_path)
    assert scan(model, Request("3.3.1")).results[0].attrs["use_mkldnn"] is True
