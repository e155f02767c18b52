"""Files and folders that are written whole or not at all."""

import contextlib
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from oprun.errors import InputError


@contextlib.contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """A path to write a file or folder at. It becomes `destination` if the block succeeds."""
    draft = destination.parent / f".oprun-{secrets.token_hex(6)}"
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        if draft.is_dir() and destination.is_dir():
            _swap_folders(draft, destination)
        else:
            draft.replace(destination)
    except OSError as error:
        raise InputError(f"cannot write {destination}: {error.strerror or error}") from None
    finally:
        if draft.is_dir():
            shutil.rmtree(draft, ignore_errors=True)
        elif draft.exists():
            draft.unlink()


def _swap_folders(draft: Path, destination: Path) -> None:
    """A folder cannot be renamed over another, so the old one steps aside first."""
    old = draft.with_name(f"{draft.name}-old")
    try:
        destination.rename(old)
        draft.rename(destination)
    finally:
        if not destination.exists():
            old.rename(destination)
    shutil.rmtree(old)


def write_text(path: Path, text: str) -> None:
    with staged(path) as draft:
        draft.write_text(text, encoding="utf-8")
