"""Cases of ops with no mapping, and the judging of their outputs. Needs no Paddle."""

from dataclasses import replace

import numpy as np
import pytest

from oprun import InputError, cases
from oprun.cases import Case
from oprun.checks.unmapped import judge_outputs
from oprun.core.call import Call
from oprun.programs import jobs
from oprun.programs.formats import desc
from oprun.results import Result

from .building import report

X = np.arange(6, dtype=np.float32).reshape(2, 3)
LAYOUT = {
    "writes": ["Out.0", "Out.1", "MeanOut"],
    "attr_kinds": {"axis": "int64", "names": "strings", "value": "scalar", "size": "variables"},
    "in_place": {"MeanOut": "Mean"},
    "lod": {"Mean": [[0, 1, 2]]},
}
INPUTS = {f"X.{place}": X + place for place in range(11)} | {"Mean": X, "size": np.int32([2])}
ATTRS = {"axis": 1, "names": [], "value": 0.5}
CASE = Case("made", Call("made_up", INPUTS, ATTRS, **LAYOUT), {"Out.1": X})


def test_a_saved_case_becomes_the_same_op(tmp_path):
    cases.save(CASE, tmp_path / "case")
    loaded = cases.load(tmp_path / "case")
    job = jobs.alone(loaded.call, ["Out.1"])
    op, fetch = desc.read(tmp_path, job.encoded).ops
    assert [job.inputs[variable.name].array[0, 0] for variable in op.inputs["X"]] == [*range(11)]
    assert op.outputs["MeanOut"] == op.inputs["Mean"]
    assert job.inputs[op.inputs["Mean"][0].name].lod == [[0, 1, 2]]
    assert {name: kind for name, (kind, _) in op.attrs.items()} == LAYOUT["attr_kinds"]
    assert (op.attr("axis"), op.attr("names"), op.attr("value")) == (1, (), 0.5)
    assert fetch.reads == [op.outputs["Out"][1]]


def test_it_is_skipped_off_paddle_while_a_mistyped_op_is_refused(tmp_path):
    cases.save(CASE, tmp_path / "unmapped")
    status, document = report("verify-all", tmp_path, "--device", "ref")
    assert (status, document["summary"]) == (1, {"skipped": 1})
    assert "only Paddle can run it" in document["results"][0]["reason"]
    cases.save(Case("typo", Call("pool2dd", {"X": X}, {})), tmp_path / "typo")
    status, document = report("verify-all", tmp_path, "--device", "ref")
    assert status == 2
    assert "did you mean 'pool2d'" in document["bad_input"][0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"writes": ["Out.1"]}, "numbered from Out.0"),
        ({"writes": ["Y"]}, "unknown expected output 'Out.1'"),
        ({"writes": [1]}, "malformed"),
        ({"attr_kinds": {}}, "attr_kinds must give axis one of"),
        ({"attr_kinds": LAYOUT["attr_kinds"] | {"axis": "int64s"}}, "not of the kind int64s"),
        ({"attr_kinds": LAYOUT["attr_kinds"] | {"axis": "string"}}, "malformed"),
        ({"in_place": {"MeanOut": "Maen"}}, "did you mean 'Mean'"),
        ({"lod": {"Mean": [[0, 900]]}}, "must rise from 0 to 2"),
        ({"lod": {"Mean": 3}}, "malformed"),
    ],
)
def test_a_malformed_layout_is_refused(tmp_path, change, cause):
    cases.save(replace(CASE, call=CASE.call.replace(**change)), tmp_path / "case")
    status, document = report("verify-all", tmp_path, "--device", "ref")
    assert status == 2
    assert cause in document["bad_input"][0]


@pytest.mark.parametrize("op", ["save", "load_combine", "py_func", "send_v2", "listen_and_serv"])
def test_an_op_that_reaches_outside_is_not_run(op):
    with pytest.raises(InputError, match="does not run it"):
        jobs.alone(CASE.call.replace(op=op), [])


def test_a_slot_cannot_name_a_file_elsewhere(tmp_path):
    escaping = replace(CASE, call=CASE.call.replace(inputs={"../../X": X}))
    with pytest.raises(InputError, match="cannot name a file"):
        cases.save(escaping, tmp_path / "a" / "b")
    assert not list(tmp_path.rglob("*"))


def test_an_oversized_manifest_is_refused(tmp_path):
    (tmp_path / "case.toml").write_text('op = "pool2d"\n' + "#" * (1 << 20))
    with pytest.raises(InputError, match="larger than 1 MiB"):
        cases.load(tmp_path)


VALUES = np.random.default_rng(0).standard_normal(1000).astype(np.float32)
NAN = np.full(1000, np.nan, np.float32)


@pytest.mark.parametrize(
    ("actual", "expected", "status"),
    [
        (VALUES + np.float32(2e-6) * VALUES.max(), VALUES, "pass"),
        (VALUES * np.float32(1.001), VALUES, "mismatch"),
        (VALUES * np.float32(1.001e-20), VALUES * np.float32(1e-20), "mismatch"),
        (np.float32([np.inf, 2]), np.float32([np.inf, 1]), "mismatch"),
        (VALUES.astype(np.float64), VALUES, "mismatch"),
        (np.int64([10**9 + 1]), np.int64([10**9]), "mismatch"),
        (NAN, VALUES, "mismatch"),
        (NAN, NAN, "error"),
        (VALUES[:0], VALUES[:0], "skipped"),
        (None, VALUES, "mismatch"),
    ],
)
def test_outputs_are_judged(actual, expected, status):
    def rerun(nudge):
        return {"Out": nudge(expected) + nudge(expected[::-1]) - expected[::-1]}

    result = Result("op", "case", "device", "")
    judge_outputs(result, {} if actual is None else {"Out": actual}, {"Out": expected}, None, rerun)
    assert result.status == status


def verdict(old, new, *inputs):
    """Of two ways to compute one output."""
    result = Result("op", "case", "device", "")
    actual, expected = {"Out": new(*inputs)}, {"Out": old(*inputs)}
    judge_outputs(result, actual, expected, None, lambda nudge: {"Out": old(*map(nudge, inputs))})
    return result.status


@pytest.mark.parametrize("large", [-1e4, -1e9, 1333])
@pytest.mark.parametrize("count", [1, 500, 999])
def test_large_values_do_not_widen_the_bound_of_the_rest(large, count):
    x = np.where(np.arange(1000) < count, np.float32(large), np.float32(0.04))
    assert verdict(np.copy, lambda x: np.where(abs(x) < 1, x * 1.001, x), x) == "mismatch"


def test_a_jump_does_not_widen_the_bound():
    x = np.float32([0.5, 2.5, -1e9])
    assert verdict(lambda x: np.floor(x + 0.5), np.rint, x) == "mismatch"


def test_terms_that_cancel_raise_no_alarm():
    a, b = np.random.default_rng(0).standard_normal((2, 300, 300), np.float32)

    def backwards(a, b):
        return sum(np.outer(a[:, k], b[k]) for k in reversed(range(300)))

    assert (abs(backwards(a, b) / (a @ b) - 1) > 1e-3).any()
    assert verdict(np.matmul, backwards, a, b) == "pass"
    assert verdict(np.matmul, lambda a, b: a @ b * np.float32(1.001), a, b) == "mismatch"


def test_a_subtraction_from_one_inside_an_op_raises_no_alarm():
    assert verdict(np.expm1, lambda x: np.exp(x) - 1, -np.logspace(-7, 0, 99, dtype="f4")) == "pass"
