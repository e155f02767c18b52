"""Limits that are enforced before anything is allocated. docs/limits.md lists them."""

import functools
import math
import os
import resource
from collections.abc import Mapping

from oprun.core.errors import InputError
from oprun.core.tensors import FLOATS, Meta, shape_text
from oprun.environment import quota

MANIFEST_BYTES = 1 << 20
NPY_HEADER_BYTES = 10_000
NPY_RANK = 32
ELEMENTS = 1 << 58
"""Even for an empty tensor, NumPy must be able to count the bytes of its other dimensions."""

_OUTPUT_REMEDY = "check the attributes and ids that set its size"


@functools.cache
def memory_limit() -> int:
    """The bytes that this process could get at most: the machine's, a container's or ulimit's."""
    caps = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), quota().memory]
    caps += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return int(min(cap for cap in caps if cap > 0))


def require_bytes(nbytes: int, subject: str, remedy: str = "use a smaller tensor") -> None:
    if nbytes > memory_limit():
        raise InputError(
            f"{subject}, which needs {nbytes / 1e9:,.1f} GB where memory holds "
            f"{memory_limit() / 1e9:,.1f} GB; {remedy}"
        )


def require_room_to_check(outputs: Mapping[str, Meta]) -> None:
    """A check holds a float output three times more in float64: its value, size and bound."""
    for slot, meta in outputs.items():
        each = meta.dtype.itemsize * 2 + (24 if meta.dtype in FLOATS else 0)
        subject = f"{slot} would be {shape_text(meta.shape)} {meta.dtype}, beside its reference"
        require_bytes(meta.size * each, subject, _OUTPUT_REMEDY)


def require_memory(outputs: Mapping[str, Meta]) -> None:
    for name, meta in outputs.items():
        nbytes = meta.nbytes
        if nbytes > memory_limit() or math.prod(filter(None, meta.shape)) > ELEMENTS:
            subject = f"`{name}` would be {shape_text(meta.shape)} {meta.dtype}"
            require_bytes(nbytes, subject, _OUTPUT_REMEDY)
            raise InputError(f"{subject}, a shape too large to hold; {_OUTPUT_REMEDY}")
