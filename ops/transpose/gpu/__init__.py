"""transpose on a card. Only bytes move, so the kernels know word sizes and no dtypes."""

from pathlib import Path

from oprun.core.kernel import implements
from oprun.core.tensors import INDICES, Shape, dtypes
from oprun.cuda import Buffer, Card, Template, Threshold

from ..spec import inverse_permutation, permutation
from .planning import TilePlanner, plan_squares, simplify

SOURCE = Path(__file__).with_name("kernels.cu")
WORDS = {dtype.itemsize: dtype for dtype in dtypes("uint8 uint16 uint32 uint64 complex128")}
SQUARE_SIDES = {1: 8, 2: 8, 4: 4, 8: 2}
"""By the bytes in a word."""

TILES = Template(SOURCE, "transpose_tiles", W=WORDS.values(), Ix=INDICES)
SQUARES = Template(
    SOURCE,
    "transpose_squares",
    W=WORDS.values(),
    N=(2, 4, 8),
    where=lambda W, N: SQUARE_SIDES.get(W.itemsize) == N,
)

FEWEST_SQUARES = Threshold(4, lowered=1)
"""Along both axes. With fewer, a warp would touch its memory in scraps."""
FEWEST_SQUARES_IN_PLANE = Threshold(128, lowered=1)
TILE_THREADS = Threshold(TILES.constant("THREADS"), lowered=32)


def _permute(card: Card, x: Buffer, out: Buffer, order: Shape) -> None:
    move = simplify(x.shape, order, x.dtype.itemsize)
    if len(move.source.order) < 2:
        card.copy(out, x)
        return
    word = WORDS[move.word_bytes]
    source, target = x.view(word), out.view(word)
    threads = card.limit(TILE_THREADS)

    across, down = move.source.order[0], move.target.order[0]
    side = SQUARE_SIDES.get(move.word_bytes)
    if (
        side
        and across != down
        and across.size % side == down.size % side == 0
        and min(across.size, down.size) >= side * card.limit(FEWEST_SQUARES)
        and across.size * down.size >= side**2 * card.limit(FEWEST_SQUARES_IN_PLANE)
    ):
        grid, *layout = plan_squares(move, side, threads)
        kernel = SQUARES(W=word, N=side)
        card.launch(kernel, grid.tiles, threads, source, target, grid, *layout)
        return

    steps = min(TILES.constant("THREAD_BYTES") // move.word_bytes, TILES.constant("MAX_STEPS"))
    words = threads * steps
    shared_words = words + words // TILES.constant("PADDING_SHARE")
    grid, *sweeps = TilePlanner(move, threads, steps, shared_words).plan()
    kernel = TILES(W=word, Ix=card.index_type(source.size))
    card.launch(kernel, grid.tiles, threads, source, target, grid, *sweeps)


@implements("transpose")
def transpose(card: Card, x: Buffer, out: Buffer, axis: Shape) -> None:
    _permute(card, x, out, permutation(axis, x.ndim))


@implements("transpose_grad")
def transpose_grad(card: Card, out_grad: Buffer, x_grad: Buffer, axis: Shape) -> None:
    _permute(card, out_grad, x_grad, inverse_permutation(axis, out_grad.ndim))
