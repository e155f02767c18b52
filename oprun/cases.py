"""Cases: folders that hold one call of one legacy op. docs/formats.md describes them."""

import contextlib
import os
import re
import shutil
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from importlib import resources
from numbers import Real
from pathlib import Path
from typing import Any

from oprun import case_slips, catalog
from oprun.core import limits
from oprun.core.call import Call
from oprun.core.errors import InputError, unknown_name
from oprun.core.tensors import BFLOAT16, Array
from oprun.core.tolerance import Override
from oprun.files import npy
from oprun.files.atomic import staged
from oprun.files.folders import entries, is_tensor, walk

FORMAT = 1
MANIFEST = "case.toml"
EXPECTED = case_slips.EXPECTED
EARLIER = "earlier"
_EARLIER_KEY_TYPES: dict[str, type] = {"op": str, "attrs": dict, "lod": dict, "bfloat16": list}
_MANIFEST_NAMES = (MANIFEST, f"{MANIFEST}.txt")  # as Notepad saves it
_TOML_REMINDER = 'values are written as true, "max" or [3, 3]'
_TOML_TYPES: dict[type, str] = {
    int: "a number",
    str: "text in quotes",
    list: "a list",
    dict: "a table",
}
_TOML_TYPES |= {Real: "a number", bool: "true or false"}
_KEY_TYPES: dict[str, type] = {
    "format": int,
    "op": str,
    "source": str,
    "error": str,
    "expected": list,
    "ignored": list,
    "rtol": Real,
    "atol": Real,
    "any_dtype": bool,
    "backward_of": str,
    "bfloat16": list,
    "attrs": dict,
    "outputs": list,
    "attr_kinds": dict,
    "in_place": dict,
    "lod": dict,
    "earlier": list,
}
_SAVED_OP_KEYS = ("attr_kinds", "in_place")
_UNMAPPED_KEYS = (*_SAVED_OP_KEYS, "any_dtype", "backward_of")


@dataclass(frozen=True)
class Case:
    name: str
    call: Call
    expected: Mapping[str, Array] = field(default_factory=dict)
    source: str = ""
    """Where the expected values came from."""
    error: str | None = None
    """Why the call must be refused, if it must."""
    folder: Path | None = None
    expects_all: bool = False
    """Whether an output with no expected value has lost its file."""
    earlier: tuple[Call, ...] = ()
    """Calls to make first, for a fault that shows only after them."""
    tolerance: Override | None = None
    """The case's own, in place of the op's."""
    ignored: tuple[str, ...] = ()
    """The outputs that are not to be compared."""
    any_dtype: bool = False
    """For an op with no mapping: whether only the expected values count, and not their dtype."""
    backward_of: str | None = None
    """The op whose backward pass Paddle is to run, for a gradient that has no mapping."""


def bundled_folder() -> Path:
    return Path(str(resources.files("oprun.fixtures")))


def find(root: Path) -> list[Path]:
    """The case folders at or under `root`, sorted."""
    if root.name.lower() in _MANIFEST_NAMES and root.is_file():
        return [root.parent]
    if not root.is_dir():
        raise InputError(f"{root} is not a folder")
    return [at for at, files in walk(root) if any(f.lower() in _MANIFEST_NAMES for f in files)]


def manifest_path(folder: Path) -> Path:
    """Where the case's manifest is, or else where it should be."""
    if not (folder / MANIFEST).exists() and folder.is_dir():
        for path in entries(folder):
            if path.name.lower() in _MANIFEST_NAMES:
                return path
    return folder / MANIFEST


def name_of(folder: Path) -> str:
    return Path(os.path.abspath(folder)).name  # noqa: PTH100 (a link keeps its own name)


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > limits.MANIFEST_BYTES:
            most = limits.MANIFEST_BYTES >> 20
            raise InputError(f"{path} is larger than {most} MiB; tensors belong in .npy files")
        if not path.is_file():
            raise InputError(f"{path} is not an ordinary file")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}; {_TOML_REMINDER}") from None


