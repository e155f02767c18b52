"""Progress on standard error: a bar on a terminal, and nothing in a log."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sized
from typing import TYPE_CHECKING, Self, TypeVar

if TYPE_CHECKING:
    import rich.progress

T = TypeVar("T")


class Progress:
    def __init__(self) -> None:
        self._bars: rich.progress.Progress | None = None
        self._compile_task: rich.progress.TaskID | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bars is not None:
            self._bars.stop()

    def track(self, items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
        if not sys.stderr.isatty():
            yield from items
            return
        bars = self._started()
        task = bars.add_task(description, total=len(items) if isinstance(items, Sized) else total)
        try:
            for item in items:
                yield item
                bars.advance(task)
        finally:
            bars.remove_task(task)

    def compiling(self, what: str | None) -> None:
        if not sys.stderr.isatty():
            return
        bars = self._started()
        if self._compile_task is not None:
            bars.remove_task(self._compile_task)
        description = f"compiling {what} (first use only)"
        self._compile_task = None if what is None else bars.add_task(description, total=None)

    def _started(self) -> rich.progress.Progress:
        if self._bars is None:
            from rich import progress

            from oprun.reports.terminal import make_console

            self._bars = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(20),
                progress.TaskProgressColumn(),
                progress.TimeElapsedColumn(),
                console=make_console(stderr=True),
                transient=True,
                refresh_per_second=2,
                redirect_stdout=False,
            )
            self._bars.start()
        return self._bars
