"""From case folders to their checks, for the commands and the pytest plugin alike."""

import functools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from oprun import case_slips, cases, catalog
from oprun.checks.verify import CaseCheck, Criteria
from oprun.compare.causes import cause_names, likeness
from oprun.core.errors import InputError, unknown_name
from oprun.devices import default_device
from oprun.files.folders import entries, is_dangling, is_tensor, walk
from oprun.results import GAPS

if TYPE_CHECKING:
    from oprun.checks.unmapped import UnmappedCheck


def cases_under(root: Path) -> list[Path]:
    """Refuses the whole of `root` for one slip."""
    found, slips = survey(root)
    if slips:
        raise InputError(slips[0])
    return found


def survey(root: Path) -> tuple[list[Path], list[str]]:
    """The cases at or under `root`, and what is wrong with whatever else may have been one."""
    found = cases.find(root)
    slips = list(_slips(root, found)) if root.is_dir() else []
    if not (found or slips):
        raise InputError(f"{root} holds no case: no folder under it has a {cases.MANIFEST}")
    return found, slips


def _slips(root: Path, found: list[Path]) -> Iterator[str]:
    """Dangling links, and folders of tensors that neither are a case nor belong to one."""
    settled = set(found)
    above_cases = {parent for folder in found for parent in folder.parents}
    # Cases may share inputs through links to a folder of plain tensors.
    in_use = functools.cache(lambda: {x.resolve() for case in found for x in _tensors_under(case)})
    for at, files in walk(root):
        if at in settled or any(part.startswith(".") for part in at.relative_to(root).parts):
            continue
        held = entries(at)
        outputs = [
            path
            for path in held
            if path.name.lower() == cases.EXPECTED and path.is_dir() and not cases.find(path)
        ]
        if not outputs and settled.intersection(at.parents):
            continue  # a part of a case, which is looked at when that is loaded
        for link in filter(is_dangling, held):
            yield f"{link} is a link to {link.readlink()}, which is not there"
        tensors = {path.resolve() for path in held if is_tensor(path) and path.exists()}
        is_near_miss = any(name.lower().startswith("case.") for name in files)
        is_data = at in above_cases or (tensors and tensors & in_use())
        if any(map(_tensors_under, outputs)) or (tensors and (is_near_miss or not is_data)):
            settled.add(at)
            yield case_slips.why_not_a_case(at, files)


def _tensors_under(folder: Path) -> list[Path]:
    paths = (at / name for at, files in walk(folder) for name in files)
    return [path for path in paths if is_tensor(path) and path.exists()]


def load_check(folder: Path, criteria: Criteria) -> "CaseCheck | UnmappedCheck":
    case = cases.load(folder)
    try:
        if case.call.mapping is not None:
            return CaseCheck(case, criteria)
        from oprun.checks.unmapped import UnmappedCheck  # other cases need no protobuf

        return UnmappedCheck(case, criteria)
    except InputError as error:
        raise InputError(f"{folder}: {error}") from None


def default_device_for(folder: Path) -> str:
    """Where a case runs if no device is named."""
    op = cases.read_manifest(folder)["op"]
    return default_device(catalog.signature(op).kernel) if catalog.has(op) else "ref"


def known_causes(typed: Iterable[str]) -> frozenset[str]:
    """Causes and `GAPS`, from an option that may be repeated, or hold a list with commas."""
    causes = [name.strip() for entry in typed for name in entry.split(",")]
    known = [*GAPS, *cause_names(), *likeness.NAMES]
    for cause in causes:
        if cause not in known and cause.startswith(likeness.PREFIX):
            raise InputError(f"{cause} is not measured; choose from {', '.join(likeness.NAMES)}")
        if cause not in known:
            raise unknown_name("cause", cause, known)
    return frozenset(causes)
