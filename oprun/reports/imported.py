"""What `import-tests` wrote, and what it left out."""

from collections import Counter

from rich.console import Console

from oprun.reports import terminal, wording
from oprun.reports.terminal import text
from oprun.results import Run


def show_import(console: Console, run: Run) -> None:
    written = [result for result in run.results if result.status == "pass"]
    left_out = [result for result in run.results if result.status == "skipped"]
    if written:
        counts = terminal.table("op", "runs on", right=["cases"])
        for (op, device), count in sorted(Counter((r.op, r.device) for r in written).items()):
            runs_on = "any device" if device == "ref" else "Paddle only"
            counts.add_row(text(wording.plain(op)), runs_on, f"{count:,}")
        console.print(counts)
        console.print()
    notes: dict[str, list[str]] = {}
    for result in written:
        for note in result.notes:
            notes.setdefault(note, []).append(result.case)
    for note, names in notes.items():
        others = f" and {len(names) - 1:,} more" * (len(names) > 1)
        console.print(text(wording.plain(f"{names[0]}{others}: {note}")), soft_wrap=True)
    for result in left_out:
        line = f"NOT TAKEN {result.case}: {result.reason}"
        console.print(text(wording.plain(line), "yellow"), soft_wrap=True)
    totals = run.totals
    if others := totals["other_classes"]:
        console.print(f"Test classes that are no OpTest, and so were passed over: {others:,}")
    opening = "INCOMPLETE" if run.bad_input else "NOT ALL TAKEN" if run.exit_status else "OK"
    paddle = f"Paddle {totals['paddle']}" if totals["paddle"] else "no Paddle"
    line = (
        f"{opening}: {wording.counted(len(written), 'case')} from {totals['classes_taken']:,} of "
        f"{totals['classes']:,} OpTest classes, with {paddle}"
    )
    if left_out:
        names = wording.first_few([result.case for result in left_out], wording.GAPS_NAMED)
        line += f"; not taken: {', '.join(names)}"
    colour = "red" if run.exit_status else "yellow" if left_out else "green"
    console.print(text(wording.plain(line), f"bold {colour}"), soft_wrap=True)
