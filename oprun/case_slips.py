"""Slips in case folders, each of which would leave something unchecked with nothing said."""

import difflib
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from numpy.lib.format import MAGIC_PREFIX

from oprun.core.errors import InputError
from oprun.files.folders import entries, is_dangling, is_tensor

EXPECTED = "expected"
_MAY_HAVE_NO_OUTPUTS = re.compile(r"with seeded values$|; found by oprun fuzz ")
"""The `source` of what `scan` and `fuzz` saved before cases listed their expected files."""


def expected_files(folder: Path) -> list[Path]:
    """Misplaced ones are refused, or the case would quietly be compared with `ref`."""
    inside = entries(folder)
    places = [at for at in inside if at.name.lower() == EXPECTED]
    for at in () if places else filter(Path.is_dir, inside):
        held = entries(at)
        if any(map(is_tensor, held)) and not any(p.suffix.lower() == ".toml" for p in held):
            raise InputError(f"{at} is not read; if it holds the outputs, name it {EXPECTED}")
    files = [path for at in places for path in entries(at)]
    if places and not any(map(is_tensor, files)):
        if files:
            raise InputError(f"{files[0]} is not named as an expected output must be: SLOT.npy")
        raise InputError(f"{places[0]} is empty; put the expected outputs back, as SLOT.npy")
    for path in _unread(files):
        if is_dangling(path) or _holds_tensors(path):
            raise InputError(f"{path} is not named as an expected output must be: SLOT.npy")
    return files


def refuse_misnamed(paths: Collection[Path], slots: Iterable[str]) -> None:
    """A file such as `Value.np` would leave its slot empty."""
    by_lower_case = {slot.lower(): slot for slot in slots}
    for path in _unread(paths):
        if path.is_dir():
            continue
        if slot := by_lower_case.get(_slot_name(path).partition(".")[0]):
            raise InputError(f"{path} is not read; if it holds {slot}, name it {slot}.npy")


def promises_outputs(manifest: Mapping[str, Any]) -> bool:
    """Whether the case says where its expected values came from, and not which it has."""
    source = manifest.get("source")
    return bool(source) and not (
        {EXPECTED, "error"} & manifest.keys() or _MAY_HAVE_NO_OUTPUTS.search(str(source))
    )


def refuse_lost_outputs(folder: Path, manifest: Mapping[str, Any], found: Collection[str]) -> None:
    for slot in manifest.get(EXPECTED, ()):
        if not isinstance(slot, str) or slot not in found:
            raise InputError(
                f"{folder / EXPECTED}/{slot}.npy is missing, and the case lists it as expected"
            )
    if promises_outputs(manifest) and not found:
        raise InputError(
            f"{folder / EXPECTED} is missing, and the case names a source for it; put it back, "
            f"or write {EXPECTED} = [] in case.toml to compare with ref"
        )


def why_not_a_case(folder: Path, files: Collection[str]) -> str:
    """For a folder that has tensors and no manifest."""
    others = {name.lower(): name for name in sorted(files) if not is_tensor(Path(name))}
    near = [name for name in others if name.endswith(".toml") and not name.startswith(".")]
    if near := near or difflib.get_close_matches("case.toml", others):
        return (
            f"{folder / others[near[0]]} is not read; if it describes the case, name it case.toml"
        )
    return f"{folder} holds tensors but no case.toml; add one, or move the folder out of the suite"


def _unread(paths: Collection[Path]) -> list[Path]:
    """What is neither a tensor nor a companion of one, as `Out.npy.bak` is of `Out.npy`."""
    read = {_slot_name(path) for path in paths if is_tensor(path)}
    return [path for path in paths if _slot_name(path) not in read]


def _slot_name(path: Path) -> str:
    """In lower case, and with its number if it is one of a list."""
    return re.split(r"\.(?!\d)|[ ,~]|.np[yz]", path.name.lower())[0]


def _holds_tensors(path: Path) -> bool:
    if path.is_dir():
        return any(map(is_tensor, entries(path)))
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return file.read(len(MAGIC_PREFIX)) == MAGIC_PREFIX
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
