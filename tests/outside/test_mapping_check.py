import copy
from types import SimpleNamespace

import pytest

from oprun import catalog
from oprun.checks.mappings import judge_mapping
from tests.support import assert_refused, oprun, oprun_json

PADDLE = SimpleNamespace(name="paddle", paddle_release="3.3.1")
MAXOUT = {
    "kernel": "maxout",
    "signature": [["X"], ["groups", "axis"], ["Out"]],
    "slots": [["X"], ["Out"]],
    "attr_types": {"groups": "int", "axis": "int", "op_role": "int"},
    "defaults": {"axis": 1, "op_role": 4096},
    "dtypes": ["float32", "float64"],
}


def test_a_mapping_that_agrees_passes():
    result = judge_mapping("maxout", MAXOUT, PADDLE, frozenset())
    assert (result.status, result.notes) == ("pass", ["only oprun takes float16, bfloat16"])


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda told: told.update(kernel="max_out"), "kernel: oprun has 'maxout'"),
        (lambda told: told["signature"][0].append("Y"), "the kernel's inputs"),
        (lambda told: told["signature"][1].reverse(), "the kernel's attributes"),
        (lambda told: told["signature"][2].append("Mask"), "the kernel's outputs"),
        (lambda told: told["slots"][1].append("XShape"), "outputs: oprun has ['Out']"),
        (lambda told: told["attr_types"].update(axis="ints"), "the type of axis"),
        (lambda told: told["attr_types"].pop("axis"), "Paddle has no attribute axis"),
        (lambda told: told["defaults"].update(axis=3), "default of axis: oprun has 1, Paddle 3"),
        (lambda told: told["defaults"].update(groups=2), "the default of groups"),
        (lambda told: told["defaults"].update(op_role=0), "the default of op_role"),
        (lambda told: told["defaults"].update(fast=True), "does not accept the attribute fast"),
        (lambda told: told["dtypes"].append("int32"), "oprun does not take int32"),
        (lambda told: told["dtypes"].remove("float64"), "wrong about float64"),
    ],
)
def test_each_kind_of_disagreement_is_a_mismatch(change, reason):
    told = copy.deepcopy(MAXOUT)
    change(told)
    result = judge_mapping("maxout", told, PADDLE, frozenset())
    assert (result.status, result.cause) == ("mismatch", None)
    assert reason in result.reason


def test_bad_usage():
    assert_refused(oprun("map", "--check", "ref"), "needs a real Paddle")
    assert_refused(oprun("map", "maxout", "--check", "paddle", "-a", "groups=2"), "not a call")
    assert_refused(oprun("map"), "name an op")


@pytest.mark.peers
@pytest.mark.parametrize(
    ("release", "passes", "explained"), [("1.8.5", 14, 4), ("2.6.2", 23, 4), ("3.3.1", 23, 0)]
)
def test_the_tuned_ops_differ_only_in_ceil_mode(peer_python, release, passes, explained):
    device = f"paddle@{peer_python(release)}"
    _, document = oprun_json("map", "--check", device, "--accept", "P11")
    failed = [r for r in document["results"] if r["status"] not in ("pass", "skipped")]
    tuned = [r for r in document["results"] if catalog.is_tuned(catalog.signature(r["op"]).kernel)]
    assert [r for r in failed if r in tuned or not r["causes"]] == []
    assert [result["status"] for result in tuned].count("pass") == passes
    assert [result["cause"] for result in tuned].count("P11") == explained
