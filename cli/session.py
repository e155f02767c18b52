"""What every checking command does around its own work: devices, progress, reports, exit status."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from oprun.checks.context import Context
from oprun.core.errors import DeviceError, InputError

from . import options
from .progress import Progress

if TYPE_CHECKING:
    from rich.console import Console

    from oprun.results import Run

T = TypeVar("T")
REPORT_FORMATS = ("json", "junit", "markdown", "html")
STANDARD_OUTPUT = Path("-")
INPUT_SUFFIXES = (".npy", ".npz", ".toml", ".py", ".pdmodel", ".pdiparams")


def complain(message: str) -> None:
    from oprun.reports.wording import plain

    click.echo(f"oprun: {plain(message)}", err=True)


def refuse_input_name(path: Path) -> None:
    """`oprun diff --json a.npy b.npy c.npy` is a slip, and must not cost the user a.npy."""
    if path.suffix.lower() in INPUT_SUFFIXES:
        raise InputError(f"{path} is named like an input, so no report is written to it")


def deliver(path: Path, content: str) -> None:
    from oprun.files.atomic import write_text

    if path == STANDARD_OUTPUT:
        click.echo(content, nl=False)
    else:
        write_text(path, content)


def describe(
    document: dict[str, Any], json_path: Path | None, show: Callable[[Console, Any], None]
) -> None:
    """The output of a command that describes something and checks nothing."""
    from oprun.reports import json, terminal
    from oprun.results import FORMAT

    if json_path is not None:
        refuse_input_name(json_path)
        deliver(json_path, json.dumps({"format": FORMAT} | document))
    if json_path != STANDARD_OUTPUT:
        show(terminal.make_console(), document)


def take_reports(given: dict[str, Any]) -> dict[str, Path]:
    """Remove the report options from a command's arguments, and give those in use by format."""
    paths = {kind: given.pop(f"{kind}_path") for kind in REPORT_FORMATS}
    reports = {kind: path for kind, path in paths.items() if path is not None}
    if len(set(reports.values())) < len(reports):
        raise InputError("two reports would go to one place; give each its own file")
    for path in reports.values():
        refuse_input_name(path)
        if path.is_file() and any(map(path.samefile, _files_named(given))):
            raise InputError(f"{path} is an input of this command, so no report is written to it")
    return reports


def _files_named(given: dict[str, Any]) -> list[Path]:
    paths = [value for value in given.values() if isinstance(value, Path)]
    paths += [Path(typed.partition("=")[2]).expanduser() for typed in given.get("typed_inputs", ())]
    return [path for path in paths if path.is_file()]


class Session(Context):
    """One run of a checking command. The command adds to `run` and calls `show`."""

    def __init__(
        self,
        reports: dict[str, Path],
        threads: int | None = None,
        timeout: float = options.TIMEOUT,
        show_stderr: bool = False,
    ) -> None:
        self.progress = Progress()
        command = click.get_current_context().command.name or ""
        super().__init__(command, threads, timeout, self.progress.compiling, show_stderr)
        self._reports = reports
        self._render: Callable[[Console, Run], None] | None = None

    def track(self, items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
        return self.progress.track(items, description, total)

    def show(self, render: Callable[[Console, Run], None]) -> None:
        """How the terminal shows the run, once the command has returned."""
        self._render = render

    def perform(self, work: Callable[[], None]) -> int:
        try:
            with contextlib.closing(self), self.progress:
                work()
        except InputError as error:
            self.run.bad_input.append(str(error))
        except DeviceError as error:
            self.run.unavailable.append(str(error))
        except MemoryError:
            self.run.bad_input.append("out of memory; try smaller tensors or a larger machine")
        for kind, path in self._reports.items():
            try:
                deliver(path, importlib.import_module(f"oprun.reports.{kind}").render(self.run))
            except InputError as error:
                self.run.bad_input.append(str(error))
        problems = [*self.run.unavailable, *self.run.bad_input]
        quiet = STANDARD_OUTPUT in self._reports.values() or (problems and not self.run.results)
        if self._render and not quiet:
            from oprun.reports.terminal import make_console

            self._render(make_console(), self.run)
        for problem in dict.fromkeys(problems):
            complain(problem)
        return self.run.exit_status


def with_session(*, devices: bool = True) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Put last among a command's decorators. Adds the report options and passes a `Session`.

    With `devices`, it adds --threads, --timeout and --show-stderr too.
    """

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run(threads: int | None = None, timeout: float = options.TIMEOUT, **given: Any) -> None:
            show_stderr = given.pop("show_stderr", False)
            session = Session(take_reports(given), threads, timeout, show_stderr)
            sys.exit(session.perform(lambda: command(session, **given)))

        with_reports = options.reports(run)
        return options.device_settings(with_reports) if devices else with_reports

    return decorate
