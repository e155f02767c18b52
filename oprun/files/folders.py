"""Looking through users' folders. Whatever is passed over here would be a false pass."""

import os
from collections.abc import Iterator
from pathlib import Path

from oprun.core.errors import InputError
from oprun.files.atomic import DRAFT_PREFIX

TENSOR_SUFFIXES = (".npy", ".npz")


def walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder at or under `root`, in order, with its files. Links are followed, but no loop."""

    def refuse(error: OSError) -> None:
        raise InputError(f"cannot read {error.filename}: {error.strerror}")

    for at, folders, files in os.walk(root, onerror=refuse, followlinks=True):
        inside = Path(at)
        kept = (name for name in folders if not name.startswith(DRAFT_PREFIX))
        folders[:] = sorted(name for name in kept if not _leads_back(inside / name))
        yield inside, files


def _leads_back(folder: Path) -> bool:
    return folder.is_symlink() and any(map(folder.samefile, folder.parents))


def entries(folder: Path) -> list[Path]:
    """What a folder holds, less hidden files such as the shadows that macOS leaves."""
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}") from None


def is_dangling(path: Path) -> bool:
    """A hidden link does not count: editors use those as locks."""
    return path.is_symlink() and not path.exists() and not path.name.startswith(".")


def is_tensor(path: Path) -> bool:
    return path.suffix.lower() in TENSOR_SUFFIXES and not path.name.startswith("._")
