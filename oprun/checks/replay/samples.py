"""Many inputs of a model: a folder or an .npz for each sample."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path

from oprun.core.errors import InputError
from oprun.core.slots import Lod
from oprun.core.tensors import Array
from oprun.files import npy

_LOD_SUFFIX = ".lod.json"


def find_samples(folder: Path) -> list[Path]:
    try:
        entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise InputError(f"cannot read the samples in {folder}: {error.strerror}") from None
    for path in entries:
        if path.suffix.lower() == ".npy" or not path.exists():
            raise InputError(
                f"{path} is no sample; give each a folder of NAME.npy files, or an .npz, "
                f"inside {folder}"
            )
    found = [path for path in entries if path.is_dir() or path.suffix.lower() == ".npz"]
    if not found:
        raise InputError(f"{folder} holds no sample; give each a folder or an .npz")
    return found


def read_sample(path: Path) -> tuple[Mapping[str, Array], Mapping[str, Lod]]:
    """Its inputs, and the sequence offsets of those that have a NAME.lod.json or a NAME.lod."""
    if path.is_dir():
        files = {str(file.relative_to(path)): file for file in sorted(path.rglob("[!.]*"))}
        arrays = {
            n.removesuffix(".npy"): npy.load(f) for n, f in files.items() if n.endswith(".npy")
        }
        offsets = {n: f for n, f in files.items() if n.endswith(_LOD_SUFFIX)}
        return arrays, {n.removesuffix(_LOD_SUFFIX): _read_lod(f) for n, f in offsets.items()}
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name.removesuffix(".npy") for name in archive.namelist()]
    except (OSError, zipfile.BadZipFile) as error:
        raise InputError(f"cannot read {path} as an .npz: {error}") from None
    arrays = {name: npy.load(Path(f"{path}:{name}")) for name in names}
    members = [name for name in names if name.endswith(".lod") and name[:-4] in arrays]
    return arrays, {name[:-4]: [arrays.pop(name).tolist()] for name in members}


def _read_lod(file: Path) -> Lod:
    try:
        lod: Lod = json.loads(file.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"cannot read {file} as JSON: {error}") from None
    return lod
