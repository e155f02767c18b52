"""A run as one offline page. It is built as a tree, so users' text can only ever be text."""

from collections.abc import Iterable, Sequence
from importlib import resources
from typing import TypeAlias
from xml.etree.ElementTree import Element, tostring

from oprun.core.tensors import shape_text
from oprun.reports import wording
from oprun.reports.wording import plain
from oprun.results import HeatMap, OutputDiff, Result, Run

Child: TypeAlias = Element | str | None


def render(run: Run) -> str:
    # Only results with something to say get a section, which keeps a large run's page small.
    anchors = {
        id(result): f"result-{number}"
        for number, result in enumerate(run.results)
        if result.status in run.failing or result.causes or result.warnings or result.samples
    }
    findings = [result for result in run.results if id(result) in anchors]
    findings.sort(key=lambda result: result.status not in run.failing)
    body = _tag(
        "main",
        _tag("h1", f"oprun {run.command}"),
        _tag("p", wording.verdict(run), id="verdict", kind=wording.overall(run)),
        _routes(run),
        _causes(run, anchors),
        _list(wording.remarks(run)),
        _folded("What was skipped", wording.skip_reasons(run)),
        _filters(run),
        _bars(run),
        _grid(run, anchors),
        *(_finding(run, result, anchors[id(result)]) for result in findings),
        _folded("Passes that prove little", wording.weak_passes(run)),
        _folded("Environment", _environment(run)),
    )
    page = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    return page.replace("<main></main>", tostring(body, "unicode", method="html"))


def _tag(name: str, *children: Child, kind: str | None = None, **attributes: str) -> Element:
    element = Element(name, {k.replace("_", "-"): plain(v) for k, v in attributes.items()})
    if kind:
        element.set("class", kind)
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + plain(child, lines=True)
        elif child:
            element.text = (element.text or "") + plain(child, lines=True)
    return element


def _list(lines: Sequence[str]) -> Element | None:
    return _tag("ul", *(_tag("li", line) for line in lines)) if lines else None


def _folded(title: str, lines: Sequence[str]) -> Element | None:
    return _tag("details", _tag("summary", title), _list(lines)) if lines else None


def _table(headings: Iterable[str], rows: Iterable[Element], **attributes: str) -> Element:
    head = _tag("thead", _tag("tr", *(_tag("th", heading) for heading in headings)))
    return _tag("div", _tag("table", head, _tag("tbody", *rows), **attributes), kind="scroll")


def _filterable(results: Sequence[Result]) -> dict[str, str]:
    """What the page's filter matches a row or a section by."""
    words = (word for r in results for word in (r.op, wording.case_text(r), *r.causes))
    return {
        "data_words": " ".join(dict.fromkeys(words)).lower(),
        "data_statuses": " ".join(dict.fromkeys(result.status for result in results)),
    }


def _environment(run: Run) -> list[str]:
    facts = {key: value for key, value in run.environment.items() if key != "devices"}
    return [
        f"{key}: {value}" for key, value in (facts | run.environment.get("devices", {})).items()
    ]


def _causes(run: Run, anchors: dict[int, str]) -> Element | None:
    """Each kind of failure that `fuzz` found, with links to its shrunk calls."""
    rows = []
    for cells, results in wording.failure_kinds(run):
        links = (_tag("a", r.case, kind="mark", href=f"#{anchors[id(r)]}") for r in results)
        rows.append(_tag("tr", *(_tag("td", cell) for cell in cells), _tag("td", *links)))
    return _table([*wording.FAILURE_KIND_COLUMNS, "cases"], rows, id="causes") if rows else None


def _filters(run: Run) -> Element | None:
    if not run.results:
        return None
    choices = (
        _tag("option", f"{status} ({n:,})", value=status) for status, n in run.summary.items()
    )
    return _tag(
        "p",
        _tag(
            "input", id="words", type="search", placeholder="op, case or cause", aria_label="Filter"
        ),
        _tag(
            "select",
            _tag("option", "any status", value=""),
            *choices,
            id="status",
            aria_label="Status",
        ),
        _tag("output", id="shown"),
        kind="filters",
    )


