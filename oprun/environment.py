"""The machine and the software that a result came from."""

import functools
import math
import os
import platform
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import oprun


class Quota(NamedTuple):
    """What a container, or any other cgroup, allows this process."""

    cores: float = math.inf
    memory: float = math.inf


@functools.cache
def quota() -> Quota:
    try:
        import proclimits
    except ModuleNotFoundError:  # a source tree on a borrowed card, where nothing can be installed
        return Quota()
    memory = proclimits.get_memory_budget()
    return Quota(proclimits.get_cpu_limit() or math.inf, memory.limit if memory else math.inf)


def available_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(allowed or 1, quota().cores))


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(models, platform.machine())


def describe() -> dict[str, Any]:
    return {
        "oprun": oprun.__version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "system": f"{platform.system()} {platform.machine()}",
        "host": platform.node(),
        "processor": processor(),
        "cores": os.cpu_count(),
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "devices": {},
    }
