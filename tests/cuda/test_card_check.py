"""What can be shown of the card check without a card, so that it works on the day there is one."""

import json
import shutil
import subprocess
import sys
import threading
import time

import pytest

from oprun.core.errors import KernelError
from oprun.cuda.seam import Rehearsal
from oprun.devices.gpu import Gpu
from scripts import card_benchmark, card_check, card_report, card_steps
from scripts.card_report import FAILED, PASSED, ROOT, STEPS, UNFINISHED
from scripts.card_steps import Allowance, Ended, Finding
from tests.cuda.test_card_report import report_of, step

JOB = card_benchmark.Job("maxout", 0, "float32")


def allowed(seconds):
    return Allowance(time.monotonic() + seconds, processes=2)


@pytest.fixture
def tree(here, monkeypatch):
    """Copies of the pages, and a card on which every step passes. Gives the steps' calls."""
    (here / "docs").mkdir()
    for page in ("README.md", "docs/gpu.md"):
        shutil.copy(ROOT / page, here / page)
    monkeypatch.setattr(card_report, "ROOT", here)
    monkeypatch.setattr(card_report, "REPORT", here / "docs/card-report.json")
    monkeypatch.setattr(card_check, "open_device", lambda name: Gpu(name, Rehearsal(2)))
    calls = []
    for name in card_steps.BY_NAME:

        def passes(allowance, name=name):
            calls.append((name, allowance.processes))
            return Finding(PASSED, "all")

        monkeypatch.setitem(card_steps.BY_NAME, name, passes)
    return calls


def outcomes(path):
    return {name: step["outcome"] for name, step in json.loads(path.read_text())["steps"].items()}


def test_a_whole_run_starts_with_the_cases_and_updates_the_docs(tree, here):
    assert card_check.main(["--processes=3"]) == 0
    assert tree == [(name, 3) for name in card_steps.BY_NAME]
    assert tree[0][0] == "cases"
    assert "kernels passed the card check" in (here / "README.md").read_text()


def test_runs_of_chosen_steps_are_merged_into_the_docs(tree, here):
    readme = here / "README.md"
    before = readme.read_text()
    assert card_check.main(["--step=tests", "--step=cases", "--report=out/a.json"]) == 0
    assert [name for name, _ in tree] == ["cases", "tests"]
    card_check.main([*(f"--step={name}" for name in STEPS[1:]), "--report=b.json"])
    assert readme.read_text() == before
    card_check.main(["--docs", "out/a.json"])
    assert "passed only part" in readme.read_text()
    card_check.main(["--docs", "b.json"])
    assert "kernels passed the card check" in readme.read_text()


def test_the_report_is_saved_after_each_step_and_a_broken_one_costs_no_other(tree, here):
    def interrupted(_):
        raise KeyboardInterrupt

    card_steps.BY_NAME.update(compile=lambda _: 1 / 0, offsets=interrupted)
    with pytest.raises(KeyboardInterrupt):
        card_check.main(["--report=a.json"])
    assert outcomes(here / "a.json") == {"cases": PASSED, "compile": FAILED, "tests": PASSED}


def test_steps_past_the_budget_do_not_start_and_do_not_pass(tree, here, monkeypatch, capsys):
    monkeypatch.setattr(time, "monotonic", lambda: 100 * len(tree))
    assert card_check.main(["--budget=550", "--report=a.json"]) == 1
    assert list(outcomes(here / "a.json").values()) == [PASSED] * 6 + [UNFINISHED]
    assert capsys.readouterr().out.endswith("again: --step benchmark\n")


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "no report"), ("[]", "not a report"), (json.dumps(report_of()), "other kernels")],
)
def test_a_bad_report_is_not_merged(tree, here, capsys, content, cause):
    if content:
        (here / "a.json").write_text(content)
    with pytest.raises(SystemExit, match="2"):
        card_check.main(["--docs", "a.json"])
    assert cause in capsys.readouterr().err
    assert not card_report.REPORT.exists()