def read_manifest(folder: Path) -> dict[str, Any]:
    path = manifest_path(folder)
    manifest = _read_toml(path)
    if manifest.get("format", FORMAT) != FORMAT:
        raise InputError(
            f"{path} has format {manifest['format']!r}, but only {FORMAT} is known; upgrade oprun"
        )
    for key, value in manifest.items():
        if key not in _KEY_TYPES:
            problem = unknown_name("key", key, _KEY_TYPES)
            raise InputError(f"{path}: {problem} (attributes go under [attrs])")
        if not isinstance(value, _KEY_TYPES[key]) or (value is True and _KEY_TYPES[key] is Real):
            raise InputError(f"{path}: {key} must be {_TOML_TYPES[_KEY_TYPES[key]]}, not {value!r}")
    if "op" not in manifest:
        raise InputError(f'{path} names no op; add a line such as op = "pool2d"')
    if "outputs" not in manifest and (stray := [key for key in _UNMAPPED_KEYS if key in manifest]):
        raise InputError(f"{path}: {stray[0]} is only for a case that lists its outputs")
    return manifest


def load(folder: Path) -> Case:
    manifest = read_manifest(folder)
    marked = manifest.get("bfloat16", [])

    def tensors(paths: Iterable[Path]) -> dict[str, Array]:
        by_slot: dict[str, Array] = {}
        for path in filter(is_tensor, paths):
            if path.stem in by_slot:
                raise InputError(f"{path.parent} has two files for {path.stem}; remove one")
            by_slot[path.stem] = npy.load(path, bfloat16=path.stem in marked)
        return by_slot

    inputs = tensors(entries(folder))
    expected_files = case_slips.expected_files(folder)
    expected = tensors(expected_files)
    try:
        call = _call(manifest, inputs)
        earlier = _earlier_calls(folder, manifest.get(EARLIER, []))
        tolerance = Override.of(manifest.get("rtol"), manifest.get("atol"))
        ignored = _ignored(manifest, call, expected)
    except InputError as error:
        raise InputError(f"{folder}: {error}") from None
    if call.mapping is not None and call.writes is None:
        signature = call.signature
        slots = [*inputs, *expected, *signature.inputs, *signature.outputs]
        if stray := [slot for slot in marked if slot not in (*slots, *signature.ignored_outputs)]:
            raise InputError(f"{folder}: {unknown_name('bfloat16 slot', stray[0], slots)}")
        holders = [slot for slots in signature.rule.held.values() for slot in slots]
        case_slips.refuse_misnamed(entries(folder), [*signature.inputs, *holders, *inputs])
        case_slips.refuse_misnamed(expected_files, signature.outputs)
    case_slips.refuse_lost_outputs(folder, manifest, expected)
    lists = call.signature.lists if call.mapping else ()
    return Case(
        name=name_of(folder),
        call=call,
        expected={f"{slot}.0" if slot in lists else slot: x for slot, x in expected.items()},
        source=manifest.get("source", ""),
        error=manifest.get("error"),
        folder=folder,
        expects_all=call.writes is None and case_slips.promises_outputs(manifest),
        earlier=earlier,
        tolerance=tolerance,
        ignored=ignored,
        any_dtype=manifest.get("any_dtype", False),
        backward_of=manifest.get("backward_of"),
    )


def _ignored(manifest: Mapping[str, Any], call: Call, expected: Iterable[str]) -> tuple[str, ...]:
    names = tuple(map(str, manifest.get("ignored", ())))
    if call.mapping is not None:
        call.signature.require_known_outputs(names)
    if both := [name for name in expected if name in names]:
        raise InputError(f"{both[0]} is ignored, and has an expected file; remove one of the two")
    return names


def _earlier_calls(case: Path, tables: list[Any]) -> tuple[Call, ...]:
    """Each `[[earlier]]` table has its inputs in `earlier/1`, `earlier/2` and so on."""
    if (case / EARLIER / str(len(tables) + 1)).exists():
        raise InputError(f"{EARLIER}/{len(tables) + 1} has no [[{EARLIER}]] table in {MANIFEST}")
    calls = []
    for number, table in enumerate(tables, 1):
        is_table = isinstance(table, dict) and "op" in table
        if not is_table or not all(
            isinstance(x, _EARLIER_KEY_TYPES.get(k, ())) for k, x in table.items()
        ):
            raise InputError(f"[[{EARLIER}]] takes an op, and may have attrs, lod and bfloat16")
        folder, marked = case / EARLIER / str(number), table.get("bfloat16", [])
        paths = filter(is_tensor, entries(folder) if folder.is_dir() else ())
        inputs = {path.stem: npy.load(path, bfloat16=path.stem in marked) for path in paths}
        try:
            calls.append(_call(table, inputs).validated())
        except InputError as error:
            raise InputError(f"{EARLIER}/{number}: {error}") from None
    return tuple(calls)


