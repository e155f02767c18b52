"""Where compiled kernels are kept between runs."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """It may not exist yet, and may turn out to be unwritable."""
    if chosen := os.environ.get("OPRUN_CACHE_DIR"):
        return Path(chosen)
    # Unlike Path.expanduser, this does not raise for a user who has no home.
    default = os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(os.environ.get("XDG_CACHE_HOME") or default, "oprun")
