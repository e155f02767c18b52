"""renorm on the CPU."""

import functools
import math

import numpy as np

from oprun.core.kernel import Step, plans
from oprun.core.tensors import Array, Meta, ceil_div
from oprun.jit import Const, Launch
from oprun.jit.widening import LARGE_BYTES, SMALL_BYTES, widening_launch

from . import kernels
from .kernels import ADD_POWERS, DONE, FIND_PEAKS, PEAK, PLANES, POWERS, Job
from .layout import plan
from .rows import BLOCK_ELEMENTS, LONGEST_ROW, MOST_ROWS, renorm_rows

NOTHING_SHARED = np.empty(0)


def _limit(p: float, max_norm: float) -> float:
    """The gradient jumps at `max_norm`, so a sum's own rounding must not carry a norm across it."""
    return max_norm if p == math.inf else max_norm * (1 + (1 + 1 / p) * math.ulp(1.0))


def _plan(x: Meta, p: float, axis: int, max_norm: float, *, backward: bool) -> Step:
    """The step takes `x`, the upstream gradient or None, and the output."""
    groups, layout = plan(x.shape, axis % x.ndim)
    nbytes = (2 + backward) * x.nbytes
    job = Job(p, max_norm, _limit(p, max_norm), backward)
    kind = map(int if nbytes < LARGE_BYTES else Const, (p if p in (1, 2) else 0, backward))
    launch = functools.partial(
        widening_launch,
        kernels.renorm,
        groups * layout.pieces,
        nbytes,
        layout,
        job,
        *kind,
        inputs=2,
    )
    # In float64, the squares of float32 values need no scaling.
    first = ADD_POWERS if x.dtype.itemsize == 4 and p in (1, 2) else FIND_PEAKS
    if layout.pieces == 1:
        whole = launch(first, DONE, True)
        return lambda x, g, out: whole(x, g, out, NOTHING_SHARED)
    phases = {phase: launch(phase, phase + 1, phase == first) for phase in range(first, DONE)}

    def in_pieces(x: Array, g: Array | None, out: Array) -> None:
        shared = np.empty((groups, layout.pieces, PLANES, layout.plane))
        for phase, step in phases.items():
            step(x, g, out, shared)
            if phase == FIND_PEAKS:
                shared[:, :, PEAK] = shared[:, :, PEAK].max(axis=1, keepdims=True)
            elif phase == ADD_POWERS:
                with np.errstate(all="ignore"):
                    shared[:, :, POWERS:] = shared[:, :, POWERS:].sum(axis=1, keepdims=True)

    return in_pieces


def _plan_short_rows(x: Meta, p: float, axis: int, max_norm: float) -> Launch | None:
    """None if that kernel does not suit. It returns True if it has to give up."""
    rows, width = x.shape[axis], math.prod(x.shape[axis % x.ndim + 1 :])
    is_short = rows * width == x.size and width <= LONGEST_ROW[x.dtype.itemsize]
    if not is_short or 2 * x.nbytes < SMALL_BYTES or p not in (1, 2) or max_norm == 0:
        return None
    together = min(ceil_div(BLOCK_ELEMENTS, width), MOST_ROWS)
    bounds = (max_norm, _limit(p, max_norm), float(np.finfo(x.dtype).smallest_normal))
    arguments = (rows, width, together, p == 2, *bounds)
    return Launch(renorm_rows, ceil_div(rows, together), 2 * x.nbytes, *arguments)


@plans("renorm")
def renorm(x: Meta, out: Meta, p: float, axis: int, max_norm: float) -> Step:
    general = _plan(x, p, axis, max_norm, backward=False)
    if short_rows := _plan_short_rows(x, p, axis, max_norm):
        return lambda x, out: short_rows(x, out) and general(x, None, out)
    return lambda x, out: general(x, None, out)


@plans("renorm_grad")
def renorm_grad(
    x: Meta, out_grad: Meta, x_grad: Meta, p: float, axis: int, max_norm: float
) -> Step:
    return _plan(x, p, axis, max_norm, backward=True)
