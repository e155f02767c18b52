"""Files and folders that are written whole or not at all."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from oprun.core.errors import InputError

DRAFT_PREFIX = ".oprun-"


@contextlib.contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """A path to write a file or folder at. It becomes `destination` if the block succeeds."""
    target = Path(os.path.realpath(destination))
    draft = target.parent / f"{DRAFT_PREFIX}{secrets.token_hex(6)}"
    try:
        if destination.is_char_device() or destination.is_fifo():
            yield destination  # a stream has nothing to lose, and must not be replaced
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        if draft.is_dir() and target.is_dir():
            _swap_folders(draft, target)
        else:
            draft.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {destination}: {error.strerror or error}") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        with contextlib.suppress(OSError):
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
