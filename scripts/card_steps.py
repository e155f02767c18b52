"""The steps of the card check. Each does its work in child processes, so that it can be stopped."""

import contextlib
import itertools
import json
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from tests.cuda.support import FAMILIES

from . import card_benchmark
from .card_report import FAILED, PASSED, ROOT, UNFINISHED

SANITIZER_TOOLS = ("memcheck", "racecheck", "initcheck", "synccheck")
HUGE_TESTS = "tests/cuda/test_large_offsets.py"
"""They run alone, since they take up to 35 GB of the card."""
GRACE_SECONDS = 10
OUT_OF_TIME = "out of time"


class Allowance(NamedTuple):
    deadline: float
    processes: int

    @property
    def seconds(self) -> float:
        return max(self.deadline - time.monotonic(), 0)


class Finding(NamedTuple):
    outcome: str
    detail: str
    log: str = ""
    results: Sequence[Any] = ()


class Ended(NamedTuple):
    outcome: str
    log: str


def run(allowance: Allowance, *command: str) -> Ended:
    if not (seconds := allowance.seconds):
        return Ended(UNFINISHED, "")
    # `timeout` also stops what the command started. Interrupted, pytest still lists its failures.
    limit = ("timeout", "--signal=INT", f"--kill-after={GRACE_SECONDS}", f"{seconds + 0.01:.2f}")
    done = subprocess.run(
        (*limit, *command), cwd=ROOT, capture_output=True, text=True, errors="replace"
    )
    stopped = FAILED if allowance.seconds else UNFINISHED
    return Ended(stopped if done.returncode else PASSED, done.stdout + done.stderr)


def cases(allowance: Allowance) -> Finding:
    command = ("oprun", "verify-all", "--device=gpu", "--json=-")
    outcome, log = run(allowance, sys.executable, "-m", *command)
    if outcome == UNFINISHED:
        return Finding(UNFINISHED, OUT_OF_TIME, log)
    with contextlib.suppress(ValueError):
        document, end = json.JSONDecoder().raw_decode(log)
        counts = {status: count for status, count in document["summary"].items() if count}
        detail = ", ".join(f"{count} {status}" for status, count in counts.items()) or "no case ran"
        return Finding(outcome if set(counts) == {"pass"} else FAILED, detail, log[end:])
    return Finding(FAILED, "it gave no results", log)


def compile_and_load(allowance: Allowance) -> Finding:
    outcome, log = run(allowance, sys.executable, "-m", "tests.cuda.loaded")
    loaded = re.search(r"\d+ instances loaded", log)
    stopped = OUT_OF_TIME if outcome == UNFINISHED else "it stopped early"
    return Finding(outcome, loaded[0] if loaded else stopped, log)


def card_tests(allowance: Allowance, *options: str) -> Finding:
    pytest = ("pytest", "-m", "card", "-q", "--tb=short", "--color=no", *options)
    outcome, log = run(allowance, sys.executable, "-m", *pytest)
    last_line = "".join(re.findall(r"^\d+ \w+.* in [\d.]+s.*", log, re.MULTILINE)[-1:])
    tally = {kind: n for n, kind in re.findall(r"(\d+) (passed|failed|skipped|error)", last_line)}
    parts = [f"{count} {kind}" for kind, count in tally.items()]
    parts += [OUT_OF_TIME] * (outcome == UNFINISHED)
    if tally.keys() & {"failed", "error"}:
        outcome = FAILED
    elif outcome == PASSED and tally.keys() != {"passed"}:
        outcome = UNFINISHED  # pytest also exits 0 when tests skip, as for want of memory
    return Finding(outcome, ", ".join(parts) or "no test ran", log)


def tests(allowance: Allowance) -> Finding:
    return card_tests(allowance, "tests/cuda", f"--ignore={HUGE_TESTS}", f"-n{allowance.processes}")


def offsets(allowance: Allowance) -> Finding:
    return card_tests(allowance, HUGE_TESTS)


def sanitizer(allowance: Allowance) -> Finding:
    if shutil.which("compute-sanitizer") is None:
        return Finding(UNFINISHED, "compute-sanitizer, of the CUDA toolkit, is not on the PATH")

    def watch(tool: str, family: str) -> Ended:
        options = (f"--tool={tool}", "--error-exitcode=1", "--print-limit=3")
        # A failed CUDA call of ours raises anyway, and libraries make some on purpose.
        options += ("--report-api-errors=no",) * (tool == "memcheck")
        program = (sys.executable, "-m", "tests.cuda.sanitized", family)
        outcome, log = run(allowance, "compute-sanitizer", *options, *program)
        if "Device not supported" in log:  # as in a sandbox, which says nothing of the kernels
            outcome = UNFINISHED
        elif re.search(r"^=+ (Invalid|Uninitialized|Error: Race|Barrier error)", log, re.MULTILINE):
            outcome = FAILED  # even if the time ran out afterwards
        elif outcome == PASSED and not re.search(r"[1-9]\d* calls ran", log):
            outcome = FAILED
        return Ended(outcome, f"{tool} on {family}: {outcome}\n{log[:1500]}")

    with ThreadPoolExecutor(allowance.processes) as pool:
        pairs = itertools.product(SANITIZER_TOOLS, FAMILIES)
        ended = list(pool.map(lambda pair: watch(*pair), pairs))
    others = [each for each in ended if each.outcome != PASSED]
    failed = [each for each in others if each.outcome == FAILED]
    return Finding(
        FAILED if failed else UNFINISHED if others else PASSED,
        f"{len(ended) - len(others)} of {len(ended)} runs clean",
        "\n".join(each.log for each in failed or others),
    )


def _on_workloads(work: Callable[[card_benchmark.Job], Any], allowance: Allowance) -> Finding:
    jobs = card_benchmark.jobs()
    done, faults = card_benchmark.spread(work, jobs, allowance.processes, allowance.seconds)
    outcome = FAILED if faults else PASSED if len(done) == len(jobs) else UNFINISHED
    return Finding(outcome, f"{len(done)} of {len(jobs)} workloads", "\n".join(faults), done)


def workloads(allowance: Allowance) -> Finding:
    return _on_workloads(card_benchmark.check, allowance)


def benchmark(allowance: Allowance) -> Finding:
    # Each process holds PyTorch and CuPy too, and only one of them is timed at once.
    fewer = allowance._replace(processes=max(allowance.processes // 2, 1))
    return _on_workloads(card_benchmark.measure, fewer)


BY_NAME: dict[str, Callable[[Allowance], Finding]] = {
    "cases": cases,
    "compile": compile_and_load,
    "tests": tests,
    "offsets": offsets,
    "workloads": workloads,
    "sanitizer": sanitizer,
    "benchmark": benchmark,
}
