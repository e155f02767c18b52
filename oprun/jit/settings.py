"""The choices of the device on whose behalf the current thread runs kernels."""

import os
from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class JitSettings(NamedTuple):
    threads: int
    on_compile: Callable[[str | None], None] | None = None


current = ContextVar("current", default=JitSettings(available_cores()))  # noqa: B039 (immutable)
