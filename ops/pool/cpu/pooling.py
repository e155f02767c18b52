"""Chooses the kernel for a pooling call. Every op that pools comes through here."""

import numpy as np

from oprun.core.kernel import Step
from oprun.core.tensors import FLOAT32, HALVES, Array, DType, Meta, ceil_div
from oprun.jit import LANES, Const
from oprun.jit.outputs import allocate
from oprun.jit.widening import USUAL

from . import backward, columns, direct, runs, scatter, separable, unpadded
from .geometry import Geometry
from .reductions import AVERAGE, FIND, MAX, SPREAD

# The larger a call, the more of it is worth compiling in. These count cells and windows.
SMALL_CALL = 1024
"""Up to here, nothing is."""
MEDIUM_CALL = 2**15
"""From here on, float16 and float32 have their stride compiled in, or forward a square window."""
LARGE_CALL = 2**19
"""From here on, any window is, in any dtype."""

MOST_MASK_BYTES = 16 * 1024**2
"""Of the temporary mask in a gradient, unless one plane needs more."""


def plan(g: Geometry, reduction: Const, dtype: DType) -> Step:
    """The step takes `x` and `out`, and for `ARGMAX` and `FIND` a mask.

    `FIND` reads `out`. `SPREAD` takes the gradient of the output, and gives the input's.
    """
    if dtype not in HALVES or g.elements >= (MEDIUM_CALL if dtype in USUAL else LARGE_CALL):
        return _plan_by_shape(g, reduction, dtype)
    step = _plan_by_shape(g, reduction, FLOAT32)

    # The arithmetic is float32's anyway, so the call borrows its kernel.
    @np.errstate(all="ignore")
    def in_float32(x: Array, out: Array, *mask: Array) -> None:
        wide = out.astype(FLOAT32)
        step(x.astype(FLOAT32), wide, *mask)
        if reduction != FIND:
            out[...] = wide

    return in_float32


def _plan_by_shape(g: Geometry, reduction: Const, dtype: DType) -> Step:
    is_medium, is_large = g.elements >= MEDIUM_CALL, g.elements >= LARGE_CALL
    if is_medium and g.channels >= LANES:
        fallback = direct.plan(g, reduction, lanes=LANES)
    else:
        fallback = direct.plan(g, int(reduction), lanes=1)
    if g.elements <= SMALL_CALL:
        return fallback
    length, count = runs.run_length(g) or 0, g.planes * g.plane_windows
    if length >= LANES and reduction in (AVERAGE, MAX):
        return runs.plan_reduction(count, length, reduction, dtype, specialised=is_large)
    if length >= LANES and reduction == SPREAD:
        return runs.plan_spread(count, length)
    if is_medium and columns.suits(g) and reduction in (AVERAGE, MAX):
        return columns.plan_reduction(g, reduction)
    strided = is_large or (is_medium and dtype in USUAL)
    is_usual = reduction not in (SPREAD, FIND) and 1 < g.height.extent == g.width.extent
    specialised = is_large or (strided and is_usual)
    quick = unpadded.plan(g, reduction, dtype) if specialised else None
    quick = quick or separable.plan(g, reduction, dtype, strided=strided, specialised=specialised)
    if quick is None:
        return fallback
    # `quick` returns True if it had to give up.
    return lambda *tensors: quick(*tensors) and fallback(*tensors)


def plan_average_grad(g: Geometry, dtype: DType) -> Step:
    """The step takes `x` and `out`, which it does not read, `out_grad` and `x_grad`."""
    is_runs = (runs.run_length(g) or 0) >= LANES
    if (
        g.elements >= LARGE_CALL
        and not is_runs
        and (one_pass := backward.plan(g, dtype, is_max=False))
    ):
        return one_pass
    spread = plan(g, SPREAD, dtype)
    return lambda x, out, out_grad, x_grad: spread(out_grad, x_grad)


def plan_max_grad(g: Geometry, dtype: DType) -> Step:
    """The step takes `x`, `out`, `out_grad` and `x_grad`."""
    if g.elements >= MEDIUM_CALL:
        length = runs.run_length(g) or 0
        if LANES <= length <= runs.LONGEST_ROUTED:
            return runs.plan_max_grad(g.planes * g.plane_windows, length)
        if columns.suits(g):
            return columns.plan_max_grad(g)
        if g.elements >= LARGE_CALL and (one_pass := backward.plan(g, dtype, is_max=True)):
            return one_pass
    places = np.dtype(np.int32 if g.plane_cells < 2**31 - 1 else np.int64)
    batches = ceil_div(g.planes * g.plane_windows * places.itemsize, MOST_MASK_BYTES)
    if batches == 1:
        return _plan_find_and_scatter(g, dtype, places)
    most = ceil_div(g.planes, batches)
    sizes = {most, g.planes % most} - {0}
    steps = {size: _plan_find_and_scatter(g._replace(planes=size), dtype, places) for size in sizes}

    def in_batches(*tensors: Array) -> None:
        for start in range(0, g.planes, most):
            batch = [tensor.reshape(g.planes, -1)[start : start + most] for tensor in tensors]
            steps[len(batch[0])](*batch)

    return in_batches


def _plan_find_and_scatter(g: Geometry, dtype: DType, places: DType) -> Step:
    """Finds each window's maximum, and scatters the gradient there."""
    found = Meta((g.planes, g.plane_windows), places)
    find = plan(g, FIND, dtype)
    send = scatter.plan(found, Meta((g.planes, g.plane_cells), dtype), g.planes, within=g)

    def step(x: Array, out: Array, out_grad: Array, x_grad: Array) -> None:
        mask = allocate(found)
        find(x, out, mask)
        send(mask, out_grad, x_grad)

    return step
