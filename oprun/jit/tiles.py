"""Transposes a small matrix of raw items in vector registers.

Read in row-major order, a matrix with 2^k rows is transposed by k perfect shuffles of the whole
sequence, and one with 2^k columns by k inverse ones. So the other side may have any length.
Shuffles are quickest within 16 bytes, so a tile is cut into parts that wide, and each register
works on several parts side by side.
"""

import itertools
from collections.abc import Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types

from oprun.jit import machine
from oprun.jit.memory import copy_bytes
from oprun.jit.primitives import I8, I64, Emitter, Value, primitive

PART_BYTES = 16
SHUFFLED_SIZES = (1, 2, 4, 8)
NOT_PACKED, SOURCE_PACKED, TARGET_PACKED = range(3)
"""Which side of a tile, if any, lies in one piece."""

_Cells: TypeAlias = Sequence[tuple[int, int]]
"""The row and column of the source that each lane of a vector holds."""


@primitive
def move_tile(
    e: Emitter,
    source: Value,
    row_starts: Value,
    target: Value,
    column_starts: Value,
    item_size: Value,
    rows: Value,
    columns: Value,
    packed: Value,
) -> None:
    """Write the columns of a tile whose rows start so many bytes past `source`, as rows.

    The last four arguments are constants. Each side is a power of two, or the other is `packed`.
    """
    size, height, width, how = (v.type.literal_value for v in (item_size, rows, columns, packed))
    b = e.builder

    def address(base: Value, starts: Value, line: int, offset: int, kind: Any) -> Any:
        start = Value(starts.type.element, b.load(b.gep(starts.ir, [I64(line)])))
        at = b.add(e.convert(start, types.int64), I64(offset * size))
        return b.bitcast(b.gep(base.ir, [at]), kind.as_pointer())

    def read_at(row: int, column: int, kind: Any) -> Any:
        line, offset = (0, row * width + column) if how == SOURCE_PACKED else (row, column)
        return address(source, row_starts, line, offset, kind)

    def write_at(row: int, column: int, kind: Any) -> Any:
        line, offset = (0, column * height + row) if how == TARGET_PACKED else (column, row)
        return address(target, column_starts, line, offset, kind)

    if size not in SHUFFLED_SIZES:
        sources = [read_at(row, 0, I8) for row in range(height)]
        targets = [write_at(0, column, I8) for column in range(width)]
        for column, row in itertools.product(range(width), range(height)):
            # Within the tile, one move may take in the start of the next item.
            is_inner = row < height - 1 and column < width - 1 and size < PART_BYTES
            moved = Value(types.int64, I64(1 << (size - 1).bit_length() if is_inner else size))
            start = Value(source.type, b.gep(sources[row], [I64(column * size)]))
            copy_bytes(
                e, Value(target.type, b.gep(targets[column], [I64(row * size)])), start, moved
            )
        return

    high, wide = (n if n & (n - 1) else min(n, PART_BYTES // size) for n in (height, width))
    powers_of_two = [side for side in (high, wide) if side & (side - 1) == 0]
    lanes, item = max(powers_of_two), ir.IntType(8 * size)
    run = {NOT_PACKED: wide, SOURCE_PACKED: lanes, TARGET_PACKED: width}[how]
    parts = [
        list(itertools.product(range(top, top + high), range(left, left + wide)))
        for left in range(0, width, wide)
        for top in range(0, height, high)
    ]
    places = range(high * wide)
    if high == min(powers_of_two):
        order = [place // 2 + place % 2 * len(places) // 2 for place in places]
    else:
        order = [*places[::2], *places[1::2]]

    # A band is some whole columns. It is finished before the next begins, to spare registers.
    per_band = len(parts) if how == TARGET_PACKED else height // high
    for band in _cut(parts, per_band):
        cells = sorted(itertools.chain(*band))
        read: dict[_Cells, Any] = {}
        for piece in _cut(cells, run):
            row, column = piece[0]
            read[tuple(piece)] = b.load(read_at(row, column, ir.VectorType(item, run)), align=1)
        turned: dict[_Cells, Any] = {}
        for abreast in _cut(band, min(machine.register_bytes() // PART_BYTES, per_band)):
            held = _rearranged(e, read, _side_by_side(abreast, lanes))
            for _ in range(min(powers_of_two).bit_length() - 1):
                abreast = [[part[place] for place in order] for part in abreast]
                held = _rearranged(e, held, _side_by_side(abreast, lanes))
            turned |= held
        cells.sort(key=lambda cell: cell[::-1])
        lines = _cut(cells, width if how == TARGET_PACKED else height)
        for line, vector in _rearranged(e, turned, lines).items():
            b.store(vector, write_at(*line[0], vector.type), align=1)


def _cut(items: Sequence[Any], length: int) -> list[Sequence[Any]]:
    return [items[at : at + length] for at in range(0, len(items), length)]


def _side_by_side(parts: Sequence[_Cells], lanes: int) -> list[_Cells]:
    pieces = zip(*(_cut(part, lanes) for part in parts), strict=True)
    return [list(itertools.chain(*abreast)) for abreast in pieces]


def _rearranged(e: Emitter, held: dict[_Cells, Any], wanted: Sequence[_Cells]) -> dict[_Cells, Any]:
    vectors = list(held.values())
    origins = {cell: (n, lane) for n, cells in enumerate(held) for lane, cell in enumerate(cells)}
    return {tuple(cells): _picked(e, vectors, [origins[c] for c in cells]) for cells in wanted}


def _picked(e: Emitter, vectors: Sequence[Any], origins: Sequence[tuple[int, int]]) -> Any:
    """`origins` has the number of a vector, and a lane of it, for each lane of the result."""
    numbers = sorted({number for number, _ in origins})
    if len(numbers) <= 2:
        first, last = vectors[numbers[0]], vectors[numbers[-1]]
        picks = [lane + (number != numbers[0]) * first.type.count for number, lane in origins]
        return e.shuffle(first, last, picks)
    low, high = (_picked(e, vectors, half) for half in _cut(origins, len(origins) // 2))
    return e.shuffle(low, high, range(len(origins)))
