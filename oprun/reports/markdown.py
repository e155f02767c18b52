"""A run as Markdown, short enough for a comment on a pull request."""

import re
from collections.abc import Iterable, Sequence

from oprun.reports import wording
from oprun.reports.wording import plain
from oprun.results import Result, Run, tally

MOST_SHOWN = 25


def render(run: Run) -> str:
    blocks = [f"## oprun {run.command}", _verdict(run)]
    if run.routes:
        blocks.append(_table(*wording.route_grid(run)))
    if any(result.timing for result in run.results):
        blocks += [_timings(run), _list(wording.means_text(run))]
    elif run.results:
        blocks.append(_grid(run))
    blocks.append(_list(wording.remarks(run) + wording.skip_reasons(run)))
    notable = run.failures + [
        result
        for result in run.results
        if result.status not in run.failing and (result.causes or result.warnings or result.samples)
    ]
    blocks += map(_finding, notable[:MOST_SHOWN])
    if len(notable) > MOST_SHOWN:
        blocks.append(f"{len(notable) - MOST_SHOWN:,} more are in the JSON and HTML reports.")
    if weak := wording.weak_passes(run):
        blocks += ["Passes that prove little:", _list(weak)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _verdict(run: Run) -> str:
    """What follows the counts may hold users' text."""
    counts, separator, gaps = wording.verdict(run).partition("; not checked: ")
    return f"**{counts}**" + (separator + _code(gaps) if gaps else "")


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(ticks) + 1 for ticks in re.findall("`+", text))])


def _code(text: str) -> str:
    """Inside a code span nothing is markup, a link or a mention."""
    fence, padding = _fence(text, 1), " " if "`" in text else ""
    return f"{fence}{padding}{plain(text) or ' '}{padding}{fence}"


def _list(lines: list[str]) -> str:
    return "\n".join(f"- {_code(line)}" for line in wording.first_few(lines, MOST_SHOWN))


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (headings, ["---"] * len(headings), *rows)
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines
    )


def _grid(run: Run) -> str:
    devices, rows = wording.grid(run, lambda result: result.op)
    return _table(
        ["op", *map(_code, devices)],
        (
            [_code(op), *(wording.tally_text(tally(cell)) for cell in row)]
            for op, row in rows.items()
        ),
    )


def _timings(run: Run) -> str:
    return _table(
        ["workload", "device", *wording.timing_columns(run), "status", "inputs"],
        (
            [
                *(_code(r.case), _code(r.device), *wording.timing_row(run, r.timing), r.status),
                _code(", ".join(wording.shapes_text(r.timing)) or "none"),
            ]
            for r in run.results
            if r.timing
        ),
    )


def _finding(result: Result) -> str:
    body = "\n".join(plain(line, lines=True) for line in wording.account(result))
    fence = _fence(body, 3)
    return f"### {result.status}: {_code(wording.headline(result))}\n\n{fence}text\n{body}\n{fence}"
