"""maxout on CUDA: a max pool along the channels, whose windows lie side by side."""

import math
from pathlib import Path

from oprun.core.kernel import implements
from oprun.core.tensors import FLOATS, ceil_div
from oprun.cuda import Buffer, Card, Template

from .backward import max_gradient
from .forward import Kind, Results, pool
from .windows import INT32, Axis, Windows, slices

GRADIENT = Template(
    Path(__file__).with_name("maxout.cu"), "maxout_gradient", T=FLOATS, PACKED=(False, True)
)
THREADS = GRADIENT.constant("THREADS")

GROUPS_PER_ROW = 256
"""Groups that lie end to end are cut into rows of at most so many, as a pool would have them."""
COALESCED_RUN = 8
FEW_GROUPS = 4
"""With shorter runs and more groups, the one-pass gradient would write far-flung single cells."""


def _windows(x: Buffer, groups: int, axis: int) -> Windows:
    inner = math.prod(x.shape[axis:][1:])
    count = x.size // (groups * inner)
    per_row = math.gcd(count, GROUPS_PER_ROW) if inner == 1 else 1
    return Windows(count // per_row, (Axis.tiled(per_row, groups),), inner)


@implements("maxout")
def maxout(card: Card, x: Buffer, out: Buffer, groups: int, axis: int) -> None:
    for windows, (x_part, out_part) in slices(card, _windows(x, groups, axis), x, out):
        pool(card, Kind.MAX, x_part, windows, Results(out_part))


@implements("maxout_grad")
def maxout_grad(
    card: Card, x: Buffer, out: Buffer, out_grad: Buffer, x_grad: Buffer, groups: int, axis: int
) -> None:
    for windows, parts in slices(card, _windows(x, groups, axis), x, out, out_grad, x_grad):
        _gradient(card, windows, *parts)


def _gradient(
    card: Card, windows: Windows, x: Buffer, out: Buffer, out_grad: Buffer, x_grad: Buffer
) -> None:
    groups = windows.axes[0].step
    scattered_writes = windows.inner < COALESCED_RUN and groups > FEW_GROUPS
    if scattered_writes or windows.index_type(card) != INT32:
        return max_gradient(card, windows, x, out, out_grad, x_grad)
    lanes = windows.lanes(card, x.dtype)
    jobs = lanes.jobs(windows.out_plane_size)
    layout = (lanes.argument(windows.plane_size), lanes.argument(windows.out_plane_size), jobs)
    kernel = GRADIENT(T=x.dtype, PACKED=lanes.packed)
    arguments = (x, out, out_grad, x_grad, *layout, groups, windows.inner)
    card.launch(kernel, ceil_div(jobs, THREADS), THREADS, *arguments)
