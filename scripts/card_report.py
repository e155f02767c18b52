"""The card check's report, and what the docs may say because of it."""

import hashlib
import json
import math
import re
from pathlib import Path
from typing import Any

from oprun.core.errors import InputError
from oprun.files.atomic import write_text

ROOT = Path(__file__).resolve().parent.parent
REPORT = ROOT / "docs/card-report.json"
KERNEL_FILES = (
    "oprun/cuda/*.py",
    "oprun/cuda/*.cuh",
    "oprun/devices/gpu/*.py",
    "ops/*/gpu.py",
    "ops/*/gpu/*.py",
    "ops/**/*.cu",
    "ops/**/*.cuh",
    "ops/transpose/axes.py",
    "ops/windows.py",
)
NOT_RUN = "have not run on a card"
PEERS = {"torch-gpu": "PyTorch", "cupy": "CuPy"}
DTYPES = ("float32", "float16")

STEPS = ("cases", "compile", "tests", "offsets", "workloads", "sanitizer", "benchmark")
UNFINISHED, PASSED, FAILED = OUTCOMES = ("unfinished", "passed", "failed")
"""Each outweighs those before it: a fault that a second run does not meet is still a fault."""

Report = dict[str, Any]
StepRecord = dict[str, Any]


def kernel_hash(root: Path = ROOT) -> str:
    """Of the kernels, their launch code and the seam."""
    digest = hashlib.sha256()
    for path in sorted({path for pattern in KERNEL_FILES for path in root.glob(pattern)}):
        digest.update(repr((path.relative_to(root).as_posix(), path.read_text("utf-8"))).encode())
    return digest.hexdigest()[:16]


def load(path: Path) -> Report | None:
    if not path.exists():
        return None
    try:
        report = json.loads(path.read_text("utf-8"))
        steps = report["steps"]
        return {"kernel_hash": report["kernel_hash"], "steps": {n: _step(steps[n]) for n in steps}}
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path} is not a report of the card check: {error!r}") from None


def _step(stored: StepRecord) -> StepRecord:
    if stored["outcome"] not in OUTCOMES:
        raise ValueError(stored["outcome"])
    fields = ("outcome", "detail", "card", "date", "seconds", "results", "log")
    return {field: stored[field] for field in fields}


def save(report: Report, path: Path) -> None:
    write_text(path, json.dumps(report, indent=1) + "\n")


def merged(old: Report | None, new: Report) -> Report:
    """The weightier run of each step, or else the newer. Runs of other kernels are dropped."""
    if old is None or old["kernel_hash"] != new["kernel_hash"]:
        return new

    def weight(step: StepRecord) -> tuple[int, int]:
        return OUTCOMES.index(step["outcome"]), len(step["results"])

    runs = {name: [r["steps"][name] for r in (new, old) if name in r["steps"]] for name in STEPS}
    return new | {"steps": {name: max(found, key=weight) for name, found in runs.items() if found}}


def status(report: Report | None, todays_hash: str) -> str:
    steps = report["steps"] if report else {}
    passed, failed = ([n for n in steps if steps[n]["outcome"] == o] for o in (PASSED, FAILED))
    if report is None or not (passed or failed):
        return f"The CUDA kernels {NOT_RUN}."
    cards = dict.fromkeys(steps[name]["card"].partition(" (")[0] for name in failed or passed)
    if failed:
        outcome = f"failed the card check ({', '.join(failed)})"
    elif left := [name for name in STEPS if name not in passed]:
        outcome = f"passed only part of the card check (unfinished: {', '.join(left)})"
    else:
        outcome = "passed the card check"
    outcome += f" on an {' and an '.join(cards)}."
    if report["kernel_hash"] != todays_hash:
        return f"As they are today, the CUDA kernels {NOT_RUN}. Earlier ones {outcome}"
    return f"The CUDA kernels {outcome}"


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _geometric_mean(values: list[float]) -> float:
    return math.exp(sum(map(math.log, values)) / len(values))


def _cells(row: dict[str, Any] | None) -> list[str]:
    if row is None:
        return ["-"] * (2 + len(PEERS))
    seconds = row["seconds"]
    peers = [f"{seconds[peer] / seconds['gpu']:.2f}" if peer in seconds else "-" for peer in PEERS]
    return [f"{row['bytes'] / 1e6:.0f}", f"{row['share_of_copy']:.0%}", *peers]


def _summary(timed: list[dict[str, Any]], label: str) -> list[str]:
    raced = [row for row in timed if "torch-gpu" in row["seconds"]]
    ratios = [row["seconds"]["torch-gpu"] / row["seconds"]["gpu"] for row in raced]
    share = f"{_geometric_mean([row['share_of_copy'] for row in timed]):.0%}" if timed else "-"
    versus = [f"{_geometric_mean(ratios):.2f}", f"{min(ratios):.2f}"] if ratios else ["-", "-"]
    return [label, str(len(timed)), share, *versus]


def _step_cells(step: StepRecord | None) -> list[str]:
    if step is None:
        return ["not run", "-", "-", "-", "-"]
    outcome = "**failed**" if step["outcome"] == FAILED else step["outcome"]
    return [outcome, step["detail"], str(step["seconds"]), step["date"], step["card"]]


def figures(report: Report | None) -> str:
    if report is None:
        return (
            "There are no figures: the card check has not run, so the kernels' speed is unmeasured."
        )
    steps = report["steps"]
    checked, timed = (steps.get(name, {}).get("results", []) for name in ("workloads", "benchmark"))
    timings = [row for row in timed if row["job"] in checked]
    return "\n\n".join(
        [
            f"These are of the kernels with the hash `{report['kernel_hash']}`.",
            _table(
                ["Step", "Outcome", "What ran", "Seconds", "Date", "Card"],
                [[name, *_step_cells(steps.get(name))] for name in STEPS],
            ),
            _speeds(timings) if timings else "No workload has been both checked and timed.",
        ]
    )


def _speeds(timings: list[dict[str, Any]]) -> str:
    summaries = [
        _summary([r for r in timings if (r["dtype"], r["gradient"]) == (dtype, grad)], label)
        for grad, kind in ((False, "forward"), (True, "gradients"))
        for dtype in DTYPES
        for label in [f"{kind}, {dtype}"]
    ]
    by_name = {(row["workload"], row["dtype"]): row for row in timings}
    rows = [
        [name, *(cell for dtype in DTYPES for cell in _cells(by_name.get((name, dtype))))]
        for name in dict.fromkeys(row["workload"] for row in timings)
    ]
    columns = [c for dtype in DTYPES for c in (f"{dtype} MB", "Of copy", *PEERS.values())]
    blocks = [
        _table(
            ["Geometric mean", "Workloads", "Of copy", "PyTorch", "Closest to PyTorch"], summaries
        ),
        _table(["Workload", *columns], rows),
    ]
    return "\n\n".join(blocks)


def pages() -> dict[Path, str]:
    """The pages that speak of the card, as the report says they should read."""
    report = load(REPORT)
    parts = {"card-status": status(report, kernel_hash()), "card-figures": figures(report)}

    def fill(found: re.Match[str]) -> str:
        return f"<!-- {found[1]} -->\n{parts[found[1]]}\n<!-- /{found[1]} -->"

    marked = re.compile(r"<!-- (card-\w+) -->.*?<!-- /\1 -->", re.DOTALL)
    paths = (ROOT / "README.md", ROOT / "docs/gpu.md")
    return {path: marked.sub(fill, path.read_text("utf-8")) for path in paths}
