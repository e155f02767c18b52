"""Sequences that lie end to end in a tensor's rows. Offsets of () are missing, or unknown."""

from collections.abc import Iterator

import numpy as np

from oprun.core.errors import InputError
from oprun.core.slots import Lod
from oprun.core.tensors import OPEN, Array
from oprun.sampling import Draw


def sequence_count(name: str, lod: Lod, most_levels: int = 1) -> int:
    if len(lod) > most_levels:
        raise InputError(f"`{name}` has {len(lod)} levels of offsets; the most is {most_levels}")
    return len(lod[-1]) - 1 if lod else OPEN


def require_offsets(name: str, lod: Lod) -> None:
    if not lod:
        raise InputError(f"`{name}` needs sequence offsets (a lod), such as [[0, 4, 13]]")


def steps(lod: Lod, *, backwards: bool = False) -> Iterator[tuple[Array, Array]]:
    """For each time step, the sequences that last so long, and their rows."""
    starts, lengths = np.array(lod[-1][:-1], int), np.diff(lod[-1])
    for step in range(lengths.max(initial=0)):
        live = np.flatnonzero(lengths > step)
        yield live, starts[live] + (lengths[live] - 1 - step if backwards else step)


def drawn_offsets(draw: Draw, room: int, longest: int = 40) -> list[int]:
    """Those of a few sequences, or of many if there is room for so many rows."""
    count = max(draw.length(min(room // 2, 6)), room // longest)
    least = 0 if draw.flag("empty sequences", 4) else 1
    lengths = draw.rng.integers(least, max(min(room // count, longest), 1), count, endpoint=True)
    lengths[draw.integer(0, count - 1)] += not lengths.any()
    return [0, *np.cumsum(lengths).tolist()]
