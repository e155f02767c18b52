"""The sentences and groupings that every report format shares."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from oprun.core.tensors import shape_text
from oprun.results import PASSED, Element, HeatMap, OutputDiff, Result, Run, SampleTally, Timing

Row = TypeVar("Row")
GAPS_NAMED = 8


def plain(text: object, *, lines: bool = False) -> str:
    """`text` with what is not printable spelled out, so that it cannot steer a terminal."""
    kept = "\n" if lines else ""
    return "".join(
        c if c.isprintable() or c in kept else c.encode("unicode_escape").decode()
        for c in str(text)
    )


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def tally_text(summary: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in summary.items())


def verdict(run: Run) -> str:
    """One line for the whole run."""
    counts = tally_text(run.summary)
    if run.unavailable or run.bad_input:
        why = "a device is not available" if run.unavailable else "some input is not valid"
        line = f"INCOMPLETE: {why}" + (f"; {counts}" if counts else "")
    else:
        line = _opening(run) + (f": {counts}" if counts else "") + _routes_text(run)
    gaps = first_few(list(dict.fromkeys(run.unchecked)), GAPS_NAMED)
    return line + (f"; not checked: {plain(', '.join(gaps))}" if gaps else "")


def _routes_text(run: Run) -> str:
    by_phrase = {
        "fails on": [each.route for each in run.routes if each.status in run.failing],
        "holds for": [each.route for each in run.routes if each.status in PASSED],
    }
    return "".join(f"; {said} {', '.join(names)}" for said, names in by_phrase.items() if names)


ROUTE_COLUMNS = ("route", "status", "blamed pass", "old", "new", "speed")


def route_grid(run: Run) -> tuple[list[str], list[list[str]]]:
    """The headings, and a row for each route. A column that would be empty is left out."""
    rows = []
    for each in run.routes:
        took = each.latency
        times = [duration(t) if t else "" for t in ((took.old, took.new) if took else (0, 0))]
        speed = (took and took.verdict) or ""
        rows.append([each.route, each.status, each.blamed_pass or "", *times, speed])
    kept = [at for at in range(len(ROUTE_COLUMNS)) if any(row[at] for row in rows)]
    return [ROUTE_COLUMNS[at] for at in kept], [[row[at] for at in kept] for row in rows]


def case_text(result: Result) -> str:
    return f"{result.case} ({result.route})" if result.route else result.case


def samples_text(samples: SampleTally) -> str:
    text = f"{samples.failing:,} of {counted(samples.count, 'sample')} fail; worst: {samples.worst}"
    changes = samples.top_class_changes
    return text if changes is None else f"{text}; the top class changes in {changes:,}"


def _opening(run: Run) -> str:
    if run.failures:
        return "FAILED"
    if run.checked_nothing:
        return "NOTHING CHECKED"
    if run.fails_for_gaps:
        return "NOT ALL CHECKED"
    return "OK" if overall(run) == "passed" else "NOTHING FAILED, BUT NOT ALL IS SETTLED"


def overall(run: Run) -> str:
    """`outcome` for the whole run."""
    if run.exit_status:
        return "failed"
    is_settled = set(run.summary) <= {*PASSED, "skipped"}
    return "passed" if is_settled and not (run.unchecked or run.checked_nothing) else "open"


def outcome(run: Run, result: Result) -> str:
    """`failed`, `passed`, or `open` for a result that proves nothing either way."""
    if result.status in run.failing:
        return "failed"
    return "passed" if result.status in PASSED else "open"


def account(result: Result) -> list[str]:
    """All that is known of a result, as lines of plain text."""
    lines = [attrs_text(result.attrs)] if result.attrs else []
    for diff in result.outputs:
        lines.append(difference(diff))
        for element in diff.worst_elements:
            cells = zip(ELEMENT_COLUMNS, element_cells(element, diff.dtype), strict=True)
            lines.append("  " + ", ".join(f"{name} {cell}" for name, cell in cells))
    if result.timing:
        cells = zip(TIMING_COLUMNS, timing_cells(result.timing), strict=True)
        figures = [f"{name} {cell}" for name, cell in cells if cell]
        lines.append(", ".join([*shapes_text(result.timing), *figures]))
    return lines + explanation(result) + ([f"rerun: {result.rerun}"] if result.rerun else [])


def failure_text(result: Result) -> str:
    """For an assertion's message."""
    lines = [f"{result.status}: {headline(result)}", *account(result)]
    return "\n".join(plain(line, lines=True) for line in lines)


