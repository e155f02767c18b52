"""The docs claim no more than a card check of today's kernels has shown."""

import shutil

import pytest

from scripts import card_report
from scripts.card_report import NOT_RUN, ROOT, kernel_hash, status
from tests.cuda import support

REPORT = {
    "card": "NVIDIA H100 (sm_90)",
    "kernel_hash": "abc",
    "date": "2026-01-01",
    "seconds": 1,
    "steps": [{"name": "bundled cases", "passed": True, "detail": "1 pass"}],
    "timings": [
        {
            "workload": name,
            "dtype": "float32",
            "gradient": False,
            "bytes": 300e6,
            "share_of_copy": share,
            "seconds": {"gpu": 1.0, "torch-gpu": torch},
        }
        for name, share, torch in [("a", 1.0, 8.0), ("b", 0.25, 0.5)]
    ],
}


@pytest.mark.parametrize("page", card_report.pages(), ids=lambda path: path.name)
def test_page_says_what_the_report_supports(page):
    text, report = page.read_text(), card_report.load()
    advice = "run `python -m scripts.card_check`, or without a card add --docs"
    assert text == card_report.pages()[page], advice
    assert (NOT_RUN in text) == (report is None or report["kernel_hash"] != kernel_hash())


def test_only_a_clean_report_of_todays_kernels_counts_as_passed():
    assert status(REPORT, "abc") == "The CUDA kernels passed the card check on an NVIDIA H100."
    assert NOT_RUN in status(REPORT, "edited")
    assert NOT_RUN in status(None, "abc")
    failed = REPORT | {"steps": [REPORT["steps"][0] | {"passed": False}]}
    assert "failed the card check (bundled cases)" in status(failed, "abc")


def test_figures_give_geometric_means_and_the_closest_race():
    figures = card_report.figures(REPORT)
    assert "| forward, float32 | 2 | 50% | 2.00 | 0.50 |" in figures
    assert "| b | 300 | 25% | 0.50 | - |" in figures


def test_an_edit_to_any_kernel_or_the_seam_changes_the_hash(tmp_path):
    for folder in ("ops", "oprun"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("*.pyc"))
    sources = {t.source for family in support.FAMILIES for t in support.templates(family)}
    paths = {path.relative_to(ROOT.resolve()) for source in sources for path in source.files}
    hashes = {kernel_hash(tmp_path)}
    assert hashes == {kernel_hash()}
    for path in (*paths, "ops/renorm/gpu.py", "oprun/cuda/cupy_backend.py"):
        with (tmp_path / path).open("a") as file:
            file.write(" ")
        hashes.add(kernel_hash(tmp_path))
    assert len(hashes) == len(paths) + 3
