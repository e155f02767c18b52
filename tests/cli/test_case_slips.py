"""A slip in a case folder exits 2. It never leaves a case out, or held against something else."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from oprun import cases
from tests.support import assert_refused, copy_case, oprun, oprun_json

CASE = Path("cases/one")
INDEXED = "max_pool2d_with_index"


@pytest.fixture(autouse=True)
def suite(here):
    copy_case(f"{INDEXED}/defaults", CASE)
    copy_case("transpose/matrix_float32", "cases/good")


def verify():
    return oprun("verify-all", "cases", "-d", "ref", "-d", "numpy", "--accept", "skipped")


def edit(case, old, new):
    text = (case / "case.toml").read_text()
    assert old in text
    (case / "case.toml").write_text(text.replace(old, new))


def drop_source():
    edit(CASE, "source =", "# source =")


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def use_refusal(name):
    remove(CASE)
    copy_case(name, CASE)
    assert verify().exit_code == 0


@pytest.mark.parametrize("name", ["case.tml", "cases.toml", "config.toml", "case.toml.bak", "case"])
def test_a_misnamed_manifest_is_named_and_the_other_cases_run(name):
    (CASE / "case.toml").rename(CASE / name)
    status, document = oprun_json("verify-all", "cases", "-d", "ref")
    assert (status, document["summary"]) == (2, {"pass": 1})
    assert [line.partition(";")[0] for line in document["bad_input"]] == [
        f"cases/one/{name} is not read"
    ]


@pytest.mark.parametrize("also_gone", [(), ("expected",), ("X.npy",)])
def test_tensors_without_a_manifest(also_gone):
    for name in ("case.toml", *also_gone):
        remove(CASE / name)
    assert_refused(verify(), "cases/one holds tensors but no case.toml")
    assert_refused(oprun("verify-all", "cases", "-d", "ref", "-k", "good"), "cases/one")
    assert_refused(oprun("record", "cases", "-d", "ref", "-o", "copies"), "cases/one")


def test_a_case_inside_another_that_lost_its_manifest():
    (copy_case("maxout/default_axis", CASE / "inner") / "case.toml").unlink()
    assert_refused(verify(), "cases/one/inner holds tensors")


def test_what_was_never_a_case_is_left_alone():
    for folder in ("cases/data", "cases/.cache", "cases/one/plots", "cases/empty"):
        Path(folder).mkdir()
    for place in ("cases/.cache/X.npy", "cases/loose.npy", "cases/one/plots/X.npy"):
        shutil.copy(CASE / "X.npy", place)
    (CASE / "X.npy").rename("cases/data/image.npy")
    (CASE / "X.npy").symlink_to("../data/image.npy")
    Path("cases/.#lock").symlink_to("nowhere")
    shutil.copy(CASE / "expected/Out.npy", CASE / "expected/Out.npy.bak")
    (CASE / "expected/NOTES.md").write_text("mine")
    copy_case("maxout/default_axis", "cases/expected/another")
    status, document = oprun_json("verify-all", "cases", "-d", "ref")
    assert (status, document["summary"]) == (0, {"pass": 3})


def test_a_dangling_link():
    shutil.copytree("cases", "copy")
    Path("cases/linked").symlink_to("../moved")
    message = "cases/linked is a link to ../moved, which is not there"
    assert_refused(verify(), message)
    assert_refused(oprun("record", "cases", "-d", "ref", "-o", "copies"), message)
    assert_refused(oprun("diff", "cases", "copy"), message)


@pytest.mark.parametrize(
    "command",
    [
        ("verify-all", "cases", "-d", "ref"),
        (INDEXED, "--case", CASE, "-d", "ref"),
        ("bench", INDEXED, "--case", CASE, "-d", "ref"),
        ("record", CASE, "-d", "ref", "-o", "copies"),
    ],
)
def test_an_emptied_expected_folder(command):
    drop_source()
    for path in (CASE / "expected").iterdir():
        path.unlink()
    assert_refused(oprun(*command), "cases/one/expected is empty")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("expected", "golden"),
        ("expected", "outputs.old"),
        *(
            ("expected/Mask.npy", f"expected/{name}")
            for name in ("Mask.np", "Mask", "mask.npy.bak", "Mask,npy", "indices.bin")
        ),
    ],
)
def test_misnamed_expected_values(old, new):
    drop_source()
    (CASE / old).rename(CASE / new)
    assert_refused(verify(), new)


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("gone", ["expected", "expected/Mask.npy"])
def test_expected_values_that_are_gone(gone, saved):
    if saved:
        cases.save(replace(cases.load(CASE), source=""), CASE, force=True)
    remove(CASE / gone)
    assert_refused(verify(), gone, "is missing")
    assert_refused(oprun(INDEXED, "--case", CASE, "-d", "ref", "--grad"), gone)


@pytest.mark.parametrize(
    "opening",
    [
        "",
        'source = "mine"\nexpected = []',
        'source = "op 3 pool2d of __model__, with seeded values"',
        'source = "NumPy; found by oprun fuzz pool2d --seed 1"',
    ],
)
def test_a_case_that_never_had_expected_values_is_compared_with_ref(opening):
    remove(CASE / "expected")
    edit(CASE, "source =", f"{opening}\n# ")
    status, document = oprun_json("verify-all", CASE, "-d", "ref@3.3.1")
    assert (status, document["results"][0]["against"]) == (0, "ref")


def test_an_output_that_paddle_leaves_undefined_needs_no_file():
    remove(copy_case("segment_pool/mean_gaps", "cases/mean") / "expected/SummedIds.npy")
    assert verify().exit_code == 0


def test_a_case_replaced_by_one_without_outputs_opens():
    cases.save(replace(cases.load(CASE), expected={}), CASE, force=True)
    assert cases.load(CASE).expected == {}


def test_a_misnamed_optional_input():
    case = copy_case("segment_pool/grad_mean_long_segments", "cases/grad")
    (case / "SummedIds.npy").rename(case / "SummedIds.np")
    assert_refused(verify(), "name it SummedIds.npy")


@pytest.mark.parametrize("slot", ["Input", "Index"])
def test_a_refusal_does_not_pass_for_want_of_an_input(slot):
    use_refusal("take_along_axis/refuse_index_larger_off_axis")  # whose error names both
    remove(CASE / f"{slot}.npy")
    assert_refused(verify(), f"{slot}.npy is missing")
    edit(CASE, "error =", f'error = "{slot} is required"\n# ')
    assert verify().exit_code == 0


def test_a_refusal_does_not_pass_for_want_of_an_optional_input():
    use_refusal("put_along_axis/grad_mul_duplicates")
    edit(CASE, "source =", 'error = "the shapes differ"\nsource =')
    remove(CASE / "Value.npy")
    assert_refused(verify(), "Value.npy is missing")


def test_a_refusal_does_not_pass_for_want_of_an_attribute():
    use_refusal("pool2d/refuses_zero_stride")
    edit(CASE, "ksize =", "# ksize =")
    assert_refused(verify(), "ksize is missing")
