"""The card check's report, and what the docs may say because of it."""

import hashlib
import json
import math
import re
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
REPORT = ROOT / "docs/card-report.json"
KERNEL_FILES = (
    "oprun/cuda/*.py",
    "oprun/cuda/*.cuh",
    "oprun/devices/gpu/*.py",
    "ops/**/*.cu",
    "ops/**/*.cuh",
    "ops/**/gpu*.py",
    "ops/transpose/axes.py",
    "ops/windows.py",
)
NOT_RUN = "have not run on a card"
PEERS = {"torch-gpu": "PyTorch", "cupy": "CuPy"}
DTYPES = ("float32", "float16")

Report = dict[str, Any]


def kernel_hash(root: Path = ROOT) -> str:
    """Of the kernels, their launch code and the seam."""
    digest = hashlib.sha256()
    for path in sorted({path for pattern in KERNEL_FILES for path in root.glob(pattern)}):
        digest.update(repr((path.relative_to(root).as_posix(), path.read_text("utf-8"))).encode())
    return digest.hexdigest()[:16]


def load() -> Report | None:
    return json.loads(REPORT.read_text("utf-8")) if REPORT.exists() else None


def failed_steps(report: Report) -> list[str]:
    return [step["name"] for step in report["steps"] if not step["passed"]]


def status(report: Report | None, todays_hash: str) -> str:
    if report is None:
        return f"The CUDA kernels {NOT_RUN}."
    card = report["card"].partition(" (")[0]
    failed = failed_steps(report)
    outcome = f"failed the card check ({', '.join(failed)})" if failed else "passed the card check"
    if report["kernel_hash"] != todays_hash:
        return (
            f"As they are today, the CUDA kernels {NOT_RUN}. Earlier ones {outcome} on an {card}."
        )
    return f"The CUDA kernels {outcome} on an {card}."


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


def figures(report: Report | None) -> str:
    if report is None:
        return (
            "There are no figures: the card check has not run, so the kernels' speed is unmeasured."
        )
    steps = [
        [step["name"], "passed" if step["passed"] else "**failed**", step["detail"]]
        for step in report["steps"]
    ]
    timings = report["timings"]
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
        f"Measured on {report['date']} on an {report['card']}, for kernels with the hash "
        f"`{report['kernel_hash']}`. The check took {report['seconds']} s.",
        _table(["Step", "Outcome", "What ran"], steps),
        _table(
            ["Geometric mean", "Workloads", "Of copy", "PyTorch", "Closest to PyTorch"], summaries
        ),
        _table(["Workload", *columns], rows),
    ]
    return "\n\n".join(blocks)


def pages() -> dict[Path, str]:
    """The pages that speak of the card, as the report says they should read."""
    report = load()
    parts = {"card-status": status(report, kernel_hash()), "card-figures": figures(report)}

    def fill(found: re.Match[str]) -> str:
        return f"<!-- {found[1]} -->\n{parts[found[1]]}\n<!-- /{found[1]} -->"

    marked = re.compile(r"<!-- (card-\w+) -->.*?<!-- /\1 -->", re.DOTALL)
    paths = (ROOT / "README.md", ROOT / "docs/gpu.md")
    return {path: marked.sub(fill, path.read_text("utf-8")) for path in paths}
