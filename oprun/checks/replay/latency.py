"""How long a served model takes, on both sides in turn."""

import math
import statistics

from oprun.checks import speed_verdict
from oprun.devices.base import Stopwatch
from oprun.results import Latency

THRESHOLD = 0.05
ROUNDS = 12
BUDGET_SECONDS = 3.0
SAMPLE_SECONDS = 0.002


def measure(old: Stopwatch | None, new: Stopwatch) -> Latency:
    """A slow model gets fewer rounds, and then the verdict `inconclusive`."""
    watches = [new] if old is None else [new, old]
    once = [watch(1) for watch in watches]
    repeats = math.ceil(SAMPLE_SECONDS / max(once))
    rounds = min(int(BUDGET_SECONDS / (sum(once) * repeats)), ROUNDS)
    times = [[seconds] for seconds in once]
    for turn in range(1, rounds):
        for watch, taken in list(zip(watches, times, strict=True))[:: -1 if turn % 2 else 1]:
            taken.append(watch(repeats))
    if old is None:
        return Latency(None, statistics.median(times[0]))
    ratio = speed_verdict.paired([ours / theirs for ours, theirs in zip(*times, strict=True)])
    after, before = map(statistics.median, times)
    return Latency(before, after, ratio, ratio.verdict(THRESHOLD))
