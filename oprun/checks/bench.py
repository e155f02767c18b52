"""Timings of one call on several devices, taken in turns beside a copy of the same bytes."""

import math
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from oprun import catalog
from oprun.cases import Case
from oprun.checks import speed_verdict
from oprun.checks.verify import CaseCheck, Criteria
from oprun.core.call import Call
from oprun.core.errors import InputError, KernelError, UnsupportedError
from oprun.core.slots import flatten
from oprun.core.tensors import OPEN
from oprun.devices.base import Device, Stopwatch, TunedDevice, by_legacy_slot, wall_clock
from oprun.results import Result, Timing

SAMPLE_SECONDS = 0.005
MOST_REPEATS_ON_CARD = 10
"""There, each repeat also pays for evicting the cache."""
SLOW_CALL_SECONDS = 0.1

# Where a buffer lies shifts all its timings alike, so only blocks, each on new buffers, are
# independent of each other. A verdict needs many blocks; a table needs only one.
TABLE_ROUNDS = 11
VERDICT_ROUNDS = 3
VERDICT_BLOCKS = 12
MOST_BLOCKS = 36


@dataclass(frozen=True)
class Contest:
    devices: Sequence[Device]
    copiers: Mapping[bool, Device]
    """Whose copy is the yardstick, by whether a device is on a card."""
    peers: Sequence[Device] = ()
    """Timed for comparison only: what goes wrong with them fails nothing."""
    against: Device | None = None
    threshold: float = 0.05
    for_baseline: bool = False
    accept: frozenset[str] = frozenset()
    """Causes of a mismatch that do not keep a device from being timed."""


class _Lane:
    """One contender, and the samples taken of it so far, by block."""

    def __init__(self, device: Device, prepare: Callable[[], Stopwatch]) -> None:
        self.device, self._prepare = device, prepare
        self._stopwatch: Stopwatch | None = None
        self.blocks: list[list[float]] = []
        self.failure: InputError | KernelError | None = None
        self._seconds = 0.0

    def start_block(self) -> None:
        self._stopwatch = None  # frees the old buffers first
        self._stopwatch = self._prepare()
        if not self.blocks:
            self._stopwatch(1)
            self._seconds = min(self._stopwatch(1), self._stopwatch(1))
        self.blocks.append([])
        self.device.come_to_rest()

    def sample(self) -> None:
        assert self._stopwatch is not None
        repeats = math.ceil(SAMPLE_SECONDS / max(self._seconds, 1e-6))
        if self.device.on_card:
            repeats = min(repeats, MOST_REPEATS_ON_CARD)
        if self._seconds < SLOW_CALL_SECONDS:
            self._stopwatch(1)  # wakes the threads, and leaves the cache as a repeat finds it
        self.blocks[-1].append(self._stopwatch(repeats))
        self.device.come_to_rest()


class Entry(NamedTuple):
    device: Device
    result: Result


def benchmark(case: Case, contest: Contest) -> list[Result]:
    """Check the call on every device, and time those that got it right."""
    if case.error is not None:
        raise InputError(f"{case.name} is a call that must be refused, so it has no timing")
    check = CaseCheck(case, Criteria(accept=contest.accept))
    entries = []
    for device in (*contest.devices, *filter(None, [contest.against]), *contest.peers):
        if device.identity == "ref" and not case.expected:
            result = Result(case.call.op, case.name, device.name, "pass")
            result.notes.append("timed but not checked: it is the reference")
        else:
            result = check.on(device)
        entries.append(Entry(device, result))
    del check  # the reference's outputs are large

    time_workload(case.call, [e for e in entries if e.result.status == "pass"], contest)
    results = [result for _, result in entries]
    if contest.against is not None:
        for result in results[: len(contest.devices)]:
            _judge(result, results[len(contest.devices)], contest.threshold)
    for result in results[len(results) - len(contest.peers) :]:
        if result.status not in ("pass", "skipped"):
            result.reason = f"not timed after a {result.status}: {result.reason or 'wrong values'}"
            result.status = "skipped"
    return results


def time_workload(call: Call, entries: Sequence[Entry], contest: Contest) -> None:
    """Fill in each result's timing. The caller has checked that the results are right."""
    nbytes = moved_bytes(call)
    lanes = [_call_lane(device, call) for device, _ in entries]
    copies = {
        on_card: _copy_lane(contest.copiers[on_card], nbytes)
        for on_card in {device.on_card for device, _ in entries}
    }
    everyone = [*lanes, *copies.values()]
    if contest.against is None and not contest.for_baseline:
        _run_block(everyone, TABLE_ROUNDS)
    else:
        for count in range(1, MOST_BLOCKS + 1):
            _run_block(everyone, VERDICT_ROUNDS)
            if count % VERDICT_BLOCKS == 0 and _is_settled(lanes, contest):
                break

    for (device, result), lane in zip(entries, lanes, strict=True):
        failure = lane.failure or copies[device.on_card].failure
        if failure is None:
            result.timing = _timing(lane.blocks, copies[device.on_card].blocks, nbytes)
            result.timing.shapes = {slot: x.shape for slot, x in call.inputs.items()}
            if device.on_card and isinstance(device, TunedDevice):
                result.timing.with_transfers = _whole_call(device, call)
        else:
            skipped = isinstance(failure, UnsupportedError)
            result.status = "skipped" if skipped else getattr(failure, "status", "error")
            result.reason = f"while being timed: {failure}"
    _rank([result for _, result in entries])


