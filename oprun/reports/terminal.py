"""Check results as terminal tables, and the pieces that other terminal reports are built from."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from oprun.core.tensors import shape_text
from oprun.reports import wording
from oprun.results import PASSED, HeatMap, OutputDiff, Result, Run, tally

MAPS_SHOWN = 3
WARNINGS_SHOWN = 5
SKIP_REASONS_SHOWN = 8
OPS_SHOWN = 40
_NEUTRAL = ("skipped", "inconclusive", "conditional", "uncovered")


def make_console(*, stderr: bool = False) -> Console:
    """A console that takes every string literally."""
    stream = sys.stderr if stderr else sys.stdout
    return Console(file=stream, markup=False, highlight=False, emoji=False)


def text(content: object, style: str = "") -> Text:
    """Anybody's text, made safe to print."""
    return Text(wording.plain(content, lines=True), style)


def status_style(status: str) -> str:
    return "green" if status in PASSED else "yellow" if status in _NEUTRAL else "bold red"


def table(*left: str, right: Iterable[str] = ()) -> Table:
    """A table that wraps a long cell and never cuts it. `right` columns hold numbers."""
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in left:
        made.add_column(text(heading), overflow="fold")
    for heading in right:
        made.add_column(text(heading), overflow="fold", justify="right")
    return made


def indented(console: Console, content: RenderableType, depth: int = 2) -> None:
    narrower = console.options.update_width(max(console.width - depth, 1))
    for segments in console.render_lines(content, narrower, pad=False):
        line = Text.assemble(" " * depth, *((part.text, part.style or "") for part in segments))
        line.rstrip()
        console.print(line)


def op_rows(run: Run) -> Callable[[Result], str]:
    """A row for each op, unless that is too many. Then the ops that did not fail share the last
    row: those that some device was not asked for, or if need be all of them."""
    asked = Counter(op for op, _ in {(result.op, result.device) for result in run.results})
    most, failed = max(asked.values(), default=0), {result.op for result in run.failures}
    choices = (set(asked), failed | {op for op, devices in asked.items() if devices == most})
    shown = next((ops for ops in choices if len(ops) <= OPS_SHOWN), failed)
    rest = wording.counted(len(asked) - len(shown), "other op" if shown else "op")
    return lambda result: result.op if result.op in shown else rest


def row_order(name: str) -> tuple[bool, str]:
    return name.endswith((" op", " ops")), name


def show_by_op(console: Console, run: Run) -> None:
    _show_grid(console, run, "op", op_rows(run))
    show_findings(console, run)


def show_by_case(console: Console, run: Run) -> None:
    _show_grid(console, run, "case", lambda result: result.case)
    show_findings(console, run)


def show_by_output(console: Console, run: Run) -> None:
    """For a few calls: every output's figures."""
    for result in run.results:
        if result.status not in run.failing and result.outputs:
            console.print(_heading(result))
            _show_attrs(console, result)
            indented(console, _outputs_table(result.outputs))
        if result.status not in run.failing and (result.outputs or result.notes):
            for line in wording.explanation(result):
                indented(console, text(line))
            console.print()
    show_findings(console, run)


def show_unchecked_call(console: Console, run: Run) -> None:
    """For a call that was only run."""
    for result in run.results:
        console.print(text(f"{result.op} on ref gave {', '.join(result.notes)}"))
    for note in (
        *run.notes,
        "Nothing was compared: ref is what other devices are checked against.",
    ):
        console.print(text(note, "yellow"))


def show_findings(console: Console, run: Run) -> None:
    """Each failure in full, what was skipped or proves little, and the verdict."""
    for number, result in enumerate(run.failures):
        show_failure(console, result, with_map=number < MAPS_SHOWN)
    if warnings := wording.first_few(wording.weak_passes(run), WARNINGS_SHOWN):
        console.print(text("Passes that prove little:", "yellow"))
        indented(console, text("\n".join(map(wording.plain, warnings))))
    for line in (*wording.first_few(wording.skip_reasons(run), SKIP_REASONS_SHOWN), *run.notes):
        console.print(text(line, "yellow"))
    show_verdict(console, run)


def show_verdict(console: Console, run: Run) -> None:
    colour = {"failed": "red", "open": "yellow", "passed": "green"}[wording.overall(run)]
    # On one line whatever its length, since scripts read the last.
    console.print(text(wording.verdict(run), f"bold {colour}"), soft_wrap=True)


def show_failure(console: Console, result: Result, *, with_map: bool = True) -> None:
    console.print(_heading(result))
    _show_attrs(console, result)
    for diff in result.outputs:
        if diff.matches:
            continue
        indented(console, text(wording.difference(diff)))
        if diff.worst_elements:
            elements = table(wording.ELEMENT_COLUMNS[0], right=wording.ELEMENT_COLUMNS[1:])
            for element in diff.worst_elements:
                elements.add_row(*wording.element_cells(element, diff.dtype))
            indented(console, elements, 4)
        if with_map and diff.heat_map:
            indented(console, _picture(diff.heat_map), 4)
    for line in wording.explanation(result):
        indented(console, text(line))
    if result.rerun:
        # On one line whatever its length, so that it can be pasted.
        console.print(text(f"  rerun: {wording.plain(result.rerun)}"), soft_wrap=True)
    console.print()


def _heading(result: Result) -> Text:
    status = text(result.status.upper(), status_style(result.status))
    return Text.assemble(status, " ", text(wording.plain(wording.headline(result)), "bold"))


def _show_attrs(console: Console, result: Result) -> None:
    if result.attrs:
        indented(console, text(wording.attrs_text(result.attrs), "dim"))


def _show_grid(console: Console, run: Run, heading: str, row_of: Callable[[Result], str]) -> None:
    devices, rows = wording.grid(run, row_of)
    grid = table(heading, *devices)
    for name, row in sorted(rows.items(), key=lambda entry: row_order(entry[0])):
        cells = (_tally_cell(results, always_count=heading == "op") for results in row)
        grid.add_row(text(wording.plain(name)), *cells)
    if rows:
        console.print(grid)
        console.print()


def _tally_cell(results: list[Result], *, always_count: bool) -> Text:
    counts = always_count or len(results) > 1
    return Text(", ").join(
        text(f"{count} {status}" if counts else status, status_style(status))
        for status, count in tally(results).items()
    )


def _outputs_table(diffs: list[OutputDiff]) -> Table:
    outputs = table("output", "shape", "dtype", "tolerance", right=("finite", "worst error"))
    for diff in diffs:
        worst = diff.worst_absolute.error if diff.worst_absolute else 0
        cells = (diff.name, shape_text(diff.shape), diff.dtype, diff.tolerance)
        outputs.add_row(*map(text, cells), f"{diff.finite:,}", f"{worst:.3g}")
    return outputs


def _picture(heat_map: HeatMap) -> Text:
    picture = text(f"where ({wording.axes_text(heat_map)}; . none, + some, # nearly all):\n", "dim")
    for row in heat_map.cells:
        for share in row:
            mark = "#" if share > 0.9 else "+" if share else "."
            picture.append(f"{mark} ", "red" if share else "dim")
        picture.append("\n")
    picture.rstrip()
    return picture