def _grid(run: Run, anchors: dict[int, str]) -> Element | None:
    def mark(result: Result) -> Element:
        label = " ".join([result.status, *result.causes])
        kind = f"mark {wording.outcome(run, result)}"
        if id(result) in anchors:
            return _tag("a", label, kind=kind, href=f"#{anchors[id(result)]}")
        return _tag("span", label, kind=kind, title=result.reason or "")

    devices, rows = wording.grid(run, lambda result: (result.op, wording.case_text(result)))
    lines = []
    for (op, case), cells in rows.items():
        results = [result for cell in cells for result in cell]
        marks = (_tag("td", *map(mark, cell)) for cell in cells)
        line = _tag("tr", _tag("td", op), _tag("td", case), *marks, **_filterable(results))
        lines.append((not any(result.status in run.failing for result in results), line))
    failures_first = [line for _, line in sorted(lines, key=lambda entry: entry[0])]
    return _table(["op", "case", *devices], failures_first, id="grid") if rows else None


def _routes(run: Run) -> Element | None:
    headings, rows = wording.route_grid(run)
    lines = []
    for route, status, *rest in rows:
        outcome = "failed" if status in run.failing else "passed" if status == "pass" else "open"
        mark = _tag("span", status, kind=f"mark {outcome}")
        cells: list[Child] = [route, mark, *rest]
        lines.append(_tag("tr", *(_tag("td", cell) for cell in cells)))
    return _table(headings, lines, id="routes") if rows else None


def _bars(run: Run) -> Element | None:
    timed = [(result, result.timing) for result in run.results if result.timing]
    if not timed:
        return None
    full = max(1.0, *(timing.share_of_copy for _, timing in timed))
    rows = []
    for result, timing in timed:
        bar = _tag(
            "div",
            _tag("span", kind="fill", style=f"width:{timing.share_of_copy / full:.1%}"),
            _tag("span", kind="limit", style=f"left:{1 / full:.1%}"),
            kind=f"bar {wording.outcome(run, result)}",
        )
        numbers = (_tag("td", cell, kind="number") for cell in wording.timing_row(run, timing))
        shapes = _tag("div", ", ".join(wording.shapes_text(timing)), kind="quiet")
        cells = (
            _tag("td", result.case, shapes),
            _tag("td", result.device),
            *numbers,
            _tag("td", bar),
        )
        rows.append(_tag("tr", *cells, **_filterable([result])))
    headings = ["workload", "device", *wording.timing_columns(run), "speed; the line is a copy's"]
    return _tag("div", _table(headings, rows, id="timings"), _list(wording.means_text(run)))


def _finding(run: Run, result: Result, anchor: str) -> Element:
    status = _tag("span", result.status, kind=f"mark {wording.outcome(run, result)}")
    return _tag(
        "section",
        _tag("h2", status, wording.headline(result)),
        _tag("p", wording.attrs_text(result.attrs), kind="quiet"),
        _list(wording.explanation(result)),
        *(_difference(diff) for diff in result.outputs if not diff.matches),
        _tag("pre", plain(result.rerun), kind="rerun") if result.rerun else None,
        id=anchor,
        **_filterable([result]),
    )


def _difference(diff: OutputDiff) -> Element:
    rows = [
        _tag("tr", *(_tag("td", cell) for cell in wording.element_cells(element, diff.dtype)))
        for element in diff.worst_elements
    ]
    evidence = _tag(
        "div",
        _table(wording.ELEMENT_COLUMNS, rows) if rows else None,
        _heat_map(diff, diff.heat_map) if diff.heat_map else None,
        kind="evidence",
    )
    return _tag("div", _tag("p", wording.difference(diff)), evidence)


def _heat_map(diff: OutputDiff, heat_map: HeatMap) -> Element:
    height, width = len(heat_map.cells), len(heat_map.cells[0])
    cells = (
        _tag(
            "rect",
            _tag("title", f"{share:.0%} differ"),
            x=str(x),
            y=str(y),
            width="1",
            height="1",
            opacity=f"{0.3 + 0.7 * share:.2f}",
        )
        for y, row in enumerate(heat_map.cells)
        for x, share in enumerate(row)
        if share
    )
    caption = f"Where {diff.name} ({shape_text(diff.shape)}) differs: {wording.axes_text(heat_map)}"
    size = {
        "viewBox": f"0 0 {width} {height}",
        "width": f"{width * 14}",
        "height": f"{height * 14}",
    }
    picture = _tag("svg", *cells, kind="heat", role="img", aria_label=caption, **size)
    return _tag("figure", picture, _tag("figcaption", caption, kind="quiet"))