@pytest.mark.parametrize(
    ("seconds", "script", "outcome"),
    [
        (600, "true", PASSED),
        (600, "false", FAILED),
        (0.1, "sleep 600; true", UNFINISHED),
        (0, "true", UNFINISHED),
    ],
)
def test_a_command_and_its_children_stop_at_the_deadline(seconds, script, outcome):
    assert card_steps.run(allowed(seconds), "sh", "-c", script).outcome == outcome


def test_workers_stop_at_the_deadline():
    assert card_benchmark.spread(time.sleep, [600] * 3, processes=1, seconds=0.1) == ([], [])


def test_a_fault_in_a_worker_costs_one_job():
    done, faults = card_benchmark.spread(int, ["1", "x", "3"], processes=1, seconds=600)
    assert (done, [fault[:13] for fault in faults]) == ([1, 3], ["x: ValueError"])


@pytest.mark.parametrize(
    ("ended", "tally", "outcome"),
    [
        (PASSED, "6 passed", PASSED),
        (PASSED, "6 skipped", UNFINISHED),
        (PASSED, "5 passed, 1 skipped", UNFINISHED),
        (UNFINISHED, "5 passed", UNFINISHED),
        (UNFINISHED, "1 failed, 4 passed", FAILED),
        (FAILED, "5 passed", FAILED),
    ],
)
def test_tests_pass_only_if_all_of_them_ran(monkeypatch, ended, tally, outcome):
    log = f"...\n{tally}, 7 deselected in 61.00s (0:01:01)\na warning on standard error\n"
    monkeypatch.setattr(card_steps, "run", lambda *_: Ended(ended, log))
    assert card_steps.tests(allowed(600)).outcome == outcome


@pytest.mark.parametrize(
    ("ended", "log", "outcome"),
    [
        (PASSED, "10 calls ran", PASSED),
        (PASSED, "", FAILED),
        (UNFINISHED, "========= COMPUTE-SANITIZER", UNFINISHED),
        (UNFINISHED, "========= Invalid __global__ write of size 4 bytes", FAILED),
        (FAILED, "========= Error: Device not supported.", UNFINISHED),
    ],
)
def test_the_sanitizer_passes_only_if_it_watched_calls(monkeypatch, ended, log, outcome):
    monkeypatch.setattr(shutil, "which", str)
    monkeypatch.setattr(card_steps, "run", lambda *_: Ended(ended, log))
    assert card_steps.sanitizer(allowed(600)).outcome == outcome


@pytest.mark.parametrize(("device", "outcome"), [("ref", PASSED), ("gpu:9999", FAILED)])
def test_the_first_step_needs_nothing_that_a_borrowed_machine_lacks(monkeypatch, device, outcome):
    program = (
        "import runpy, sys\n"
        "sys.modules.update(dict.fromkeys('proclimits tomli_w jsonschema selenium'.split()))\n"
        "import scripts.card_check\n"
        "runpy.run_module('oprun', run_name='__main__')"
    )

    def on_another_device(command, real=subprocess.run, **settings):
        words = [word.replace("=gpu", f"={device}") for word in command[command.index("oprun") :]]
        return real([sys.executable, "-c", program, *words[1:], "-kmaxout"], **settings)

    monkeypatch.setattr(subprocess, "run", on_another_device)
    finding = card_steps.cases(allowed(600))
    assert (finding.outcome, "Traceback" in finding.log) == (outcome, False), finding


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
        card_benchmark.check(JOB)


def test_a_timed_workload_becomes_a_row_of_the_figures(idle_card):
    assert JOB in card_benchmark.jobs()
    row = card_benchmark.measure(JOB)
    report = report_of(workloads=step(results=[str(JOB)]), benchmark=step(results=[row]))
    assert row["seconds"] == {"gpu": 0.25}
    assert "| forward, float32 | 1 | 100% | - | - |" in card_report.figures(report)
