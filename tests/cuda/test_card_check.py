"""What can be shown of the card check without a card, so that it works on the day there is one."""

import threading

import pytest

from oprun.cuda.seam import Rehearsal
from oprun.devices.gpu import Gpu
from oprun.errors import KernelError
from scripts import card_benchmark, card_check, card_report
from tests.cuda.test_card_report import REPORT

JOB = card_benchmark.Job("maxout", 0, "float32")


@pytest.mark.parametrize(
    ("tally", "passed"), [("6 passed", True), ("6 skipped", False), ("5 passed, 1 skipped", False)]
)
def test_a_step_passes_only_if_none_of_its_tests_was_skipped(monkeypatch, tally, passed):
    monkeypatch.setattr(card_check, "run", lambda *_: (True, f"{tally}, 7 deselected in 1.0s"))
    assert card_check.card_tests("step").passed == passed


@pytest.fixture
def idle_card(monkeypatch):
    """It computes nothing, and takes a quarter of a second over that."""

    class Idle(Rehearsal):
        def time(self, work, repeats):
            return 0.25

    gpu = Gpu("gpu", Idle(multiprocessors=2))
    monkeypatch.setattr(card_benchmark, "LEAST_BYTES", 1)
    monkeypatch.setattr(card_benchmark, "open_device", lambda name: gpu)
    monkeypatch.setattr(card_benchmark, "_contenders", lambda: [gpu])
    monkeypatch.setattr(card_benchmark, "_card_lock", threading.Lock())


def test_a_workload_with_wrong_values_is_a_fault(idle_card):
    with pytest.raises(KernelError, match="mismatch"):
        card_benchmark._check(JOB)


def test_a_timed_workload_becomes_a_row_of_the_figures(idle_card):
    assert JOB in card_benchmark.jobs()
    row = card_benchmark._measure(JOB)
    report = REPORT | {"timings": [row]}
    assert row["seconds"] == {"gpu": 0.25}
    assert "| forward, float32 | 1 | 100% | - | - |" in card_report.figures(report)
