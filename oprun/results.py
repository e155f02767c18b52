"""The records that checks produce and that every report reads. Field names are JSON keys."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

FORMAT = 1
PASSED = ("pass", "same", "faster")
FAILED = ("mismatch", "error", "crash", "timeout")
WORST_FIRST = (
    *FAILED,
    *("slower", "changed", "missing", "invalid"),
    *("conditional", "uncovered", "inconclusive", "skipped"),
    *PASSED,
)
"""Every status, in the order in which reports count them."""
GAPS = ("skipped", "uncovered")
"""What `--accept` takes beside causes."""


@dataclass(frozen=True)
class Element:
    """One element, as both sides have it."""

    position: tuple[int, ...]
    actual: Any
    expected: Any
    error: float | int
    allowed: float


@dataclass(frozen=True)
class Extreme:
    error: float | int
    position: tuple[int, ...]


@dataclass(frozen=True)
class HeatMap:
    """Where a tensor differs, seen along the one or two axes that show it best."""

    axes: tuple[int, ...]
    cells: list[list[float]]
    """By row, the share of each cell's elements that differ. With one axis there is one row."""


@dataclass
class OutputDiff:
    """One output against what was expected of it."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    tolerance: str = "exact"
    problem: str | None = None
    """Why the values could not be compared, which is a mismatch."""
    compared: int = 0
    finite: int = 0
    differing: int = 0
    worst_absolute: Extreme | None = None
    worst_relative: Extreme | None = None
    worst_elements: list[Element] = field(default_factory=list)
    """Of those that differ, worst first."""
    heat_map: HeatMap | None = None
    warning: str | None = None
    """Why a pass would prove little."""

    @property
    def matches(self) -> bool:
        return self.problem is None and self.differing == 0


@dataclass
class Timing:
    """One workload on one device. Times are seconds for one call."""

    median: float
    spread: float
    """The interquartile range, as a share of the median."""
    bytes: int
    """Of the inputs that the kernel must read, and the outputs."""
    gb_per_second: float
    share_of_copy: float
    samples: list[list[float]]
    """By block; each block has buffers of its own."""
    copy_samples: list[list[float]]
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """Of the inputs, by legacy slot."""
    with_transfers: float | None = None
    """On a GPU, the whole call from and to host memory."""
    speedup: float | None = None
    """The time of the fastest other device, over this one's."""
    fastest_other: str | None = None
    time_ratio: tuple[float, float, float] | None = None
    """This time over that of `against`: the estimate, and its confidence interval's two ends."""


@dataclass
class SampleTally:
    """One output of a model, over many inputs."""

    count: int = 0
    failing: int = 0
    worst: str | None = None
    """The sample that the result shows."""
    top_class_changes: int | None = None
    """In how many samples some row's largest score moved. None if the output has no scores."""


@dataclass
class Latency:
    """Median seconds for one call of a model, from arrays to arrays."""

    old: float | None
    new: float
    time_ratio: tuple[float, float, float] | None = None
    verdict: str | None = None
    """As `bench` gives it."""


@dataclass
class RouteVerdict:
    """A model on one route: a row of the grid."""

    route: str
    against: str
    """The route that the old side ran."""
    status: str = "skipped"
    blamed_pass: str | None = None
    latency: Latency | None = None


@dataclass
class Result:
    """One case on one device."""

    op: str
    case: str
    device: str
    status: str
    against: str | None = None
    """A device, or `expected` for the case's files."""
    reason: str | None = None
    cause: str | None = None
    causes: list[str] = field(default_factory=list)
    attrs: dict[str, Any] = field(default_factory=dict)
    """By legacy name, with defaults filled in."""
    outputs: list[OutputDiff] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    must_refuse: bool = False
    """Whether the call is invalid, so that passing compares no value."""
    folder: str | None = None
    """The case's, where it has one."""
    rerun: str | None = None
    timing: Timing | None = None
    effect: str | None = None
    """How large a release's change is."""
    remedy: str | None = None
    """How to keep the old result."""
    warnings: list[str] = field(default_factory=list)
    route: str | None = None
    """How the model was served, for a result of a whole model."""
    by_route: dict[str, str] = field(default_factory=dict)
    """For a scanned op, its status on each route. `status` is the worst of them."""
    blamed_pass: str | None = None
    cure: list[str] = field(default_factory=list)
    """Lines for the predictor's `config`, which were run and gave the old answer."""
    samples: SampleTally | None = None


@dataclass
class Run:
    """All that one command found."""

    command: str
    results: list[Result] = field(default_factory=list)
    environment: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    bad_input: list[str] = field(default_factory=list)
    """What could not be checked because a file or call is not valid."""
    unavailable: list[str] = field(default_factory=list)
    """Why devices that the user named could not be used."""
    unchecked: list[str] = field(default_factory=list)
    """What was asked for and not checked, as phrases that can follow "not checked:"."""
    accepted: frozenset[str] = frozenset()
    """What `--accept` named. With `skipped`, what was not checked does not fail the run."""
    totals: dict[str, Any] = field(default_factory=dict)
    """Figures for the whole run, such as geometric means."""
    failing: tuple[str, ...] = FAILED
    """The statuses that fail this command. Those neither here nor in `PASSED` prove nothing."""

    @property
    def routes(self) -> list[RouteVerdict]:
        return list(self.totals.get("routes", ()))

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.status in self.failing]

    @property
    def checked_nothing(self) -> bool:
        """Refusing the invalid calls does not make up for skipping all the valid ones."""
        valid = [result for result in self.results if not result.must_refuse]
        return not self.failures and all(r.status == "skipped" for r in valid or self.results)

    @property
    def fails_for_gaps(self) -> bool:
        return (bool(self.unchecked) or self.checked_nothing) and "skipped" not in self.accepted

    @property
    def summary(self) -> dict[str, int]:
        """The count of each status, with those that fail this run first."""
        counts = tally(self.results).items()
        return dict(sorted(counts, key=lambda entry: entry[0] not in self.failing))

    @property
    def exit_status(self) -> int:
        if self.unavailable:
            return 3
        if self.bad_input:
            return 2
        return int(bool(self.failures) or self.fails_for_gaps)


def tally(results: Iterable[Result]) -> dict[str, int]:
    counts = Counter(result.status for result in results)
    return {status: counts[status] for status in sorted(counts, key=WORST_FIRST.index)}
