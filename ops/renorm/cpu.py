"""renorm on the CPU."""

import functools
import math

import numpy as np

from oprun.jit import Const, parallel
from oprun.jit.widening import SMALL_BYTES, WideningLaunch
from oprun.kernel import implements
from oprun.tensors import Array, Shape

from . import cpu_kernels as kernels
from .cpu_kernels import ADD_POWERS, DONE, FIND_PEAKS, PEAK, PLANES, POWERS, Job
from .cpu_layout import plan
from .cpu_rows import BLOCK_ELEMENTS, LONGEST_ROW, MOST_ROWS, renorm_rows

NOTHING_SHARED = np.empty(0)


def _limit(p: float, max_norm: float) -> float:
    """The gradient jumps at `max_norm`, so a sum's own rounding must not carry a norm across it."""
    return max_norm if p == math.inf else max_norm * (1 + (1 + 1 / p) * math.ulp(1.0))


@functools.lru_cache(maxsize=64)
def _prepare(
    shape: Shape, axis: int, itemsize: int, p: float, max_norm: float, backward: bool
) -> tuple[Shape, dict[int, WideningLaunch]]:
    """The shape of what pieces share, and the launches by the phase with which they end."""
    groups, layout = plan(shape, axis % len(shape))
    tasks, nbytes = groups * layout.pieces, (2 + backward) * math.prod(shape) * itemsize
    job = Job(p, max_norm, _limit(p, max_norm), backward)
    kind = map(int if nbytes < SMALL_BYTES else Const, (p if p in (1, 2) else 0, backward))
    launch = functools.partial(WideningLaunch, kernels.renorm, tasks, nbytes, layout, job, *kind)
    # In float64, the squares of float32 values need no scaling.
    first = ADD_POWERS if itemsize == 4 and p in (1, 2) else FIND_PEAKS
    if layout.pieces == 1:
        return (), {DONE - 1: launch(first, DONE, True)}
    launches = {phase: launch(phase, phase + 1, phase == first) for phase in range(first, DONE)}
    return (groups, layout.pieces, PLANES, layout.plane), launches


def _renorm(x: Array, g: Array | None, out: Array, p: float, axis: int, max_norm: float) -> None:
    shared_shape, launches = _prepare(x.shape, axis, x.itemsize, p, max_norm, g is not None)
    shared = np.empty(shared_shape) if shared_shape else NOTHING_SHARED
    for phase, launch in launches.items():
        launch((x, g), out, shared)
        if phase == FIND_PEAKS:
            shared[:, :, PEAK] = shared[:, :, PEAK].max(axis=1, keepdims=True)
        elif phase == ADD_POWERS:
            with np.errstate(all="ignore"):
                shared[:, :, POWERS:] = shared[:, :, POWERS:].sum(axis=1, keepdims=True)


def _renorm_short_rows(x: Array, out: Array, p: float, axis: int, max_norm: float) -> bool:
    """Tells whether that kernel was able to."""
    rows, width = x.shape[axis], math.prod(x.shape[axis % x.ndim + 1 :])
    if rows * width < x.size or width > LONGEST_ROW[x.itemsize] or p not in (1, 2) or max_norm == 0:
        return False
    together = min(-(-BLOCK_ELEMENTS // width), MOST_ROWS)
    arguments = (x, out, rows, width, together, p == 2, max_norm, _limit(p, max_norm))
    return not parallel(renorm_rows, -(-rows // together), 2 * x.nbytes, *arguments)


@implements("renorm")
def renorm(x: Array, out: Array, p: float, axis: int, max_norm: float) -> None:
    if 2 * x.nbytes < SMALL_BYTES or not _renorm_short_rows(x, out, p, axis, max_norm):
        _renorm(x, None, out, p, axis, max_norm)


@implements("renorm_grad")
def renorm_grad(
    x: Array, out_grad: Array, x_grad: Array, p: float, axis: int, max_norm: float
) -> None:
    _renorm(x, out_grad, x_grad, p, axis, max_norm)
