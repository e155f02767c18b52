"""An earlier run's report must not speak for a run that never gets to write its own."""

import contextlib
import importlib
import re
from collections.abc import Sequence
from pathlib import Path

import oprun
from oprun.core.errors import InputError

from .session import INPUT_SUFFIXES, REPORT_FORMATS, STANDARD_OUTPUT

_OPENING = re.compile(
    rb'\s*\{\s*"format": ?\d|<\?xml[^>]*>\s*<testsuites name="oprun |## oprun '
    rb"|<!doctype html>.*<title>oprun report</title>",
    re.DOTALL,
)
_KINDS = {f"--{kind}": kind for kind in REPORT_FORMATS}


def withdraw(arguments: Sequence[str]) -> None:
    """Replace each report that these arguments would write with one that fails.

    This reads the raw words, since it has to hold when they cannot be parsed. So it touches only
    what is known for a report of oprun's, and none that another argument names, such as a baseline.
    """
    if {"-h", "--help", "--version"} & set(arguments):
        return
    reports: list[tuple[str, Path]] = []
    others: list[str] = []
    words = iter(arguments)
    for word in words:
        flag, equals, value = word.partition("=")
        if flag in _KINDS:
            reports.append((_KINDS[flag], Path(value if equals else next(words, ""))))
        else:
            others += [word, value]
    for kind, path in reports:
        if _is_report(path) and not any(_is_same_file(path, word) for word in others):
            _replace(path, kind, command=others[0] if others else "")


def _is_report(path: Path) -> bool:
    with contextlib.suppress(OSError):
        if path != STANDARD_OUTPUT and path.suffix.lower() not in INPUT_SUFFIXES and path.is_file():
            with path.open("rb") as file:
                return _OPENING.match(file.read(1024)) is not None
    return False


def _is_same_file(path: Path, word: str) -> bool:
    try:
        return path.samefile(word)
    except OSError:
        return False


def _replace(path: Path, kind: str, command: str) -> None:
    from oprun.files.atomic import write_text
    from oprun.reports.wording import plain
    from oprun.results import Run

    run = Run(
        command if re.fullmatch(r"[\w-]+", plain(command)) else "",
        environment={"oprun": oprun.__version__, "devices": {}},
        unchecked=["anything (the command did not finish)"],
    )
    try:
        write_text(path, importlib.import_module(f"oprun.reports.{kind}").render(run))
    except InputError:  # a full disk, say, which the run reports when its own turn comes
        with contextlib.suppress(OSError):
            path.resolve().unlink()
