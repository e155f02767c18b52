"""A scan in the terminal: what needs attention, then how much of the model was covered."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable

from rich.console import Console
from rich.text import Text

from oprun.reports import wording
from oprun.reports.terminal import indented, show_verdict, status_style, table, text
from oprun.results import Result, Run

_ATTENTION = ("changed", "missing", "invalid", "conditional")
_ORDER = (*_ATTENTION, "uncovered", "pass", "same")
PLACES_SHOWN = 4
GROUPS_SHOWN = 20
TYPES_SHOWN = 30


def show(console: Console, run: Run) -> None:
    totals = run.totals
    size = wording.counted(len(run.results), "op")
    title = f"{totals['model']}: {size}, from Paddle {totals['from']} to {totals['to']}"
    console.print(line(title, "bold"), end="\n\n")
    for status in _ATTENTION:
        found = [result for result in run.results if result.status == status]
        _show_findings(console, status, grouped(found, _finding))
    _show_remarks(console, "Wrong on both releases alike", "yellow", run, lambda r: r.warnings)
    _show_remarks(console, "Notes", "bold", run, lambda result: result.notes)
    _show_coverage(console, run)
    if totals["open_inputs"] and "conditional" in run.summary:
        shapes = ", ".join(f"{name} is {shape}" for name, shape in totals["open_inputs"].items())
        console.print(line(f"Inputs that --shape can settle: {shapes}."), end="\n\n")
    for note in run.notes:
        # A long path stays whole, so that it can be pasted.
        has_long_word = max(map(len, note.split())) > console.width
        console.print(line(note), end="\n\n", soft_wrap=has_long_word)
    show_verdict(console, run)


def line(content: object, style: str = "") -> Text:
    """Holds names from a model, so not even a line break gets through."""
    return text(wording.plain(content), style)


def grouped(results: Iterable[Result], key: Callable[[Result], Hashable]) -> list[list[Result]]:
    groups: dict[Hashable, list[Result]] = {}
    for result in results:
        groups.setdefault(key(result), []).append(result)
    return list(groups.values())


def places(results: list[Result]) -> str:
    return _listed([result.case for result in results], PLACES_SHOWN)


def op_counts(results: Iterable[Result]) -> str:
    counts = Counter(result.op for result in results).most_common()
    return _listed([f"{op} x{count}" if count > 1 else op for op, count in counts], TYPES_SHOWN)


def _number(result: Result) -> str:
    return result.case.partition(" ")[0]


def _listed(names: list[str], most: int) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def _finding(result: Result) -> Hashable:
    return tuple(result.causes) or (result.reason, result.remedy), tuple(result.by_route.items())


def _show_findings(console: Console, status: str, groups: list[list[Result]]) -> None:
    for results in groups[:GROUPS_SHOWN]:
        first = results[0]
        label = text(status.upper(), status_style(status))
        console.print(Text.assemble(label, " ", line(op_counts(results), "bold")))
        indented(console, line(f"at {places(results)}"))
        if first.attrs and all(result.attrs == first.attrs for result in results):
            indented(console, line(wording.attrs_text(first.attrs), "dim"))
        differs = any(result.reason != first.reason for result in results)
        indented(
            console, line(f"As at {_number(first)}: {first.reason}" if differs else first.reason)
        )
        effects, remedies = [r.effect for r in results], [r.remedy for r in results]
        for title, contents in (("Effect", effects), ("To keep the old result", remedies)):
            name = title if len(set(contents)) == 1 else f"{title} at {_number(first)}"
            if content := contents[0]:
                indented(console, Text.assemble(text(f"{name}: ", "bold"), line(content)))
        console.print()
    if rest := [result for results in groups[GROUPS_SHOWN:] for result in results]:
        more = f"Also {status}, with details in --json: {op_counts(rest)}"
        console.print(line(more, status_style(status)), end="\n\n")


def _show_remarks(
    console: Console, title: str, style: str, run: Run, remarks_of: Callable[[Result], list[str]]
) -> None:
    by_remark: dict[str, list[Result]] = {}
    for result in run.results:
        for remark in remarks_of(result):
            by_remark.setdefault(remark, []).append(result)
    if by_remark:
        console.print(text(title, style))
        for remark, results in list(by_remark.items())[:GROUPS_SHOWN]:
            where = _listed(list(map(_number, results)), PLACES_SHOWN)
            indented(console, line(f"{remark} ({where})"))
        if len(by_remark) > GROUPS_SHOWN:
            indented(console, text(f"and {len(by_remark) - GROUPS_SHOWN:,} more, in --json"))
        console.print()


def _show_coverage(console: Console, run: Run) -> None:
    verdicts = table("verdict", "ops", "which")
    verdicts.columns[0].no_wrap = verdicts.columns[1].no_wrap = True
    for status in filter(run.summary.__contains__, _ORDER):
        results = [result for result in run.results if result.status == status]
        verdicts.add_row(
            text(status, status_style(status)), f"{len(results):,}", line(op_counts(results))
        )
    console.print(verdicts)
    console.print()
    explained = [r for r in run.results if r.status == "uncovered" and r.reason]
    for results in grouped(explained, lambda result: result.reason)[:GROUPS_SHOWN]:
        console.print(line(f"{op_counts(results)}: uncovered, as {results[0].reason}."), end="\n\n")
