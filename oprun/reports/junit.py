"""A run as JUnit XML: one suite for each device, one test for each result."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from oprun.reports import wording
from oprun.reports.wording import plain
from oprun.results import Result, Run

_BROKEN = ("error", "crash", "timeout")
_COUNTED = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def render(run: Run) -> str:
    root = Element("testsuites", name=f"oprun {run.command}")
    suites: dict[str, Element] = {}
    for result, name in zip(run.results, _names(run.results), strict=True):
        if result.device not in suites:
            suites[result.device] = SubElement(root, "testsuite", name=plain(result.device))
        _add_result(suites[result.device], run, result, name)
    _add_routes(root, run)
    _add_problems(root, run)
    for element in (root, *root):
        for attribute, tag in _COUNTED.items():
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + tostring(root, "unicode") + "\n"


def _names(results: Sequence[Result]) -> Iterator[str]:
    """A CI page keeps one test of each name, and might drop the one that failed."""
    namesakes = Counter((r.op, wording.case_text(r), r.device) for r in results)
    taken: Counter[tuple[str, str]] = Counter()
    for result in results:
        case = wording.case_text(result)
        is_shared = namesakes[result.op, case, result.device] > 1
        name = plain(f"{(is_shared and result.folder) or case} [{result.device}]")
        taken[result.op, name] += 1
        yield name if taken[result.op, name] == 1 else f"{name} {taken[result.op, name]}"


def _add_result(suite: Element, run: Run, result: Result, name: str) -> None:
    test = SubElement(suite, "testcase", classname=plain(result.op), name=name)
    outcome = wording.outcome(run, result)
    if outcome == "passed":
        has_more = result.timing or result.causes or result.route
        if has_more or any(diff.warning for diff in result.outputs):
            SubElement(test, "system-out").text = _lines(wording.account(result))
        return
    tag = "skipped" if outcome == "open" else "error" if result.status in _BROKEN else "failure"
    differences = [wording.difference(diff) for diff in result.outputs if not diff.matches]
    message = "; ".join([result.status, *differences[:1], *wording.explanation(result)[:2]])
    SubElement(test, tag, message=plain(message), type=result.status).text = _lines(
        wording.account(result)
    )


def _add_routes(root: Element, run: Run) -> None:
    """Their results are tests already, so the grid adds none."""
    if run.routes:
        headings, rows = wording.route_grid(run)
        suite = SubElement(root, "testsuite", name="routes")
        SubElement(suite, "system-out").text = _lines(map(" | ".join, (headings, *rows)))


def _add_problems(root: Element, run: Run) -> None:
    """A run that fails without a failed result must not look green in a CI view."""
    problems = [*run.unavailable, *run.bad_input]
    gaps = wording.gaps_text(run)
    if run.checked_nothing and not (problems or gaps):
        gaps = ["nothing was checked"]
    if not (problems or gaps or run.notes):
        return
    suite = SubElement(root, "testsuite", name="oprun")
    for number, problem in enumerate(problems, 1):
        test = SubElement(suite, "testcase", classname="oprun", name=f"problem {number}")
        SubElement(test, "error", message=plain(problem))
    for gap in map(plain, gaps):
        test = SubElement(suite, "testcase", classname="oprun", name=gap)
        SubElement(test, "error" if run.fails_for_gaps else "skipped", message=gap)
    if run.notes:
        SubElement(suite, "system-out").text = _lines(run.notes)


def _lines(lines: Iterable[str]) -> str:
    return "\n".join(plain(line, lines=True) for line in lines)
