"""From case folders to their checks, for the commands and the pytest plugin alike."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from oprun import cases
from oprun.checks.causes import cause_names
from oprun.checks.verify import CaseCheck, Criteria
from oprun.errors import InputError, unknown_name
from oprun.results import GAPS

if TYPE_CHECKING:
    from oprun.checks.unmapped import UnmappedCheck


def cases_under(root: Path) -> list[Path]:
    found = cases.find(root)
    if not found:
        raise InputError(f"{root} holds no case: no folder under it has a {cases.MANIFEST}")
    return found


def load_check(folder: Path, criteria: Criteria) -> "CaseCheck | UnmappedCheck":
    case = cases.load(folder)
    try:
        if case.layout is None:
            return CaseCheck(case, criteria)
        from oprun.checks.unmapped import UnmappedCheck  # other cases need no protobuf

        return UnmappedCheck(case, case.layout, criteria)
    except InputError as error:
        raise InputError(f"{folder}: {error}") from None


def known_causes(typed: Iterable[str]) -> frozenset[str]:
    """Causes and `GAPS`, from an option that may be repeated, or hold a list with commas."""
    causes = [name.strip() for entry in typed for name in entry.split(",")]
    known = [*GAPS, *cause_names()]
    for cause in causes:
        if cause not in known:
            raise unknown_name("cause", cause, known)
    return frozenset(causes)
