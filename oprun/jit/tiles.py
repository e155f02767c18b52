"""Transposes a small matrix of raw items in vector registers.

Read in row-major order, a matrix with 2^k rows is transposed by k perfect shuffles of the whole
sequence, and one with 2^k columns by k inverse ones. So the other side may have any length, and
every step is a two-register shuffle of a kind that all vector units have.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types

from oprun.jit.primitives import I32, I64, Emitter, Value, primitive
from oprun.jit.values import LANES


@primitive
def move_tile(
    e: Emitter,
    source: Value,
    source_pitch: Value,
    target: Value,
    target_pitch: Value,
    item_size: Value,
    rows: Value,
    columns: Value,
    streams: Value,
) -> None:
    """Write the columns of the tile at `source` as the rows of the one at `target`.

    Pointers, pitches and `item_size` are in bytes. The last four arguments are constants. Each
    side of the tile is a power of two, or else its pitch is a constant that leaves no gap. A
    tile of one item is a plain copy, and its size need not be constant.

    With `streams`, each row written must be one whole cache line, and it bypasses the cache.
    """
    height, width = rows.type.literal_value, columns.type.literal_value
    if height == width == 1:
        arguments = (target.ir, source.ir, e.convert(item_size, types.int64), ir.IntType(1)(0))
        e.call("memcpy", [target.ir.type, source.ir.type, I64], ir.VoidType(), *arguments)
        return
    size = item_size.type.literal_value
    powers_of_two = [side for side in (height, width) if side & (side - 1) == 0]
    lanes = min(max(powers_of_two), LANES)

    def lines(start: Value, pitch: Value, length: int) -> list[Any]:
        step = e.convert(pitch, types.int64)
        if getattr(pitch.type, "literal_value", None) == length * size:
            length, step = lanes, I64(lanes * size)
        line = ir.VectorType(ir.IntType(8 * size), length).as_pointer()
        offsets = (e.builder.mul(step, I64(number)) for number in range(height * width // length))
        return [e.builder.bitcast(e.builder.gep(start.ir, [at]), line) for at in offsets]

    vectors = [e.builder.load(line, align=1) for line in lines(source, source_pitch, width)]
    places = range(height * width)
    vectors = _rearranged(e, vectors, places, lanes)
    if height == min(powers_of_two):
        order = [place // 2 + place % 2 * len(places) // 2 for place in places]
    else:
        order = [*places[::2], *places[1::2]]
    for _ in range(min(powers_of_two).bit_length() - 1):
        vectors = _rearranged(e, vectors, order, lanes)
    targets = lines(target, target_pitch, height)
    vectors = _rearranged(e, vectors, places, len(places) // len(targets))
    for vector, line in zip(vectors, targets, strict=True):
        if streams.type.literal_value:
            written = e.builder.store(vector, line, align=height * size)
            written.set_metadata("nontemporal", e.builder.module.add_metadata([I32(1)]))
        else:
            e.builder.store(vector, line, align=1)


def _rearranged(e: Emitter, vectors: Sequence[Any], order: Sequence[int], lanes: int) -> list[Any]:
    """The items of `vectors` in the given order, as vectors of so many `lanes`."""
    return [_picked(e, vectors, order[at : at + lanes]) for at in range(0, len(order), lanes)]


def _picked(e: Emitter, vectors: Sequence[Any], places: Sequence[int]) -> Any:
    origins = [divmod(place, vectors[0].type.count) for place in places]
    numbers = sorted({number for number, _ in origins})
    if len(numbers) <= 2:
        first, last = vectors[numbers[0]], vectors[numbers[-1]]
        picks = [lane + (number != numbers[0]) * first.type.count for number, lane in origins]
        return e.shuffle(first, last, picks)
    half = len(places) // 2
    parts = _picked(e, vectors, places[:half]), _picked(e, vectors, places[half:])
    return e.shuffle(*parts, range(len(places)))
