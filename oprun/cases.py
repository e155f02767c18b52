"""Cases: folders that hold one call of one legacy op. docs/formats.md describes them."""

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any

from oprun import limits
from oprun.errors import InputError, unknown_name
from oprun.files import npy
from oprun.files.atomic import staged
from oprun.mapping import LegacyCall
from oprun.op_layout import OpLayout
from oprun.tensors import BFLOAT16, Array

FORMAT = 1
MANIFEST = "case.toml"
_KEY_TYPES: dict[str, type] = {
    "format": int,
    "op": str,
    "source": str,
    "error": str,
    "bfloat16": list,
    "attrs": dict,
    "outputs": list,
    "attr_kinds": dict,
    "in_place": dict,
    "lod": dict,
}
_LAYOUT_KEYS = ("outputs", "attr_kinds", "in_place", "lod")


@dataclass(frozen=True)
class Case:
    name: str
    call: LegacyCall
    expected: Mapping[str, Array] = field(default_factory=dict)
    source: str = ""
    """Where the expected values came from."""
    error: str | None = None
    """Why the call must be refused, if it must."""
    folder: Path | None = None
    layout: OpLayout | None = None
    """Set if the op goes to Paddle as it is recorded, with no mapping."""


def bundled_folder() -> Path:
    return Path(str(resources.files("oprun.fixtures")))


def find(root: Path) -> list[Path]:
    """The case folders at or under `root`, sorted."""
    if root.name == MANIFEST and root.is_file():
        return [root.parent]
    if not root.is_dir():
        raise InputError(f"{root} is not a folder")

    def refuse(error: OSError) -> None:
        raise InputError(f"cannot read {error.filename}: {error.strerror}")

    return sorted(Path(at) for at, _, files in os.walk(root, onerror=refuse) if MANIFEST in files)


def name_of(folder: Path) -> str:
    return Path(os.path.abspath(folder)).name  # noqa: PTH100 (a link keeps its own name)


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    try:
        with path.open("rb") as file:
            encoded = file.read(limits.MANIFEST_BYTES + 1)
        too_long = len(encoded) > limits.MANIFEST_BYTES
        manifest = {} if too_long else tomllib.loads(encoded.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    if too_long:
        raise InputError(
            f"{path} is larger than {limits.MANIFEST_BYTES >> 20} MiB; tensors belong in .npy files"
        )
    if manifest.get("format", FORMAT) != FORMAT:
        raise InputError(
            f"{path} has format {manifest['format']!r}, but only {FORMAT} is known; upgrade oprun"
        )
    for key, value in manifest.items():
        if key not in _KEY_TYPES:
            raise InputError(f"{path}: {unknown_name('key', key, _KEY_TYPES)}")
        if not isinstance(value, _KEY_TYPES[key]):
            raise InputError(f"{path}: {key} must be a {_KEY_TYPES[key].__name__}, not {value!r}")
    if "op" not in manifest:
        raise InputError(f'{path} names no op; add a line such as op = "pool2d"')
    if "outputs" not in manifest and (stray := [key for key in _LAYOUT_KEYS if key in manifest]):
        raise InputError(f"{path}: {stray[0]} is only for a case that lists its outputs")
    return manifest


def load(folder: Path) -> Case:
    manifest = read_manifest(folder)
    marked = manifest.get("bfloat16", [])
    layout = {key: manifest[key] for key in _LAYOUT_KEYS if key in manifest}

    def tensors(inside: Path) -> dict[str, Array]:
        files = sorted(inside.glob("*.npy"))
        return {path.stem: npy.load(path, bfloat16=path.stem in marked) for path in files}

    return Case(
        name=name_of(folder),
        call=LegacyCall(manifest["op"], tensors(folder), manifest.get("attrs", {})),
        expected=tensors(folder / "expected"),
        source=manifest.get("source", ""),
        error=manifest.get("error"),
        folder=folder,
        layout=OpLayout(**layout) if layout else None,
    )


def require_free(folder: Path, *, force: bool = False) -> None:
    """Refuse a folder that `save` would refuse."""
    if (folder / MANIFEST).exists():
        if not force:
            raise InputError(f"{folder} already holds a case; pass --force to replace it")
    elif folder.is_dir() and any(folder.iterdir()):
        raise InputError(f"{folder} holds files that are not a case; choose another folder")
    elif folder.is_file():
        raise InputError(f"{folder} is a file; choose another folder")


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
        "bfloat16": sorted({slot for slot, array in tensors if array.dtype == BFLOAT16}) or None,
        "attrs": dict(case.call.attrs),
        **{key: value or None for key, value in (vars(case.layout) if case.layout else {}).items()},
    }
    with staged(folder) as draft:
        (draft / "expected" if case.expected else draft).mkdir(parents=True)
        text = tomli_w.dumps({key: value for key, value in manifest.items() if value is not None})
        (draft / MANIFEST).write_text(text, encoding="utf-8", errors="replace")
        for slot, array in case.call.inputs.items():
            npy.write(draft / f"{slot}.npy", array)
        for slot, array in case.expected.items():
            npy.write(draft / "expected" / f"{slot}.npy", array)
