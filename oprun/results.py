"""The records that checks produce and that every report reads. Field names are JSON keys."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

FORMAT = 1
FAILED = ("mismatch", "error", "crash", "timeout")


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
    warning: str | None = None
    """Why a pass would prove little."""

    @property
    def matches(self) -> bool:
        return self.problem is None and self.differing == 0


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
    rerun: str | None = None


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

    @property
    def summary(self) -> dict[str, int]:
        return tally(self.results)

    @property
    def exit_status(self) -> int:
        if self.unavailable:
            return 3
        if self.bad_input:
            return 2
        summary = self.summary
        return int(any(status in summary for status in FAILED) or "pass" not in summary)


def tally(results: Iterable[Result]) -> dict[str, int]:
    return dict(Counter(result.status for result in results))