def grid(
    run: Run, row_of: Callable[[Result], Row]
) -> tuple[list[str], dict[Row, list[list[Result]]]]:
    """The devices, and for each row in order the results under each device."""
    columns = {name: at for at, name in enumerate(dict.fromkeys(r.device for r in run.results))}
    rows: dict[Row, list[list[Result]]] = {}
    for result in run.results:
        rows.setdefault(row_of(result), [[] for _ in columns])[columns[result.device]].append(
            result
        )
    return list(columns), rows


def remarks(run: Run) -> list[str]:
    """What a reader must know of the run as a whole."""
    return [*run.unavailable, *run.bad_input, *gaps_text(run), *run.notes]


def gaps_text(run: Run) -> list[str]:
    return [f"not checked: {gap}" for gap in dict.fromkeys(run.unchecked)]


def means_text(run: Run) -> list[str]:
    """A benchmark's geometric means, a line for each device."""
    lines = []
    for means in run.totals.get("geometric_means", ()):
        over = counted(means["workloads"], "gradient" if means["gradients"] else "workload")
        line = f"{means['device']}, {over}: {means['share_of_copy']:.0%} of copy"
        if means["speedup"] is not None and not has_time_ratios(run):
            line += f", {means['speedup']:.2f}x the fastest other"
            if means["with_another_device"] < means["workloads"]:
                line += f" on the {means['with_another_device']} that have one"
        lines.append(line)
    return lines


def headline(result: Result) -> str:
    if result.op == "diff":
        return f"{result.case}: {result.device} against {result.against}"
    against = {None: "", "expected": " against the expected files"}.get(
        result.against, f" against {result.against}"
    )
    return f"{result.op} {case_text(result)} on {result.device}{against}"


def position_text(position: Iterable[int]) -> str:
    return f"[{', '.join(map(str, position))}]"


def value_text(value: Any, dtype: str) -> str:
    """With enough digits to tell any two values of the dtype apart."""
    digits = {"float16": 5, "bfloat16": 4, "float32": 9, "complex64": 9}.get(dtype)
    return f"{value:.{digits}g}" if digits else str(value)


def typed_value(value: Any) -> str:
    """An attribute as it would be typed after -a."""
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    if isinstance(value, float):
        return f"{value:.9g}"
    return str(value).lower() if isinstance(value, bool) else str(value)


