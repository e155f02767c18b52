"""Files against files, with no op to say what they hold."""

from pathlib import Path
from typing import NamedTuple

from oprun.compare.outputs import compare
from oprun.core.errors import InputError
from oprun.core.tolerance import SELECTED, Override
from oprun.files import npy
from oprun.files.folders import is_dangling, is_tensor, walk
from oprun.results import Result


class Pair(NamedTuple):
    name: str
    actual: Path
    expected: Path
    in_folders: bool = False


def file_pairs(actual: Path, expected: Path) -> list[Pair]:
    if not (actual.is_dir() or expected.is_dir()):
        return [Pair(actual.name, actual, expected)]
    for path in (actual, expected):
        if not path.is_dir():
            raise InputError(f"{path} is not a folder; give two files or two folders")
    names = {
        at.relative_to(root) / name
        for root in (actual, expected)
        for at, files in walk(root)
        for name in files
        if is_tensor(Path(name)) or is_dangling(at / name)
    }
    if not names:
        raise InputError(f"neither {actual} nor {expected} holds a .npy file")
    return [Pair(str(name), actual / name, expected / name, True) for name in sorted(names)]


def diff_files(pair: Pair, override: Override | None, *, bfloat16: bool, any_dtype: bool) -> Result:
    result = Result("diff", pair.name, str(pair.actual), "mismatch", str(pair.expected))
    for link in filter(is_dangling, (pair.actual, pair.expected)):
        raise InputError(f"{link} is a link to {link.readlink()}, which is not there")
    for path in (pair.actual, pair.expected):
        if pair.in_folders and not path.exists():
            result.reason = f"{path} is missing"
            return result
    actual, expected = (npy.view(path, bfloat16=bfloat16) for path in (pair.actual, pair.expected))
    diff = compare(
        Path(pair.name).stem, actual, expected, override or SELECTED, any_dtype=any_dtype
    )
    result.outputs = [diff]
    if diff.matches:
        result.status = "pass"
    if actual.dtype.name != expected.dtype.name:
        advice = "" if any_dtype else "; --any-dtype compares the values all the same"
        result.notes.append(f"the dtypes are {actual.dtype.name} and {expected.dtype.name}{advice}")
    return result
