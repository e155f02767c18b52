"""`oprun bench all`, scaled past the L2 cache and spread over processes to fit the card check.

`ref` is slow at these sizes, so `check` works on many workloads at once. `measure` then builds
several at once but times one at a time.
"""

import contextlib
import functools
import math
import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from typing import Any, NamedTuple

import numpy as np

from oprun import catalog
from oprun.cases import Case
from oprun.checks import bench, workloads
from oprun.checks.calls import forward_kernel
from oprun.checks.verify import CaseCheck
from oprun.core.errors import DeviceError, KernelError
from oprun.devices import Device, open_device
from oprun.results import Result

from .card_report import DTYPES, PEERS

LEAST_BYTES = 256_000_000
"""That a call reads and writes: five times an H100's L2 cache."""

_SPAWN = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
_card_lock: Any = None


class Job(NamedTuple):
    kernel: str
    workload: int
    dtype: str

    def __str__(self) -> str:
        return f"{self.kernel} {self.workload} {self.dtype}"

    def build(self, scale: int) -> Case:
        case = workloads.built_in([self.kernel], [np.dtype(self.dtype)], scale)[
            self.workload
        ].build()
        assert case is not None
        return case

    def scaled(self) -> tuple[str, int, Case]:
        """The workload's name, the scale that it needs, and the call at that scale."""
        base = self.build(scale=1)
        scale = math.ceil(LEAST_BYTES / bench.moved_bytes(base.call))
        return base.name.removesuffix(f" {self.dtype}"), scale, self.build(scale)


class Outcomes(NamedTuple):
    """A job that the time did not suffice for is in neither."""

    done: list[Any]
    faults: list[str]


def jobs() -> list[Job]:
    """Each kernel and its first gradient; a double grad is its forward kernel again."""
    return [
        Job(kernel.name, number, dtype)
        for kernel in sorted(
            filter(catalog.is_tuned, catalog.kernels().values()), key=lambda k: bool(k.gradient_of)
        )
        if kernel.gradient_of in (None, forward_kernel(kernel).name)
        for number in range(len(forward_kernel(kernel).workloads))
        for dtype in DTYPES
        if np.dtype(dtype) in kernel.dtypes
    ]


@functools.cache
def _contenders() -> list[Device]:
    devices = [open_device("gpu")]
    for peer in PEERS:
        with contextlib.suppress(DeviceError):
            devices.append(open_device(peer))
    return devices


def check(job: Job) -> str:
    *_, case = job.scaled()
    with open_device("gpu") as gpu:
        result = CaseCheck(case).on(gpu)
    if result.status != "pass":
        raise KernelError(f"{result.status}: {result.reason or result.outputs}")
    return str(job)


def measure(job: Job) -> dict[str, Any]:
    name, scale, case = job.scaled()
    devices = _contenders()
    results = [Result(case.call.op, name, device.name, "pass") for device in devices]
    entries = list(map(bench.Entry, devices, results))
    with _card_lock:
        bench.time_workload(case.call, entries, bench.Contest(devices, {True: devices[0]}))
    ours = results[0].timing
    if ours is None:
        raise KernelError(results[0].reason)
    return {
        "job": str(job),
        "workload": name,
        "dtype": job.dtype,
        "gradient": case.call.kernel.gradient_of is not None,
        "scale": scale,
        "bytes": ours.bytes,
        "share_of_copy": round(ours.share_of_copy, 4),
        "seconds": {r.device: round(r.timing.median, 8) for r in results if r.timing},
        "not_timed": {r.device: r.reason for r in results if not r.timing},
    }


def _share_lock(lock: object) -> None:
    global _card_lock
    _card_lock = lock


def spread(
    work: Callable[[Job], Any], chosen: Sequence[Job], processes: int, seconds: float
) -> Outcomes:
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(processes, _SPAWN, _share_lock, (_SPAWN.Lock(),)) as pool:
        futures = {pool.submit(work, job): job for job in chosen}
        try:
            in_time = wait(futures, seconds).done
        finally:
            # A pool cannot stop a job that has begun, but gives up the rest once a worker dies.
            for worker in set(multiprocessing.active_children()) - others:
                worker.kill()
    ended = [future for future in futures if future in in_time]
    return Outcomes(
        [future.result() for future in ended if not future.exception()],
        [f"{futures[f]}: {f.exception()!r:.300}" for f in ended if f.exception()],
    )