def attrs_text(attrs: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={typed_value(value)}" for name, value in attrs.items())


def difference(diff: OutputDiff) -> str:
    if diff.problem:
        return f"{diff.name} {diff.problem}"
    text = f"{diff.name}: {diff.differing:,} of {counted(diff.compared, 'element')} differ"
    for kind, worst in (("absolute", diff.worst_absolute), ("relative", diff.worst_relative)):
        if worst:
            text += f"; worst {kind} error {worst.error:.3g} at {position_text(worst.position)}"
    return f"{text}; tolerance: {diff.tolerance}"


ELEMENT_COLUMNS = ("position", "got", "expected", "error", "allowed")


def element_cells(element: Element, dtype: str) -> tuple[str, ...]:
    return (
        position_text(element.position),
        value_text(element.actual, dtype),
        value_text(element.expected, dtype),
        f"{element.error:.3g}",
        f"{element.allowed:.2g}",
    )


def explanation(result: Result) -> list[str]:
    """Why a result is what it is, apart from its differing elements."""
    lines = [result.reason] if result.reason else []
    if result.causes:
        lines.append(f"cause: {', '.join(result.causes)}")
    if result.timing and result.timing.time_ratio:
        lines.append(f"time over that of {result.against}: {ratio_text(result.timing)}")
    if result.samples:
        lines.append(samples_text(result.samples))
    labelled = [("effect", result.effect), ("remedy", result.remedy)]
    labelled += [("blamed pass", result.blamed_pass), ("cure", "; ".join(result.cure))]
    labelled += [("warning", warning) for warning in result.warnings]
    return lines + [f"{label}: {line}" for label, line in labelled if line] + result.notes


def skip_reasons(run: Run) -> list[str]:
    """The commonest first."""
    reasons: Counter[tuple[str, str]] = Counter()
    lacking: dict[tuple[str, str], dict[str, None]] = {}
    for result in (result for result in run.results if result.status == "skipped"):
        why = str(result.reason)
        if missing := re.fullmatch(r"(.+ has no function) (\w+)", why):
            why = missing[1]
            lacking.setdefault((result.device, why), {})[missing[2]] = None
        reasons[result.device, why] += 1
    return [
        f"{n:,} skipped on {device}: {why} {', '.join(lacking.get((device, why), ()))}".rstrip()
        for (device, why), n in reasons.most_common()
    ]


FAILURE_KIND_COLUMNS = ("cause", "op", "device", "failure", "calls", "shrunk to")


def failure_kinds(run: Run) -> list[tuple[tuple[str, ...], list[Result]]]:
    """For each kind that `fuzz` found, its cells and its shrunk calls. The unexplained lead."""
    failures = {(result.op, result.device, result.case): result for result in run.failures}
    found: list[tuple[tuple[str, ...], list[Result]]] = []
    for kind in sorted(run.totals.get("failures", ()), key=lambda k: (k["cause"] or "", k["op"])):
        op, device = kind["op"], kind["device"]
        results = [failures[op, device, example["case"]] for example in kind["shrunk"]]
        wrong = next((f" in {diff.name}" for diff in results[0].outputs if not diff.matches), "")
        size = counted(min(example["elements"] for example in kind["shrunk"]), "element")
        cells = (op, device, kind["status"] + wrong, f"{kind['calls']:,}", size)
        found.append(((kind["cause"] or "unexplained", *cells), results))
    return found


def first_few(lines: list[str], most: int) -> list[str]:
    more = len(lines) - most
    return [*lines[:most], f"and {more:,} more, listed by --json"] if more > 0 else lines


def weak_passes(run: Run) -> list[str]:
    """Outputs that matched, but whose matching proves little."""
    found = (
        f"{result.op} {result.case}: {diff.name} {diff.warning}"
        for result in run.results
        for diff in result.outputs
        if diff.warning and result.status == "pass"
    )
    return list(dict.fromkeys(found))


def duration(seconds: float) -> str:
    for unit, scale in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= 0.9995 * scale:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds / 1e-6:.3g} us"


def ratio_text(timing: Timing) -> str:
    if timing.time_ratio is None:
        return ""
    estimate, low, high = timing.time_ratio
    return f"{estimate:.2f} ({low:.2f} to {high:.2f})"


TIMING_COLUMNS = ("median", "spread", "GB/s", "of copy", "vs other")


def timing_cells(timing: Timing) -> tuple[str, ...]:
    is_judged = timing.time_ratio is not None
    return (
        duration(timing.median),
        f"{timing.spread:.0%}",
        f"{timing.gb_per_second:,.{0 if timing.gb_per_second >= 100 else 1}f}",
        f"{timing.share_of_copy:.0%}",
        f"{timing.speedup:.2f}x" if timing.speedup is not None and not is_judged else "",
    )


def has_time_ratios(run: Run) -> bool:
    """Then those are the only ratios shown: a speed beside a time reads as its opposite."""
    return any(result.timing and result.timing.time_ratio for result in run.results)


def timing_columns(run: Run) -> tuple[str, ...]:
    return (*TIMING_COLUMNS[:-1], "time ratio (99%)") if has_time_ratios(run) else TIMING_COLUMNS


def timing_row(run: Run, timing: Timing) -> tuple[str, ...]:
    cells = timing_cells(timing)
    return (*cells[:-1], ratio_text(timing)) if has_time_ratios(run) else cells


def shapes_text(timing: Timing) -> list[str]:
    """Each shape once, with the first input that has it."""
    firsts = {shape: slot for slot, shape in reversed(timing.shapes.items())}
    return [
        f"{slot} {shape_text(shape)}"
        for slot, shape in timing.shapes.items()
        if firsts[shape] == slot
    ]


def axes_text(heat_map: HeatMap) -> str:
    directions = ("down", "across")[-len(heat_map.axes) :]
    return ", ".join(f"axis {a} {d}" for a, d in zip(heat_map.axes, directions, strict=True))
