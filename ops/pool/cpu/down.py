"""The first step of `separable`: the lines of each window, reduced into one row of the buffer."""

from typing import NamedTuple, TypeAlias

from oprun.jit import (
    Pointer,
    Vector,
    helper,
    lane_numbers,
    load,
    multiply_add,
    prefetch,
    splat,
    store,
    store_every,
    where,
    with_lanes,
)

from .reductions import MAX, PLAIN_TERMS, SPREAD, add, empty_sum, value_of
from .tiles import NOWHERE

READ_AHEAD = 1024

Buffer: TypeAlias = tuple[Pointer, Pointer, Pointer, float]
"""Its values, where they came from, the weights of columns, and the value that pads its rows."""


class Rows(NamedTuple):
    """Output rows that follow each other in the tables, and their columns of the input."""

    first: int
    many: int
    left: int
    size: int
    pitch: int


@helper
def reduce_down(
    cells: Pointer,
    rows: Rows,
    tables: tuple[Pointer, Pointer],
    buffer: Buffer,
    reduction: int,
    spacing: int,
    is_narrow: int,
    lines: int,
    readable: int | None,
) -> Vector:
    """Returns NaN in some lane if it has met one. Unless `readable` is given, all cells are."""
    (offsets, notes), (values, places, weights, neutral) = tables, buffer
    sums, finds = reduction < MAX, reduction > MAX
    zeros, numbers = splat(0, cells), lane_numbers(cells)
    doubt = ones = splat(1, cells)
    slot = 0
    for entry in range(rows.first * lines, (rows.first + rows.many) * lines, lines):
        for at in range(0, 1 if is_narrow else rows.size, len(cells)):
            result, terms, place, seen = zeros * -1, empty_sum(zeros), numbers, ones
            for line in range(lines):
                cell = offsets[entry + line] + at
                if readable is None:
                    if line == lines - 1:
                        prefetch(cells, cell + READ_AHEAD, len(cells))
                    value = load(cells, cell)
                else:
                    value = load(cells, cell, readable - cell)
                if sums:
                    if lines > PLAIN_TERMS:
                        terms = add(terms, value * notes[entry + line])
                    result = multiply_add(value, notes[entry + line], result)
                    continue
                # A sum of squares is NaN only if a term is, and costs less than a test of each.
                seen = multiply_add(value, value, seen)
                better = value > result
                if finds:
                    here = splat(notes[entry + line], numbers)
                    place = where(better, here, place) if line else here
                result = where(better, value, result) if line else value
            if sums:
                result = value_of(terms) if lines > PLAIN_TERMS else result
                doubt = multiply_add(result, result, doubt)
            else:
                doubt += seen
            if finds:
                store(places, slot + at, place + numbers + (rows.left + at))
            if reduction == SPREAD:
                result *= load(with_lanes(weights, len(cells)), at)
            store_every(values, slot + at * spacing, result, spacing)
        store_every(values, slot + rows.size * spacing, splat(neutral, cells), spacing)
        if finds:
            store(places, slot + rows.size, splat(NOWHERE, numbers))
        slot += rows.pitch
    return doubt
