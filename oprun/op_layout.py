"""What a case records of an op that oprun has no mapping for, so that Paddle can still run it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from oprun.errors import InputError

Lod: TypeAlias = Sequence[Sequence[int]]
"""For each level of sequences, the offset at which each one starts, and then the end."""


@dataclass(frozen=True)
class OpLayout:
    """The names of the fields are keys of case.toml. A tensor is named by `tensor_names`."""

    outputs: Sequence[str]
    """All that the op writes, compared or not."""
    attr_kinds: Mapping[str, str] = field(default_factory=dict)
    """An attribute of the kind `variable` or `variables` is given as the inputs of its name."""
    in_place: Mapping[str, str] = field(default_factory=dict)
    """For an output that overwrites an input, that input."""
    lod: Mapping[str, Lod] = field(default_factory=dict)


def tensor_names(slot: str, count: int) -> list[str]:
    """`X` for a slot of one tensor, and `X.0`, `X.1` for a list."""
    return [slot] if count == 1 else [f"{slot}.{place}" for place in range(count)]


def by_slot(names: Iterable[str]) -> dict[str, list[str]]:
    """Undoes `tensor_names`."""
    slots: dict[str, list[str]] = {}
    for name in sorted(names, key=lambda name: (len(name), name)):
        slots.setdefault(re.sub(r"\.\d+$", "", name), []).append(name)
    for slot, found in slots.items():
        if found not in ([slot], [f"{slot}.{place}" for place in range(len(found))]):
            raise InputError(f"the list {slot} must be numbered from {slot}.0 on, with no gap")
    return slots