def _earlier_table(call: Call) -> dict[str, Any]:
    marked = sorted(slot for slot, array in call.inputs.items() if array.dtype == BFLOAT16)
    table = {"op": call.op, "bfloat16": marked, "attrs": dict(call.attrs), "lod": dict(call.lod)}
    return {key: value for key, value in table.items() if value}


def _call(manifest: Mapping[str, Any], inputs: Mapping[str, Array]) -> Call:
    """An op as a model had it keeps no mapping that would refuse it: it is Paddle's to run."""
    op, attrs, lod = manifest["op"], manifest.get("attrs", {}), manifest.get("lod", {})
    if "outputs" not in manifest:
        return catalog.bind(op, inputs, catalog.signature(op, inputs).parse_attrs(attrs), lod=lod)
    saved = {key: manifest.get(key, {}) for key in _SAVED_OP_KEYS}
    call = Call(op, inputs, attrs, None, lod, manifest["outputs"], **saved)
    return call if "backward_of" in manifest else catalog.mapped_if_valid(call)


def require_free(folder: Path, *, force: bool = False) -> None:
    """Refuse a folder that `save` would refuse."""
    if manifest_path(folder).exists():
        if not force:
            raise InputError(f"{folder} already holds a case; pass --force to replace it")
    elif folder.is_dir() and any(folder.iterdir()):
        raise InputError(f"{folder} holds files that are not a case; choose another folder")
    elif folder.is_file():
        raise InputError(f"{folder} is a file; choose another folder")


def _own_files(case: Path, at: str, names: list[str]) -> list[str]:
    """Those that a new case replaces. Whatever else the user keeps there stays."""
    if Path(at) == case / EARLIER:
        return [name for name in names if name.isdigit()]
    if Path(at) != case and not (Path(at).parent == case and Path(at).name.lower() == EXPECTED):
        return []
    return [name for name in names if name.lower() in _MANIFEST_NAMES or is_tensor(Path(name))]


def save(case: Case, folder: Path, *, force: bool = False) -> None:
    """Write the case whole or not at all. Only `force` replaces a case that is there."""
    import tomli_w  # a source tree without it can still run every case

    require_free(folder, force=force)
    tensors = [*case.call.inputs.items(), *case.expected.items()]
    for slot, _ in tensors:
        if not re.fullmatch(r"\w[\w@.-]{0,99}", slot, re.ASCII):
            raise InputError(f"cannot write {folder}: the slot {slot!r} cannot name a file")
    manifest = {
        "format": FORMAT,
        "op": case.call.op,
        "source": case.source or None,
        "error": case.error,
        "expected": None if case.error else sorted(case.expected),
        "ignored": list(case.ignored) or None,
        **(vars(case.tolerance) if case.tolerance else {}),
        "any_dtype": case.any_dtype or None,
        "backward_of": case.backward_of,
        "bfloat16": sorted({slot for slot, array in tensors if array.dtype == BFLOAT16}) or None,
        "attrs": dict(case.call.attrs),
        "outputs": case.call.writes and list(case.call.writes),
        "attr_kinds": dict(case.call.attr_kinds) or None,
        "in_place": dict(case.call.in_place) or None,
        "lod": dict(case.call.lod) or None,
        EARLIER: list(map(_earlier_table, case.earlier)) or None,
    }
    with staged(folder) as draft:
        if folder.is_dir():
            shutil.copytree(folder, draft, symlinks=True, ignore=partial(_own_files, folder))
        with contextlib.suppress(OSError):  # emptied, it would read as a slip
            (draft / EXPECTED).rmdir()
        (draft / EXPECTED if case.expected else draft).mkdir(parents=True, exist_ok=True)
        text = tomli_w.dumps({key: value for key, value in manifest.items() if value is not None})
        (draft / MANIFEST).write_text(text, encoding="utf-8", errors="replace")
        for slot, array in case.call.inputs.items():
            npy.write(draft / f"{slot}.npy", array)
        for number, call in enumerate(case.earlier, 1):
            (draft / EARLIER / str(number)).mkdir(parents=True)
            for slot, array in call.inputs.items():
                npy.write(draft / EARLIER / str(number) / f"{slot}.npy", array)
        for slot, array in case.expected.items():
            npy.write(draft / EXPECTED / f"{slot}.npy", array)
