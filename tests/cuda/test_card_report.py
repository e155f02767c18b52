"""The docs claim no more than a card check of today's kernels has shown."""

import shutil

import pytest

from scripts import card_report
from scripts.card_report import NOT_RUN, ROOT, kernel_hash, merged, status
from tests.cuda import support

TIMINGS = [
    {
        "job": name,
        "workload": name,
        "dtype": "float32",
        "gradient": False,
        "bytes": 300e6,
        "share_of_copy": share,
        "seconds": {"gpu": 1.0, "torch-gpu": torch},
    }
    for name, share, torch in [("a", 1.0, 8.0), ("b", 0.25, 0.5)]
]


def step(outcome="passed", results=(), card="NVIDIA H100 (sm_90)"):
    facts = {"detail": "1 pass", "date": "2026-01-01", "seconds": 1, "log": ""}
    return facts | {"outcome": outcome, "results": list(results), "card": card}


def report_of(**steps):
    return {"kernel_hash": "abc", "steps": steps}


WHOLE = report_of(**dict.fromkeys(card_report.STEPS, step()))


@pytest.mark.parametrize("page", card_report.pages(), ids=lambda path: path.name)
def test_page_says_what_the_report_supports(page):
    text, report = page.read_text(), card_report.load(card_report.REPORT)
    advice = "run `python -m scripts.card_check`, or without a card add --docs"
    assert text == card_report.pages()[page], advice
    assert status(report, kernel_hash()) in text


def test_only_a_whole_clean_report_of_todays_kernels_counts_as_passed():
    assert status(WHOLE, "abc") == "The CUDA kernels passed the card check on an NVIDIA H100."
    assert NOT_RUN in status(WHOLE, "edited")
    assert NOT_RUN in status(None, "abc")
    assert NOT_RUN in status(report_of(cases=step("unfinished")), "abc")
    part = status(report_of(cases=step(), compile=step("unfinished")), "abc")
    assert "only part of the card check (unfinished: compile, tests, " in part
    assert "failed the card check (cases)" in status(report_of(cases=step("failed")), "abc")


@pytest.mark.parametrize(
    ("weightier", "lighter"),
    [
        (step("failed"), step()),
        (step(), step("unfinished")),
        (step("unfinished", "ab"), step("unfinished", "a")),
    ],
)
def test_a_merge_keeps_the_weightier_run_in_either_order(weightier, lighter):
    one, other = report_of(tests=weightier), report_of(tests=lighter)
    assert merged(one, other) == merged(other, one) == one


def test_a_merge_names_both_cards_and_drops_other_kernels():
    later = report_of(benchmark=step(card="NVIDIA H200 (sm_90)"))
    assert "on an NVIDIA H100 and an NVIDIA H200." in status(merged(WHOLE, later), "abc")
    assert merged(WHOLE | {"kernel_hash": "older"}, later) == later


def test_a_workload_that_was_not_checked_has_no_figures():
    figures = card_report.figures(
        report_of(workloads=step("unfinished", "a"), benchmark=step(results=TIMINGS))
    )
    assert ("| a |" in figures, "| b |" in figures) == (True, False)


def test_figures_give_geometric_means_and_the_closest_race():
    figures = card_report.figures(
        report_of(workloads=step(results="ab"), benchmark=step(results=TIMINGS))
    )
    assert "| forward, float32 | 2 | 50% | 2.00 | 0.50 |" in figures
    assert "| b | 300 | 25% | 0.50 | - |" in figures


def test_an_edit_to_any_kernel_or_the_seam_changes_the_hash(tmp_path):
    for folder in ("ops", "oprun"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("*.pyc"))
    sources = {t.source for family in support.FAMILIES for t in support.templates(family)}
    paths = {path.relative_to(ROOT.resolve()) for source in sources for path in source.files}
    hashes = {kernel_hash(tmp_path)}
    assert hashes == {kernel_hash()}
    for path in (*paths, "ops/renorm/gpu/__init__.py", "oprun/cuda/cupy_backend.py"):
        with (tmp_path / path).open("a") as file:
            file.write(" ")
        hashes.add(kernel_hash(tmp_path))
    assert len(hashes) == len(paths) + 3
