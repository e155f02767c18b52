"""Max pooling with positions, and its gradient, on CUDA."""

from pathlib import Path
from typing import Any

from oprun.core.kernel import implements
from oprun.core.tensors import FLOATS, INDICES, ceil_div
from oprun.cuda import Buffer, Card, Template

from ...windows import resolve_windows
from .backward import send_to_winners
from .forward import Kind, Results, pool
from .windows import INT32, Windows, lay_out, slices

SOURCE = Path(__file__).with_name("strays.cu")
FIND_STRAYS = Template(SOURCE, "find_strays", Ix=INDICES)
REDO_WITH_STRAYS = Template(SOURCE, "redo_with_strays", T=FLOATS)

THREADS = FIND_STRAYS.constant("THREADS")
REDO_BLOCKS_PER_MULTIPROCESSOR = 4
"""Few, since they nearly always have nothing to do."""


@implements("max_pool2d_with_index", "max_pool3d_with_index")
def max_pool_with_index(card: Card, x: Buffer, out: Buffer, mask: Buffer, **attrs: Any) -> None:
    whole = lay_out(resolve_windows(x.shape, **attrs))
    for windows, (x_part, *results) in slices(card, whole, x, out, mask):
        pool(card, Kind.MAX_WITH_MASK, x_part, windows, Results(*results))


@implements("max_pool2d_with_index_grad", "max_pool3d_with_index_grad")
def max_pool_with_index_grad(
    card: Card, mask: Buffer, out_grad: Buffer, x_grad: Buffer, **attrs: Any
) -> None:
    whole = lay_out(resolve_windows(x_grad.shape, **attrs))
    for windows, parts in slices(card, whole, mask, out_grad, x_grad):
        _gradient(card, windows, *parts)


def _gradient(card: Card, windows: Windows, mask: Buffer, out_grad: Buffer, x_grad: Buffer) -> None:
    strays = card.empty((1,), INT32)
    card.fill(strays, 0)
    lanes = windows.across_planes(FIND_STRAYS.constant("LANES"))
    blocks = ceil_div(lanes.jobs(windows.out_plane_size), THREADS)
    arguments = (mask, windows.argument, lanes.argument(windows.out_plane_size), strays)
    card.launch(FIND_STRAYS(Ix=windows.index_type(card)), blocks, THREADS, *arguments)

    send_to_winners(card, windows, mask, out_grad, x_grad, strays)

    blocks = min(
        ceil_div(x_grad.size, THREADS), card.multiprocessors * REDO_BLOCKS_PER_MULTIPROCESSOR
    )
    sizes = (windows.plane_size, windows.out_plane_size, x_grad.size)
    kernel = REDO_WITH_STRAYS(T=x_grad.dtype)
    card.launch(kernel, blocks, THREADS, out_grad, mask, x_grad, *sizes, strays, loops=True)
