"""The choices of the device on whose behalf the current thread runs kernels."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple

from oprun.environment import available_cores


class JitSettings(NamedTuple):
    threads: int
    on_compile: Callable[[str | None], None] | None = None


current = ContextVar("current", default=JitSettings(available_cores()))  # noqa: B039 (immutable)
