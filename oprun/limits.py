"""Limits that are enforced before anything is allocated."""

import functools
import os
from collections.abc import Mapping

from oprun.errors import InputError
from oprun.tensors import Meta, shape_text


@functools.cache
def memory_limit() -> int:
    """The bytes of memory in this machine."""
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def require_memory(outputs: Mapping[str, Meta]) -> None:
    for name, meta in outputs.items():
        if meta.nbytes > memory_limit():
            raise InputError(
                f"`{name}` would be {shape_text(meta.shape)} {meta.dtype}, "
                f"{meta.nbytes / 1e9:,.1f} GB, and memory holds {memory_limit() / 1e9:,.1f} GB; "
                "check the attributes and ids that set its size"
            )
