"""Where compiled kernels are kept between runs."""

import contextlib
import functools
import hashlib
import os
import re
import time
from pathlib import Path

from oprun.core.errors import InputError
from oprun.files.atomic import DRAFT_PREFIX, staged

UNUSED_DAYS = 30
_ENTRY_NAME = re.compile(rf"(\w+-)?[0-9a-f]{{32,64}}|{re.escape(DRAFT_PREFIX)}[0-9a-f]+")
_DIGEST_SIZE = hashlib.sha256().digest_size


def cache_folder() -> Path:
    """It may not exist yet, and may turn out to be unwritable."""
    if chosen := os.environ.get("OPRUN_CACHE_DIR"):
        return Path(chosen)
    # Unlike Path.expanduser, this does not raise for a user who has no home.
    default = os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(os.environ.get("XDG_CACHE_HOME") or default, "oprun")


def read_entry(path: Path) -> bytes | None:
    """None if it is missing or damaged."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # Many file systems keep no time of access.
    digest, payload = content[:_DIGEST_SIZE], content[_DIGEST_SIZE:]
    return payload if digest == hashlib.sha256(payload).digest() else None


def write_entry(path: Path, payload: bytes) -> None:
    """`path` ends in a digest of what went into it. A failure to write costs only time."""
    with contextlib.suppress(InputError, OSError), staged(path) as draft:
        draft.write_bytes(hashlib.sha256(payload).digest() + payload)
    _prune(path.parent)


@functools.cache
def _prune(folder: Path) -> None:
    """Once in a process. Every upgrade leaves entries behind that nothing will ask for again."""
    oldest = time.time() - UNUSED_DAYS * 24 * 3600
    with contextlib.suppress(OSError):
        for entry in folder.iterdir():
            with contextlib.suppress(OSError):  # Another process may be at the same work.
                if _ENTRY_NAME.fullmatch(entry.name) and entry.stat().st_mtime < oldest:
                    entry.unlink()
