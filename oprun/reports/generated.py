"""Terminal reports for generated calls, which are too many to show one by one."""

from collections import Counter

from rich.console import Console

from oprun.reports import terminal, wording
from oprun.reports.terminal import SKIP_REASONS_SHOWN, status_style, text
from oprun.results import FAILED, Run


def show_fuzz(console: Console, run: Run) -> None:
    """Every unexplained failure in full, and one for each cause. Then a line for each kind."""
    _show_counts(console, run)
    kinds = wording.failure_kinds(run)
    several_devices = len({result.device for result in run.results}) > 1
    table = terminal.table("cause", "op", "failure", right=("calls", "shrunk to"))
    shown = set()
    for (cause, op, device, *figures), results in kinds:
        is_explained = bool(results[0].causes)
        if not is_explained or (cause, device) not in shown:
            shown.add((cause, device))
            for result in results:
                terminal.show_failure(console, result)
        table.add_row(
            text(cause, "" if is_explained else "bold red"),
            text(wording.plain(f"{op} on {device}" if several_devices else op)),
            *figures,
        )
    if kinds:
        console.print(table)
        console.print()
    _show_ending(console, run)


def show_gradcheck(console: Console, run: Run) -> None:
    _show_counts(console, run)
    shown = set()
    for result in sorted(run.failures, key=lambda r: sum(diff.compared for diff in r.outputs)):
        if (result.op, result.device, result.status) not in shown:
            shown.add((result.op, result.device, result.status))
            terminal.show_failure(console, result)
    checked, kinks = run.totals["points_checked"], run.totals["points_skipped"]
    console.print(
        f"{wording.counted(checked, 'point')} checked, {kinks:,} skipped at a tie or limit"
    )
    _show_ending(console, run)


def _show_counts(console: Console, run: Run) -> None:
    statuses = [status for status in ("pass", *FAILED, "skipped") if status in run.summary]
    several_devices = len({result.device for result in run.results}) > 1
    counts = terminal.table("op", *["device"] * several_devices, right=statuses)
    row_of = terminal.op_rows(run)
    tally = Counter((row_of(result), result.device, result.status) for result in run.results)
    for op, device in sorted(
        {key[:2] for key in tally}, key=lambda key: (terminal.row_order(key[0]), key)
    ):
        cells = (
            text(f"{count:,}" if (count := tally[op, device, status]) else "", status_style(status))
            for status in statuses
        )
        counts.add_row(op, *[text(wording.plain(device))] * several_devices, *cells)
    if tally:
        console.print(counts)
        console.print()


def _show_ending(console: Console, run: Run) -> None:
    lines = wording.first_few(wording.skip_reasons(run), SKIP_REASONS_SHOWN)
    for line in (*lines, *run.notes):
        console.print(text(line, "yellow"))
    console.print(f"seed {run.totals['seed']}")
    terminal.show_verdict(console, run)
