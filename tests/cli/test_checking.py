"""`oprun OP`, `verify-all` and `diff`, as a user meets them."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support import BUNDLED, TUNED_CASES, assert_refused, copy_case, oprun, oprun_json

pytestmark = pytest.mark.usefixtures("here")
POOL = ("pool2d", "-i", "X=x.npy", "-a", "pooling_type=max", "-a", "ksize=2,2", "-a", "strides=2,2")


@pytest.fixture
def x(here):
    np.save("x.npy", np.arange(16, dtype="float32").reshape(1, 1, 4, 4))


def statuses(document):
    return [(result["op"], result["device"], result["status"]) for result in document["results"]]


def without_source(name):
    manifest = copy_case(name, "case") / "case.toml"
    manifest.write_text(manifest.read_text().replace("source =", "# source ="))
    return manifest.parent


def flip_last_bit(path):
    array = np.load(path)
    array.reshape(-1).view("uint32")[-1] ^= 1
    np.save(path, array)


def test_verify_all_passes_and_says_whether_the_gpu_was_checked():
    status, document = oprun_json("verify-all")
    devices = set(document["environment"]["devices"])
    assert (status, document["summary"]) == (
        0,
        {"pass": len(BUNDLED) + len(TUNED_CASES) * (len(devices) - 1)},
    )
    assert {"ref", "cpu"} <= devices
    assert ("gpu" in devices) != any("GPU was not checked" in note for note in document["notes"])


def test_one_changed_bit_fails_and_the_printed_command_reruns_it():
    copy_case("transpose/rank9_int32", "cases/good")
    flip_last_bit(copy_case("transpose/matrix_float32", "cases/it's bad") / "expected/Out.npy")
    outcome = oprun("verify-all", "cases", "--device", "cpu")
    assert outcome.exit_code == 1
    assert "Out: 1 of " in outcome.stdout
    assert outcome.stdout.endswith("FAILED: 1 mismatch, 1 pass\n")
    (command,) = [line for line in outcome.stdout.splitlines() if "rerun: " in line]
    status, document = oprun_json(*shlex.split(command)[2:])
    assert (status, document["summary"]) == (1, {"mismatch": 1})
    assert oprun("verify-all", "cases", "--rtol", "1e-6").exit_code == 0
    assert oprun("verify-all", "cases", "-k", "good").exit_code == 0
    assert oprun("verify-all", "cases", "-d", "cpu", "--against", "ref").exit_code == 0


def test_the_rerun_command_repeats_the_options_that_decide_a_verdict():
    flags = "--threads 1 --timeout 2.5 --rtol 0.5 --accept P1"
    _, document = oprun_json("maxout", "-d", "ref", *flags.split())
    assert document["results"][0]["rerun"].endswith(f"--device ref {flags}")


def test_a_bad_case_is_reported_and_the_others_still_run():
    copy_case("transpose/matrix_float32", "cases/good")
    (copy_case("transpose/matrix_float32", "cases/bad") / "X.npy").unlink()
    status, document = oprun_json("verify-all", "cases", "-d", "ref")
    assert (status, document["summary"]) == (2, {"pass": 1})
    assert document["bad_input"] == ["cases/bad: transpose: input X is required"]


def test_nothing_checked_is_never_a_pass():
    Path("empty").mkdir()
    assert_refused(oprun("verify-all", "empty"), "empty holds no case")
    assert_refused(oprun("verify-all", "absent"), "absent")
    assert_refused(oprun("verify-all", "-k", "no-such-case"), "matches none")
    status, document = oprun_json("transpose2_grad", "-d", "cpu", "--against", "cpu")
    assert (status, document["summary"]) == (1, {"skipped": 2})


@pytest.mark.parametrize("against", ["ref", "empty.py"])
def test_refusals_do_not_make_up_for_skipping_every_valid_call(against):
    Path("empty.py").write_text("")
    assert oprun("maxout", "-d", "ref", "--against", against).exit_code == 1
    assert oprun("verify-all", "-d", "ref", "-k", "maxout/refuses").exit_code == 0


def test_accepting_rounding_does_not_excuse_a_long_float64_mean_that_is_wrong():
    np.save("x.npy", np.random.default_rng(0).random((1, 1, 512, 512)))
    call = (*POOL[:3], "-apooling_type=avg", "-aksize=1,1", "-aglobal_pooling=1")
    for factor, status in ((1, 0), (1.001, 1)):
        mean = f"(x.mean((2, 3), keepdims=True) * {factor}).astype('f4').astype('f8')"
        Path(f"k{status}.py").write_text(f"def pool2d(x, **attrs):\n    return {mean}\n")
        assert oprun(*call, "-d", f"k{status}.py", "--accept", "rounding").exit_code == status


def test_diff_follows_linked_folders():
    for side, value in (("a", 1), ("b", 2)):
        copy_case("maxout/default_axis", side)
        Path(f"{side}-layer").mkdir()
        np.save(f"{side}-layer/Out.npy", value)
        Path(side, "layer").symlink_to(f"../{side}-layer")
    assert oprun_json("diff", "a", "b")[1]["summary"] == {"pass": 2, "mismatch": 1}


def test_a_call_that_must_be_refused_fails_if_it_runs():
    manifest = copy_case("transpose/matrix_float32", "case") / "case.toml"
    manifest.write_text('error = "pretend"\n' + manifest.read_text())
    status, document = oprun_json("verify-all", "case", "-d", "cpu")
    assert (status, document["summary"]) == (1, {"mismatch": 1})


def test_an_output_without_an_expected_file_is_still_checked():
    (without_source("max_pool2d_with_index/defaults") / "expected/Mask.npy").unlink()
    _, document = oprun_json("verify-all", "case", "-d", "cpu")
    assert [output["name"] for output in document["results"][0]["outputs"]] == ["Out", "Mask"]


def test_an_absent_device_exits_3_and_the_others_still_run():
    outcome = oprun("maxout", "-d", "gpu:99")
    assert (outcome.exit_code, outcome.stdout) == (3, "")
    assert len(outcome.stderr.splitlines()) == 1
    status, document = oprun_json("maxout", "-d", "gpu:99", "-d", "ref")
    assert (status, set(document["summary"])) == (3, {"pass"})


def test_bundled_cases_of_an_op():
    def ops(*arguments):
        return {result["op"] for result in oprun_json(*arguments, "-d", "ref")[1]["results"]}

    assert ops("pool2d") == {"pool2d"}
    assert ops("pool2d", "--grad") == {"pool2d", "pool2d_grad", "pool2d_grad_grad"}
    assert ops("pool2d_double_grad") == {"pool2d_grad_grad"}
    assert ops("transpose") == {"transpose", "transpose2"}


@pytest.mark.usefixtures("x")
def test_a_call_with_its_gradient():
    np.save("g.npy", np.full((1, 1, 2, 2), 2, "float32"))
    status, document = oprun_json(*POOL, "-i", "Out@GRAD=g.npy", "--grad", "-o", "out")
    assert status == 0
    assert statuses(document) == [("pool2d", "cpu", "pass"), ("pool2d_grad", "cpu", "pass")]
    assert document["results"][0]["attrs"]["exclusive"] is True
    assert np.load("out/Out.npy").ravel().tolist() == [5, 7, 13, 15]
    assert np.flatnonzero(np.load("out/X@GRAD.npy") == 2).tolist() == [5, 7, 13, 15]


@pytest.mark.usefixtures("x")
def test_ref_just_runs_and_says_so():
    outcome = oprun(*POOL, "-d", "ref", "-o", "out")
    assert outcome.exit_code == 0
    assert "Nothing was compared" in outcome.stdout
    assert np.load("out/Out.npy").shape == (1, 1, 2, 2)


@pytest.mark.usefixtures("x")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("pol2d",), "did you mean 'pool2d'"),
        ((*POOL, "-a", "ceil=true"), "did you mean 'ceil_mode'"),
        ((*POOL, "-a", "ceil_mode"), "NAME=VALUE"),
        ((*POOL, "-a", "ksize=3,3"), "twice"),
        ((*POOL, "-a", "paddings=1,one"), "paddings must be a list"),
        ((*POOL, "-i", "Y=x.npy"), "unknown input 'Y'"),
        ((*POOL, "--bfloat16", "Y"), "'Y'"),
        ((*POOL, "--accept", "tiebreak"), "did you mean 'tie-break'"),
        ((*POOL, "--against", ""), "--against is empty"),
        ((*POOL, "-d", "cuda"), "unknown device"),
        ((*POOL, "--json", "-", "--html", "-"), "one place"),
        (("pool2d", "-a", "ksize=3,3"), "-i"),
        (("transpose", "-iX=x.npy", "-iOut@GRAD=x.npy", "-aaxis=3,2,1,0", "--grad"), "4x4x1x1"),
        (("pool2d", "--case", BUNDLED[0]), "not of pool2d"),
    ],
)
def test_usage_errors(arguments, message):
    assert_refused(oprun(*arguments), message)


@pytest.mark.parametrize("value", ["nan", "inf", "-1"])
def test_a_tolerance_that_would_pass_anything_is_refused(value):
    assert oprun("maxout", "--rtol", value).exit_code == 2


def test_diff_of_files():
    np.save("a.npy", np.float32([1, 2, np.nan]))
    np.save("b.npy", np.float32([1, 2.001, np.nan]))
    np.save("wide.npy", np.float64([1, 2, np.nan]))
    status, document = oprun_json("diff", "a.npy", "b.npy")
    (output,) = document["results"][0]["outputs"]
    assert (status, output["differing"], output["finite"]) == (1, 1, 2)
    assert output["worst_absolute"]["position"] == [1]
    assert oprun("diff", "a.npy", "b.npy", "--atol", "0.01").exit_code == 0
    assert oprun("diff", "a.npy", "wide.npy").exit_code == 1
    assert oprun("diff", "a.npy", "wide.npy", "--any-dtype").exit_code == 0


def test_diff_of_folders_fails_on_a_file_that_either_lacks():
    for folder in ("a", "b"):
        copy_case("max_pool2d_with_index/defaults", folder)
    assert oprun_json("diff", "a", "b")[1]["summary"] == {"pass": 3}
    Path("a/expected/Mask.npy").unlink()
    for pair in (("a", "b"), ("b", "a")):
        status, document = oprun_json("diff", *pair)
        assert (status, document["summary"]) == (1, {"pass": 2, "mismatch": 1})
    assert_refused(oprun("diff", "a", "b/X.npy"), "two files or two folders")


def test_ref_is_not_missed_where_it_is_the_yardstick():
    shutil.rmtree(without_source("transpose/matrix_float32") / "expected")
    outcome = oprun("verify-all", "case", "-d", "ref", "-d", "cpu")
    assert outcome.stdout.endswith("OK: 1 skipped, 1 pass\n")
