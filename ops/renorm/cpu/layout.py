"""Cuts renorm's tensor, seen as [outer, slices, inner], into groups of slices and into strips.

Each group has a row of lanes, and every lane gathers figures for one slice. A long `inner` makes
each slice a group, which is walked along its runs with one vector of lanes. A short one puts
neighbouring slices side by side, with a lane for each column, and they are walked down `outer`.
"""

import math
from typing import NamedTuple

from oprun.core.tensors import Shape, ceil_div
from oprun.jit import LANES

STRIP = 16
"""Vectors that are added one after the other; few enough that float64 stays accurate."""
MOST_LANES = 512
LONG_INNER = 256
TASKS = 32
"""With fewer groups than this, large ones are cut into pieces. Threads play no part in it, so
their number never changes a result."""
PIECE_ELEMENTS = 64 * 1024
CACHED_ELEMENTS = 512 * 1024
"""A group up to this size stays whole, so that it is read from memory only once."""


class Layout(NamedTuple):
    slices: int
    inner: int
    group: int
    """Slices in a group."""
    span: int
    """Neighbouring lanes that belong to one slice."""
    repeats: int
    """How often the slices recur in the lanes, where a row of the tensor is less than a vector."""
    runs: int
    """Unbroken series of vectors, `pitch` apart, in a group."""
    run_length: int
    pitch: int
    strips_per_run: int
    pieces: int
    plane: int
    """Room for one figure of every lane."""


def plan(shape: Shape, axis: int) -> tuple[int, Layout]:
    """The number of groups, and their layout."""
    outer, slices, inner = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    if slices == 1:
        outer, inner = 1, outer * inner
    if inner >= LONG_INNER or (outer == 1 and inner > LANES):
        group, span, repeats = 1, LANES, 1
        runs, run_length, pitch = outer, inner, LANES
    else:
        group, span = min(MOST_LANES // inner, slices), inner
        repeats = max(LANES // (slices * inner), 1) if outer > 1 else 1
        runs, pitch = 1, repeats * slices * inner
        run_length = ((outer - 1) * slices + group) * inner
    groups, strips_per_run = ceil_div(slices, group), ceil_div(run_length, STRIP * pitch)
    size = outer * group * inner
    pieces = 1
    if size > CACHED_ELEMENTS or groups == 1:
        pieces = max(min(ceil_div(TASKS, groups), size // PIECE_ELEMENTS, runs * strips_per_run), 1)
    plane = ceil_div(repeats * group * span, LANES) * LANES
    walk = (runs, run_length, pitch, strips_per_run)
    return groups, Layout(slices, inner, group, span, repeats, *walk, pieces, plane)
