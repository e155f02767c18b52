"""A slot may hold a list of tensors. Each then has a name of its own: `X.0`, `X.1`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from oprun.core.errors import InputError

Lod: TypeAlias = Sequence[Sequence[int]]
"""For each level of sequences, the offset at which each one starts, and then the end."""


def slot_of(name: str) -> str:
    return re.sub(r"\.[0-9]+$", "", name) if "." in name else name


def gradient_name(name: str) -> str:
    """`X@GRAD` for `X`, and `X@GRAD.1` for `X.1`."""
    slot = slot_of(name)
    return f"{slot}@GRAD{name.removeprefix(slot)}"


def tensor_names(slot: str, count: int) -> list[str]:
    """`X` for a slot of one tensor, and `X.0`, `X.1` for several."""
    return [slot] if count == 1 else [f"{slot}.{place}" for place in range(count)]


def by_slot(names: Iterable[str]) -> dict[str, list[str]]:
    """Each slot's tensor names, in order."""
    slots: dict[str, list[str]] = {}
    for name in names:
        slots.setdefault(slot_of(name), []).append(name)
    for slot, found in slots.items():
        found.sort(key=lambda name: (len(name), name))
        if found not in ([slot], [f"{slot}.{place}" for place in range(len(found))]):
            raise InputError(f"the list {slot} must be numbered from {slot}.0 on, with no gap")
    return slots


def flatten(slots: Mapping[str, Any]) -> dict[str, Any]:
    """With each list's tensors under their own names. What is None is left out."""
    flat: dict[str, Any] = {}
    for slot, held in slots.items():
        if isinstance(held, list):
            flat |= {f"{slot}.{place}": tensor for place, tensor in enumerate(held)}
        elif held is not None:
            flat[slot] = held
    return flat


def gather(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Undoes `flatten`."""
    return {
        slot: flat[slot] if names == [slot] else [flat[name] for name in names]
        for slot, names in by_slot(flat).items()
    }


def require_lod(lod: Any, rows: int) -> None:
    """Kernels take the offsets as addresses."""
    if not (isinstance(lod, list | tuple) and all(isinstance(x, list | tuple) for x in lod)):
        raise InputError(f"a lod is a list of lists of offsets, such as [[0, 4, 13]], not {lod!r}")
    ends = [*(len(level) - 1 for level in lod[1:]), rows] if lod else []
    for level, end in zip(lod, ends, strict=True):
        is_integer = all(type(offset) is int for offset in level)
        if not is_integer or list(level) != sorted(level) or [*level[:1], *level[-1:]] != [0, end]:
            raise InputError(f"the lod {list(level)} must rise from 0 to {end}")
