"""Cases as people type, save and copy them."""

from pathlib import Path

import pytest

from tests.support import assert_refused, copy_case, oprun, oprun_json

CLEAN = """op = "pool2d"
source = "Zürich"

[attrs]
pooling_type = "max"
ksize = [3, 3]
strides = [2, 2]
paddings = [1, 1]
ceil_mode = false
"""


@pytest.fixture
def manifest(here):
    return copy_case("pool2d/max_3x3_stride2_pad1_all_negative", "cases/one") / "case.toml"


def verify():
    return oprun("verify-all", "cases", "-d", "ref")


def assert_checked_against_its_files():
    status, document = oprun_json("verify-all", "cases", "-d", "ref")
    assert (status, [result["against"] for result in document["results"]]) == (0, ["expected"])


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("\n", " \t# a remark\n\n  ").encode(),
        CLEAN.replace('"', "'").rstrip().encode(),
        CLEAN.replace("[3, 3]", '"3,3"').replace("false", '"False"').encode(),
        CLEAN.replace("false", "0").encode(),
        f"format = 1\n{CLEAN}".encode(),
    ],
)
def test_same_result_as_the_clean_file(manifest, content):
    manifest.write_bytes(content)
    assert_checked_against_its_files()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        (CLEAN.encode("cp1252"), "save it as UTF-8"),
        (CLEAN.replace("false", "False").encode(), "line 9"),
        (CLEAN.replace('"max"', "\u201cmax\u201d").encode(), "line 5"),
        (CLEAN.replace("[attrs]", "").encode(), "under [attrs]"),
        (CLEAN.replace("[attrs]", "[attr]").encode(), "did you mean 'attrs'"),
        (CLEAN.replace("ceil_mode", "ceilmode").encode(), "did you mean 'ceil_mode'"),
        (CLEAN.replace("[3, 3]", "3").encode(), "ksize must be a list"),
        (CLEAN.replace('"pool2d"', "2").encode(), "op must be text"),
        (f'bfloat16 = ["x"]\n{CLEAN}'.encode(), "did you mean 'X'"),
        (f"format = 2\n{CLEAN}".encode(), "upgrade oprun"),
        (b"", "names no op"),
    ],
)
def test_refused_with_the_cause(manifest, content, cause):
    manifest.write_bytes(content)
    assert_refused(verify(), "cases/one", cause)


@pytest.mark.parametrize(
    ("right", "slip", "cause"),
    [
        ('"pool2d"', '"pool"', "unknown op"),
        ("strides =", "stride =", "did you mean 'strides'"),
        ("ksize", "kernel_size", "write ksize"),
        ('"strides must be at least 1"', '""', "error is empty"),
        ("X.npy", "x.npy", "did you mean 'X'"),
        ("X.npy", "X.bak", "name it X.npy"),
        ("X.npy", "data.bak", "no input file"),
    ],
)
def test_a_slip_does_not_pass_for_the_refusal_that_a_case_is_about(here, right, slip, cause):
    case = copy_case("pool2d/refuses_zero_stride", "cases/one")
    assert verify().exit_code == 0
    if (case / right).exists():
        (case / right).rename(case / slip)
    (case / "case.toml").write_text((case / "case.toml").read_text().replace(right, slip))
    assert_refused(verify(), "cases/one", cause)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("case.toml", "Case.TOML"),
        ("case.toml", "case.toml.txt"),
        ("expected", "Expected"),
        ("X.npy", "X.NPY"),
        ("expected/Out.npy", "expected/Out.NPY"),
    ],
)
def test_names_as_other_systems_leave_them(manifest, old, new):
    (manifest.parent / old).rename(manifest.parent / new)
    (manifest.parent / "._X.npy").write_bytes(b"\0\5\26\7")
    assert_checked_against_its_files()


def test_a_linked_case_is_found_once_even_in_a_loop(manifest):
    manifest.parent.rename("elsewhere")
    Path("cases/one").symlink_to("../elsewhere")
    Path("cases/loop").symlink_to(".")
    assert_checked_against_its_files()


def test_a_misnamed_expected_file_is_not_passed_over(manifest):
    (manifest.parent / "expected/Out.npy").rename(manifest.parent / "expected/out.npy")
    assert_refused(verify(), "did you mean 'Out'")


@pytest.mark.parametrize(
    ("old", "new"), [("expected", "expect"), ("expected/Out.npy", "expected/Out")]
)
def test_misplaced_expected_files_do_not_fall_back_to_ref(manifest, old, new):
    (manifest.parent / old).rename(manifest.parent / new)
    assert_refused(verify(), new)


def test_a_broken_link_to_the_expected_files_does_not_fall_back_to_ref(manifest):
    (manifest.parent / "expected").rename("moved")
    (manifest.parent / "expected").symlink_to("nowhere")
    assert_refused(verify(), "cannot read cases/one/expected")
