"""Chooses the kernel for a pooling call. Each of the families that pool comes through here."""

import functools
import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from oprun.jit import LANES, Const
from oprun.jit.outputs import allocate
from oprun.tensors import Array, DType, Meta

from . import cpu_backward, cpu_columns, cpu_direct, cpu_runs, cpu_separable
from .cpu_geometry import Geometry
from .cpu_reductions import AVERAGE, FIND, MAX, SPREAD
from .cpu_scatter import scatter

SMALL_CALL = 1024
"""Up to so many cells and windows, speed is not worth a compilation."""

LARGE_CALL = 2**16
"""From so many on, it is worth one for the size of the window."""

MOST_MASK_BYTES = 16 * 1024**2
"""Of the temporary mask in a gradient, unless one plane needs more."""

Pooling: TypeAlias = Callable[[Array, Array, Array | None], object]


def pool(g: Geometry, reduction: Const, x: Array, out: Array, mask: Array | None = None) -> None:
    """`FIND` reads `out`. `SPREAD` takes the gradient of the output, and gives the input's."""
    if x.itemsize > 2 or x.size + out.size > SMALL_CALL:
        _plan(g, reduction)(x, out, mask)
        return
    # The arithmetic is float32's anyway, so a small call borrows its kernel.
    with np.errstate(all="ignore"):
        wide = out.astype(np.float32)
        _plan(g, reduction)(x.astype(np.float32), wide, mask)
        if reduction != FIND:
            out[...] = wide


@functools.lru_cache(maxsize=64)
def _plan(g: Geometry, reduction: Const) -> Pooling:
    if g.elements <= SMALL_CALL:
        return cpu_direct.plan(g, reduction, lanes=1)
    specialised = g.elements >= LARGE_CALL
    length, runs = cpu_runs.run_length(g) or 0, g.planes * g.plane_windows
    if length >= LANES and reduction in (AVERAGE, MAX):
        return _maskless(cpu_runs.plan_reduction(runs, length, reduction, specialised=specialised))
    if length >= LANES and reduction == SPREAD:
        return _maskless(cpu_runs.plan_spread(runs, length))
    if specialised and cpu_columns.suits(g) and reduction in (AVERAGE, MAX):
        return _maskless(cpu_columns.plan_reduction(g, reduction))
    vectors = min(2 ** math.ceil(math.log2(-(-g.channels // LANES))), 4) if specialised else 1
    direct = cpu_direct.plan(g, reduction, lanes=vectors * LANES if g.channels > 1 else 1)
    separable = cpu_separable.plan(g, reduction, specialised=specialised)
    if separable is None:
        return direct
    # `separable` returns True if it had to give up.
    return lambda *tensors: separable(*tensors) and direct(*tensors)


def _maskless(launch: Callable[[Array, Array], object]) -> Pooling:
    return lambda x, out, _: launch(x, out)


def average_grad(g: Geometry, out_grad: Array, x_grad: Array) -> None:
    if one_pass := _plan_one_pass(g, x_grad.dtype, is_max=False):
        one_pass(x_grad, out_grad, out_grad, x_grad)  # The first two are not read.
    else:
        pool(g, SPREAD, out_grad, x_grad)


def max_grad(g: Geometry, x: Array, out: Array, out_grad: Array, x_grad: Array) -> None:
    if one_pass := _plan_one_pass(g, x.dtype, is_max=True):
        one_pass(x, out, out_grad, x_grad)
    else:
        _find_and_scatter(g, x, out, out_grad, x_grad)


@functools.lru_cache(maxsize=64)
def _plan_one_pass(g: Geometry, dtype: DType, *, is_max: bool) -> Callable[..., object] | None:
    if g.elements < LARGE_CALL:
        return None
    length = cpu_runs.run_length(g) or 0
    if length >= LANES:
        is_routed = is_max and length <= cpu_runs.LONGEST_ROUTED
        return cpu_runs.plan_max_grad(g.planes * g.plane_windows, length) if is_routed else None
    if is_max and cpu_columns.suits(g):
        return cpu_columns.plan_max_grad(g)
    return cpu_backward.plan(g, dtype, is_max=is_max)


def _find_and_scatter(g: Geometry, x: Array, out: Array, out_grad: Array, x_grad: Array) -> None:
    """Finds each window's maximum and scatters the gradient there, some planes at a time."""
    places = np.dtype(np.int32 if g.plane_cells < 2**31 - 1 else np.int64)
    batches = math.ceil(out.size * places.itemsize / MOST_MASK_BYTES)
    step = -(-g.planes // batches)
    mask = allocate(Meta((step, g.plane_windows), places))
    by_plane = [tensor.reshape(g.planes, -1) for tensor in (x, out, out_grad, x_grad)]
    for start in range(0, g.planes, step):
        x, out, out_grad, x_grad = (tensor[start : start + step] for tensor in by_plane)
        pool(g._replace(planes=len(x)), FIND, x, out, mask)
        scatter(mask[: len(x)], out_grad, x_grad, len(x), within=g)
