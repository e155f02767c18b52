"""A replay in the terminal: the ops that differ, in order, and then the model's outputs."""

from rich.console import Console

from oprun.core.tensors import shape_text
from oprun.reports import wording
from oprun.reports.scan import grouped, line, op_counts, places
from oprun.reports.terminal import (
    MAPS_SHOWN,
    indented,
    show_failure,
    show_verdict,
    status_style,
    table,
    text,
)
from oprun.results import Result, Run

FAILURES_IN_FULL = 5


def show(console: Console, run: Run) -> None:
    totals = run.totals
    ops = [result for result in run.results if result.op != "fetch"]
    size = wording.counted(len(ops), "op")
    title = f"{totals['model']}: {size}, from Paddle {totals['from']} to {totals['to']}"
    console.print(line(title, "bold"), end="\n\n")
    _show_failures(console, [result for result in ops if result.status in run.failing])
    _show_outputs(console, [result for result in run.results if result.op == "fetch"])
    if passed := [result for result in ops if result.status == "pass"]:
        identical = sum(not any(d.worst_absolute for d in result.outputs) for result in passed)
        agree = f"Ops that agree: {len(passed):,}, of which {identical:,} exactly"
        console.print(line(agree, "green"))
        indented(console, line(op_counts(passed)))
    for results in grouped(filter(_warning, ops), _warning):
        console.print(line(f"Warning: {_warning(results[0])}", "yellow"))
        indented(console, line(f"{op_counts(results)} at {places(results)}"))
    for results in grouped((r for r in ops if r.status == "skipped"), lambda r: r.reason):
        console.print(line(f"Skipped: {results[0].reason}", "yellow"))
        indented(console, line(f"{op_counts(results)} at {places(results)}"))
    console.print()
    for note in run.notes:
        console.print(line(note))
    show_verdict(console, run)


def _warning(result: Result) -> str | None:
    weak = [f"{diff.name} {diff.warning}" for diff in result.outputs if diff.warning]
    return next(iter(result.warnings + weak), None) if result.status == "pass" else None


def _show_failures(console: Console, failures: list[Result]) -> None:
    for number, result in enumerate(failures[:FAILURES_IN_FULL]):
        show_failure(console, result, with_map=number < MAPS_SHOWN)
    if rest := failures[FAILURES_IN_FULL:]:
        more = table("further op", "at", "status", "how")
        for result in rest:
            status = text(result.status, status_style(result.status))
            more.add_row(line(result.op), line(result.case), status, line(_how(result)))
        console.print(more)
        console.print()


def _show_outputs(console: Console, results: list[Result]) -> None:
    outputs = table("model output", "shape", "status", "how")
    for result in results:
        shape = shape_text(result.outputs[0].shape) if result.outputs else ""
        status = text(result.status, status_style(result.status))
        outputs.add_row(line(result.case), shape, status, line(_how(result)))
    if results:
        console.print(outputs)
        console.print()


def _how(result: Result) -> str:
    diff = next((d for d in result.outputs if not d.matches), next(iter(result.outputs), None))
    if result.reason or diff is None:
        return result.reason or ""
    if diff.problem or diff.worst_absolute is None:
        return diff.problem or "identical"
    causes = f" ({', '.join(result.causes)})" if result.causes else ""
    return f"off by up to {diff.worst_absolute.error:.3g}{causes}"
