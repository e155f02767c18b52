"""A migration in the terminal: each change and its cause, the proof, and how to load the result."""

from rich.console import Console
from rich.text import Text

from oprun.reports import wording
from oprun.reports.replay import show_routes
from oprun.reports.scan import grouped, line, op_counts
from oprun.reports.terminal import indented, show_verdict, status_style, text
from oprun.results import Result, Run

FILES_SHOWN = 8


def show(console: Console, run: Run) -> None:
    totals = run.totals
    title = f"{totals['model']}: from Paddle {totals['from']} to {totals['to']}"
    console.print(line(title, "bold"), end="\n\n")
    ops = [result for result in run.results if result.route is None]
    for results in grouped(ops, lambda r: (r.status, r.reason, r.remedy, r.effect)):
        _show_ops(console, results, is_obstacle=results[0].status in run.failing)
    if not ops:
        console.print("No op needed a change.", end="\n\n")
    show_routes(console, run)
    for note in run.notes:
        console.print(line(note))
    if totals["output"]:
        copied = ", ".join(wording.first_few(totals["copied"], FILES_SHOWN))
        written = f"Written to {totals['output']}" + (f", with {copied}." if copied else ".")
        console.print()
        for each in (written, *totals["loading"]):
            console.print(line(each), soft_wrap=True)
    console.print()
    show_verdict(console, run)


def _show_ops(console: Console, results: list[Result], *, is_obstacle: bool) -> None:
    first = results[0]
    label = first.status.upper() if is_obstacle else "REWRITTEN"
    heading = text(label, status_style(first.status))
    console.print(Text.assemble(heading, " ", line(op_counts(results), "bold")))
    indented(console, line(f"at {', '.join(result.case for result in results)}"))
    for content in (first.reason, first.remedy, first.effect):
        if content:
            indented(console, line(content))
    console.print()