def moved_bytes(call: Call) -> int:
    """The least that any kernel must read and write."""
    unread = call.invoke(call.kernel.unread) if call.kernel.unread else ()
    read = flatten({name: x for name, x in call.tensors.items() if name not in unread})
    is_open = any(OPEN in meta.shape for meta in call.outputs.values())
    written = by_legacy_slot(call, call.compute()) if is_open else call.outputs
    return sum(tensor.nbytes for tensor in (*read.values(), *written.values()))


def _call_lane(device: Device, call: Call) -> _Lane:
    def prepare() -> Stopwatch:
        copies = {slot: array.copy() for slot, array in call.inputs.items()}
        return device.stopwatch(call.replace(inputs=copies))

    return _Lane(device, prepare)


def _copy_lane(device: Device, nbytes: int) -> _Lane:
    def prepare() -> Stopwatch:
        stopwatch = device.copy_stopwatch(nbytes)
        assert stopwatch is not None
        return stopwatch

    return _Lane(device, prepare)


def _whole_call(device: Device, call: Call) -> float:
    return wall_clock(lambda: device.run(call))(1)


def _run_block(lanes: Sequence[_Lane], rounds: int) -> None:
    for step in (_Lane.start_block, *[_Lane.sample] * rounds):
        # In a new order each time, so that nobody always follows the same neighbour.
        for lane in random.sample(lanes, len(lanes)):
            try:
                if lane.failure is None:
                    step(lane)
            except (InputError, KernelError) as error:
                lane.failure = error


def _is_settled(lanes: Sequence[_Lane], contest: Contest) -> bool:
    running = [lane for lane in lanes if lane.failure is None and lane.device not in contest.peers]
    if contest.for_baseline:
        return all(len(lane.blocks) >= 2 * VERDICT_BLOCKS for lane in running)
    if not running or running[-1].device is not contest.against:
        return True
    ratios = (_time_ratio(lane.blocks, running[-1].blocks) for lane in running[:-1])
    return all(ratio.verdict(contest.threshold) != "inconclusive" for ratio in ratios)


def _time_ratio(blocks: list[list[float]], others: list[list[float]]) -> speed_verdict.Ratio:
    return speed_verdict.paired(np.median(np.divide(blocks, others), axis=1))


def _judge(result: Result, against: Result, threshold: float) -> None:
    if result.timing is None:
        return
    result.against = against.device
    if against.timing is None:
        result.status, result.reason = "skipped", f"{against.device} has no timing to compare with"
        return
    result.timing.time_ratio = ratio = _time_ratio(result.timing.samples, against.timing.samples)
    result.status = ratio.verdict(threshold)


def _timing(blocks: list[list[float]], copy_blocks: list[list[float]], nbytes: int) -> Timing:
    first_quartile, median, third_quartile = map(float, np.percentile(blocks, [25, 50, 75]))
    return Timing(
        median=median,
        spread=(third_quartile - first_quartile) / median,
        bytes=nbytes,
        gb_per_second=nbytes / median / 1e9,
        share_of_copy=float(np.median(copy_blocks)) / median,
        samples=blocks,
        copy_samples=copy_blocks,
    )


def _rank(results: Sequence[Result]) -> None:
    timed = [(result.timing, result.device) for result in results if result.timing]
    for timing, _ in timed:
        others = [(other.median, name) for other, name in timed if other is not timing]
        if others:
            best, timing.fastest_other = min(others)
            timing.speedup = best / timing.median


def geometric_means(results: Iterable[Result]) -> list[dict[str, Any]]:
    """For each device, over its forward workloads and over its gradients."""
    groups: dict[tuple[str, bool], list[Timing]] = {}
    for result in results:
        if result.timing:
            kernel = catalog.signature(result.op).kernel
            groups.setdefault((result.device, bool(kernel.gradient_of)), []).append(result.timing)

    def mean(values: list[float]) -> float | None:
        return float(np.exp(np.mean(np.log(values)))) if len(values) else None

    return [
        {
            "device": device,
            "gradients": gradients,
            "workloads": len(timings),
            "share_of_copy": mean([timing.share_of_copy for timing in timings]),
            "speedup": mean([timing.speedup for timing in timings if timing.speedup]),
            "with_another_device": sum(timing.speedup is not None for timing in timings),
        }
        for (device, gradients), timings in groups.items()
    ]
