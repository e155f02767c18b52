"""Checks the CUDA kernels on a real card, and writes the report that the docs are held to.

python -m scripts.card_check           from the root of a source tree; needs no network
python -m scripts.card_check --docs    only rewrite the docs from the report; needs no card
"""

import argparse
import datetime
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from oprun.devices import open_device
from oprun.devices.gpu import Gpu
from oprun.errors import DeviceError
from oprun.files.atomic import write_text
from oprun.limits import memory_limit
from tests.cuda import support

from . import card_benchmark, card_report

SANITIZER_TOOLS = ("memcheck", "racecheck", "initcheck", "synccheck")
HUGE_TESTS = "tests/cuda/test_large_offsets.py"
"""They run alone, since they take up to 35 GB of the card."""
STEP_SECONDS = 240
REFERENCE_BYTES = 7e9
"""The most memory that checking one scaled workload takes."""
CORES = len(os.sched_getaffinity(0))
START = time.monotonic()


class Step(NamedTuple):
    name: str
    passed: bool
    detail: str


def finish(name: str, passed: bool, detail: str, log: str = "") -> Step:
    outcome = f"passed, {detail}" if passed else f"FAILED, {detail}\n{log[-3000:]}"
    print(f"[{time.monotonic() - START:3.0f} s] {name}: {outcome}", flush=True)
    return Step(name, passed, detail)


def run(*command: str) -> tuple[bool, str]:
    # Unlike a timeout in Python, this also ends the processes that the command started.
    limited = ("timeout", "--verbose", str(STEP_SECONDS), *command)
    done = subprocess.run(limited, cwd=card_report.ROOT, capture_output=True, text=True)
    return done.returncode == 0, done.stdout + done.stderr


def compile_and_load(gpu: Gpu) -> Step:
    instances = [instance for family in support.FAMILIES for instance in support.instances(family)]
    gpu.backend.prepare(instances)
    return finish("compile and load", True, f"{len(instances)} instances")


def bundled_cases() -> Step:
    passed, log = run(sys.executable, "-m", "oprun", "verify-all", "--device=gpu", "--json=-")
    summary = json.JSONDecoder().raw_decode(log)[0]["summary"] if log.startswith("{") else {}
    detail = ", ".join(f"{count} {status}" for status, count in summary.items())
    return finish("bundled cases", passed and set(summary) == {"pass"}, detail, log)


def card_tests(name: str, *options: str) -> Step:
    passed, log = run(sys.executable, "-m", "pytest", "-m", "card", "-q", "--tb=short", *options)
    tally = re.findall(r"\d+ (?:passed|failed|skipped|errors?)", log.strip().rpartition("\n")[2])
    # pytest also exits 0 when tests skip, as they do for want of a card or of its memory.
    all_ran = [count.split()[1] for count in tally] == ["passed"]
    return finish(name, passed and all_ran, f"tests: {', '.join(tally)}", log)


def sanitized(tool: str) -> Step:
    name = f"compute-sanitizer {tool}"
    if shutil.which("compute-sanitizer") is None:
        return finish(name, False, "it is not on the PATH; it comes with the CUDA toolkit")
    sanitizer = ("compute-sanitizer", f"--tool={tool}", "--error-exitcode=1", "--print-limit=3")
    # A failed CUDA call of ours raises anyway, and libraries make some on purpose.
    sanitizer += ("--report-api-errors=no",) * (tool == "memcheck")
    passed, log = run(*sanitizer, sys.executable, "-m", "tests.cuda.sanitized", *support.FAMILIES)
    ran = re.search(r"(\d+ calls) ran", log)
    return finish(name, passed and bool(ran), ran[1] if ran else "it stopped early", log)


def on_workloads(name: str, outcomes: card_benchmark.Outcomes) -> Step:
    done, faults = outcomes
    detail = f"{len(done)} of {len(done) + len(faults)} workloads"
    return finish(name, not faults, detail, "\n".join(faults))


def check_card(gpu: Gpu, destination: Path) -> card_report.Report:
    def save(steps: list[Step], timings: Iterable[object]) -> card_report.Report:
        report = {
            "card": gpu.backend.description,
            "kernel_hash": kernel_hash,
            "date": datetime.date.today().isoformat(),
            "seconds": round(time.monotonic() - START),
            "steps": [step._asdict() for step in steps],
            "timings": list(timings),
        }
        write_text(destination, json.dumps(report, indent=1) + "\n")
        return report

    kernel_hash = card_report.kernel_hash()
    steps = [compile_and_load(gpu)]
    processes = max(min(CORES * 3 // 4, int(memory_limit() / REFERENCE_BYTES)), 1)
    with ThreadPoolExecutor(max(CORES // 2, 1)) as pool:
        tests = ("tests/cuda", f"--ignore={HUGE_TESTS}", f"-n={max(CORES // 4, 1)}")
        running = [
            pool.submit(bundled_cases),
            pool.submit(card_tests, "paths and random calls", *tests),
        ]
        running += [pool.submit(sanitized, tool) for tool in SANITIZER_TOOLS]
        checked = card_benchmark.check(card_benchmark.jobs(), processes)
        scaled = on_workloads("scaled workloads against `ref`", checked)
        steps += [*(step.result() for step in running), scaled]
    steps.append(card_tests("offsets past 2^32", HUGE_TESTS))
    save([*steps, Step("benchmark", False, "it did not finish")], [])

    timed = card_benchmark.measure(checked.done, max(processes // 2, 1))
    return save([*steps, on_workloads("benchmark", timed)], timed.done.values())


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--docs", action="store_true", help="check nothing")
    parser.add_argument("--report", type=Path, default=card_report.REPORT, help="where to write it")
    options = parser.parse_args()
    failed = []
    if not options.docs:
        try:
            gpu = open_device("gpu")
        except DeviceError as error:
            parser.exit(3, f"{error}\n")
        assert isinstance(gpu, Gpu)
        report = check_card(gpu, options.report)
        print(card_report.figures(report))
        failed = card_report.failed_steps(report)
    for path, text in card_report.pages().items():
        write_text(path, text)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
