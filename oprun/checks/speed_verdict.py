"""Whether one set of timings is slower than another. docs/performance.md gives the method."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oprun.core.tensors import Array

_Z_99_PERCENT = 2.576


class Ratio(NamedTuple):
    """One time over another, with a 99% confidence interval."""

    estimate: float
    low: float
    high: float

    def verdict(self, threshold: float) -> str:
        """`threshold` is the share, such as 0.05, under which a difference does not count."""
        slower, faster = 1 + threshold, 1 / (1 + threshold)
        if self.low > slower:
            return "slower"
        if self.high < faster:
            return "faster"
        return "same" if faster <= self.low and self.high <= slower else "inconclusive"

    def or_else(self, other: "Ratio") -> "Ratio":
        """The interval that holds whichever of the two is the right way to look at it."""
        return Ratio(self.estimate, min(self.low, other.low), max(self.high, other.high))


def paired(ratios: Sequence[float] | Array) -> Ratio:
    """From independent ratios of times taken side by side (Wilcoxon's signed ranks)."""
    logs, n = np.log(ratios), len(ratios)
    pair_means = (np.add.outer(logs, logs) / 2)[np.triu_indices(n)]
    return _middle(pair_means, variance=n * (n + 1) * (2 * n + 1) / 24)


def unpaired(times: Sequence[float] | Array, others: Sequence[float] | Array) -> Ratio:
    """From times taken in two different runs (Mann and Whitney's ranks)."""
    n, m = len(times), len(others)
    differences = np.subtract.outer(np.log(times), np.log(others)).ravel()
    return _middle(differences, variance=n * m * (n + m + 1) / 12)


def _middle(logs: Array, variance: float) -> Ratio:
    """Ranks, unlike a mean, are not thrown by the odd sample that something interrupted."""
    ordered = np.exp(np.sort(logs))
    cut = math.floor(len(ordered) / 2 - _Z_99_PERCENT * math.sqrt(variance) - 0.5)
    if cut < 0:
        return Ratio(float(np.median(ordered)), 0.0, math.inf)
    return Ratio(float(np.median(ordered)), float(ordered[cut]), float(ordered[-1 - cut]))
