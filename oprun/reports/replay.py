"""A replay in the terminal: the ops that differ, and then the whole model on each route."""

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
    ops = [result for result in run.results if result.route is None]
    size = f"{wording.counted(len(ops), 'op')}, " if ops else ""
    title = f"{totals['model']}: {size}from Paddle {totals['from']} to {totals['to']}"
    console.print(line(title, "bold"), end="\n\n")
    _show_failures(console, [result for result in ops if result.status in run.failing])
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
    if ops:
        console.print()
    show_routes(console, run)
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


def show_routes(console: Console, run: Run) -> None:
    """Each route's outputs with what explains them, and then the grid."""
    whole = [result for result in run.results if result.route]
    for results in grouped(whole, lambda result: result.route):
        console.print(line(f"Route {results[0].route}", "bold"))
        for result in results:
            shape = f" ({shape_text(result.outputs[0].shape)})" if result.outputs else ""
            status = text(result.status, status_style(result.status))
            indented(console, status + line(f" {result.case}{shape}: {_how(result)}"))
            if result.samples:
                indented(console, line(wording.samples_text(result.samples)), 4)
        for warning in dict.fromkeys(each for result in results for each in result.warnings):
            indented(console, line(f"Warning: {warning}", "yellow"))
        for note in dict.fromkeys(each for result in results for each in result.notes):
            indented(console, line(note))
        if cure := next((result.cure for result in results if result.cure), None):
            indented(console, line("With this, it gave the old answer:"))
            for call in cure:
                console.print(line(f"    {call}", "bold"), soft_wrap=True)
    headings, rows = wording.route_grid(run)
    grid = table(*headings)
    for route, verdict, *rest in rows:
        grid.add_row(route, text(verdict, status_style(verdict)), *map(line, rest))
    if rows:
        console.print()
        console.print(grid)
        console.print()


def _how(result: Result) -> str:
    diff = next((d for d in result.outputs if not d.matches), next(iter(result.outputs), None))
    if result.reason or diff is None:
        return result.reason or ""
    if diff.problem or diff.worst_absolute is None:
        return diff.problem or "identical"
    causes = f" ({', '.join(result.causes)})" if result.causes else ""
    return f"off by up to {diff.worst_absolute.error:.3g}{causes}"
