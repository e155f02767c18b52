"""The terminal's view of a benchmark."""

from rich.console import Console

from oprun.reports import terminal, wording
from oprun.reports.terminal import text
from oprun.results import Run


def show_timings(console: Console, run: Run) -> None:
    timed = [(result, result.timing) for result in run.results if result.timing]
    if timed:
        shown = slice(-1 if wording.has_time_ratios(run) else None)
        rows = terminal.table("workload", "device", right=wording.TIMING_COLUMNS[shown])
        previous = None
        for result, timing in timed:
            label = result.case if (result.op, result.case) != previous else ""
            rows.add_row(text(label), text(result.device), *wording.timing_cells(timing)[shown])
            previous = result.op, result.case
        for column in rows.columns[2:]:
            column.no_wrap = True
        console.print(rows)
        console.print()
        shapes = {result.case: ", ".join(wording.shapes_text(timing)) for result, timing in timed}
        for case, line in shapes.items():
            console.print(text(wording.plain(f"{case}: {line or 'no inputs'}")))
        console.print(text(f"\n{_method(run)}\n", "dim"))
    _show_transfers(console, run)
    if len({result.case for result, _ in timed}) > 1:
        console.print("Geometric means:")
        terminal.indented(console, text("\n".join(wording.means_text(run))))
        console.print()
    _show_verdicts(console, run)
    terminal.show_findings(console, run)


def _method(run: Run) -> str:
    on_card = " A GPU is timed by events, with the data on the card." * bool(
        run.environment["cards"]
    )
    vs_other = '; "vs other" is the speed over the fastest other device\'s'
    return (
        f"Whole calls on {wording.counted(run.environment['threads'], 'thread')}, checked first."
        f'{on_card} Spread is the interquartile range; "of copy" is the share of the speed of '
        f"copying the same bytes{'' if wording.has_time_ratios(run) else vs_other}."
    )


def _show_transfers(console: Console, run: Run) -> None:
    rows = terminal.table("workload", "device", right=["with transfers to and from the card"])
    for result in run.results:
        if result.timing and result.timing.with_transfers:
            whole = wording.duration(result.timing.with_transfers)
            rows.add_row(text(result.case), text(result.device), whole)
    if rows.row_count:
        console.print(rows)
        console.print()


def _show_verdicts(console: Console, run: Run) -> None:
    rows = terminal.table("workload", "device", "against", "verdict", right=["time ratio (99%)"])
    for result in run.results:
        if result.timing and result.timing.time_ratio:
            verdict = text(result.status, terminal.status_style(result.status))
            names = map(text, (result.case, result.device, result.against))
            rows.add_row(*names, verdict, wording.ratio_text(result.timing))
    if rows.row_count:
        console.print(rows)
        console.print()
