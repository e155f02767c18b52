"""Checks the CUDA kernels on a real card, and writes the report that the docs are held to.

Run it from the root of a source tree; it needs no network.

python -m scripts.card_check                                  every step, and then the docs
python -m scripts.card_check --step tests --report a.json     one step, into a report of its own
python -m scripts.card_check --docs a.json b.json             merge those into the docs; no card
"""

import argparse
import datetime
import sys
import time
import traceback
from collections.abc import Sequence
from pathlib import Path

from oprun.core.errors import DeviceError, InputError
from oprun.core.limits import memory_limit
from oprun.devices import open_device
from oprun.environment import available_cores
from oprun.files.atomic import write_text

from . import card_report, card_steps
from .card_report import FAILED, PASSED, STEPS, UNFINISHED, Report
from .card_steps import Allowance, Finding

REFERENCE_BYTES = 7e9
"""The most memory that checking one scaled workload takes."""
LOG_CHARACTERS = 20_000
SHOWN_CHARACTERS = 2_000


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be 1 or more, not {text}")
    return int(text)


def command_line() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    processes = max(min(available_cores() * 3 // 4, int(memory_limit() / REFERENCE_BYTES)), 1)
    add("--budget", type=positive, default=540, metavar="SECONDS", help="default: %(default)s")
    add("--step", action="append", choices=STEPS, help="only this step; may be repeated")
    add("--processes", type=positive, default=processes, metavar="N", help="default: %(default)s")
    add("--report", type=Path, default=card_report.REPORT, help="saved after each step")
    add("--docs", nargs="*", type=Path, metavar="REPORT", help="check nothing; update the docs")
    return parser


def take_step(name: str, allowance: Allowance) -> Finding:
    if not allowance.seconds:
        return Finding(UNFINISHED, card_steps.OUT_OF_TIME)
    try:
        return card_steps.BY_NAME[name](allowance)
    except Exception:  # a card is too rare to lose the later steps to a slip in this one
        return Finding(FAILED, "the step itself broke", traceback.format_exc())


def check_card(card: str, names: Sequence[str], allowance: Allowance, path: Path) -> list[str]:
    """Adds each step to the report at `path`, and returns those that did not pass."""
    fresh: Report = {"kernel_hash": card_report.kernel_hash(), "steps": {}}
    report = card_report.merged(card_report.load(path), fresh)
    card_report.save(report, path)  # a path that cannot be written shows before time is spent
    left = []
    for name in names:
        start = time.monotonic()
        outcome, detail, log, results = take_step(name, allowance)
        log = "" if outcome == PASSED else log[-LOG_CHARACTERS:]
        step = {
            "outcome": outcome,
            "detail": detail,
            "card": card,
            "date": datetime.date.today().isoformat(),
            "seconds": round(time.monotonic() - start),
            "results": list(results),
            "log": log,
        }
        report = card_report.merged(report, fresh | {"steps": {name: step}})
        card_report.save(report, path)
        line = f"[{step['seconds']:3} s] {name}: {outcome}, {detail}"
        print(f"{line}\n{log[-SHOWN_CHARACTERS:]}".rstrip(), flush=True)
        left += [name] * (outcome != PASSED)
    return left


def update_docs(paths: Sequence[Path]) -> None:
    report = card_report.load(card_report.REPORT)
    for path in paths:
        if (other := card_report.load(path)) is None:
            raise InputError(f"there is no report at {path}")
        if other["kernel_hash"] != card_report.kernel_hash():
            raise InputError(f"{path} is a report of other kernels than those in this tree")
        report = card_report.merged(report, other)
    if report is not None:
        # Logs name the folders of the machine that they came from.
        steps = {name: step | {"log": ""} for name, step in report["steps"].items()}
        card_report.save(report | {"steps": steps}, card_report.REPORT)
    for path, text in card_report.pages().items():
        write_text(path, text)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = command_line()
    options = parser.parse_args(arguments)
    allowance = Allowance(time.monotonic() + options.budget, options.processes)
    names = [name for name in STEPS if name in (options.step or STEPS)]
    try:
        if options.docs is not None:
            update_docs(options.docs)
            return 0
        card = open_device("gpu").backend.description
        left = check_card(card, names, allowance, options.report)
        if options.report.resolve() == card_report.REPORT:
            update_docs([])
    except (InputError, DeviceError) as error:
        parser.exit(3 if isinstance(error, DeviceError) else 2, f"{error}\n")
    if left:
        print("Not passed; to run these again:", *(f"--step {name}" for name in left))
    return int(bool(left))


if __name__ == "__main__":
    sys.exit(main())
