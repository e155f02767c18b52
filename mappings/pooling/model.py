"""The pools and maxout."""

import math
from collections.abc import Iterator

import numpy as np

from oprun.core.call import Call
from oprun.core.declaration import since
from oprun.core.errors import InputError
from oprun.core.tensors import Array, Shape, accumulator, widen
from oprun.releases.imitation import Faults, Model, Outputs

from ..c_arithmetic import LOWEST, exact, require_inside, running_sum, scatter_sum
from . import windows
from .window_table import Table, window_table

CELLS_AT_A_TIME = 1 << 22


def _planes(call: Call, name: str) -> Array:
    """A tensor as (plane, cell)."""
    x: Array = call[name]
    x = np.moveaxis(x, -1, 1) if windows.channels_last(call) else x
    return x.reshape(math.prod(x.shape[:2]), math.prod(x.shape[2:]))


def _tensor(call: Call, planes: Array, plane: Shape) -> Array:
    if windows.channels_last(call):
        return np.moveaxis(planes.reshape(call.x.shape[0], call.x.shape[-1], *plane), 1, -1)
    return planes.reshape(*call.x.shape[:2], *plane)


def _gathered(call: Call, table: Table) -> Iterator[tuple[slice, Array]]:
    """Some planes at a time, with their values as (plane, window, cell)."""
    x = _planes(call, "x")
    if not x.shape[1]:
        x = np.zeros((len(x), 1), x.dtype)  # something for the table's filling to name
    step = max(CELLS_AT_A_TIME // max(table.cells.size, 1), 1)
    for start in range(0, len(x), step):
        some = slice(start, start + step)
        yield some, widen(x[some])[:, table.cells]


def _maximum(cells: Array, real: Array, faults: Faults) -> Array:
    nan = np.isnan(cells) & real
    counted = real
    if "P4" in faults:
        counted = real & ~np.logical_or.accumulate(nan[..., ::-1], axis=-1)[..., ::-1]
    largest = np.where(counted, cells, -np.inf).max(axis=-1)
    if "P5" in faults:
        # A NaN displaces the starting value too.
        largest = np.where(nan.any(axis=-1), largest, np.maximum(largest, LOWEST))
    return np.where(counted.any(axis=-1), largest, np.where(real.any(axis=-1), np.nan, LOWEST))


def _average(call: Call, cells: Array, table: Table, faults: Faults) -> Array:
    dtype, divisors = exact(call.x.dtype), table.divisors
    if "P22" in faults:
        dtype, divisors = accumulator(call.x.dtype), divisors.astype(call.x.dtype)
    return np.asarray(running_sum(np.where(table.real, cells, 0), dtype) / divisors.astype(dtype))


def pool(call: Call, faults: Faults) -> Outputs:
    kind = call["pooling_type"]
    if kind not in ("max", "avg") and "P16" not in faults:
        raise InputError("the pooling type is unknown")
    if kind == "max" and call.kernel.name == "pool2d_double_grad":
        raise InputError("a max pool has no double grad")
    table = window_table(call, faults)
    out = np.empty((len(_planes(call, "x")), len(table.cells)), call.x.dtype)
    for some, cells in _gathered(call, table):
        if "P20" in faults and faults.release in since("3.1.1"):
            out[some] = 0 if kind == "max" else np.nan
        elif kind == "max":
            out[some] = _maximum(cells, table.real, faults)
        elif kind == "avg":
            out[some] = _average(call, cells, table, faults)
        else:
            out[some] = table.real.sum(axis=-1) ** np.inf
    return {"out": _tensor(call, out, table.shape)}


def pool_grad(call: Call, faults: Faults) -> Outputs:
    table, dtype = window_table(call, faults), call.x.dtype
    summing = dtype if "P22" in faults else exact(dtype)
    out, upstream = _planes(call, "out"), _planes(call, "out_grad").astype(summing)
    x_grad = np.empty(_planes(call, "x").shape, dtype)
    shares = 1 / table.divisors
    if "P8" in faults or summing.itemsize <= 4:
        shares = shares.astype(np.float32)
    for some, cells in _gathered(call, table):
        g, takes = upstream[some], np.broadcast_to(table.real, cells.shape)
        if call["pooling_type"] == "max":
            matches = takes & (cells == widen(out[some])[..., None])
            takes = matches & (matches.cumsum(axis=-1) == 1)
        else:
            g = g * shares.astype(summing)
        plane, window, cell = np.nonzero(takes)
        part = x_grad[some]
        targets = plane * part.shape[1] + table.cells[window, cell]
        part[:] = scatter_sum(part.size, targets, g[plane, window], summing).reshape(part.shape)
    return {"x_grad": _tensor(call, x_grad, windows.lengths(call))}


def pool_with_index(call: Call, faults: Faults) -> Outputs:
    table = window_table(call, faults)
    out = np.empty((len(_planes(call, "x")), len(table.cells)), call.x.dtype)
    mask = np.empty(out.shape, np.int32)
    for some, cells in _gathered(call, table):
        counted = table.real & (cells > LOWEST) if "P5" in faults else table.real
        found = counted.any(axis=-1)
        largest = np.fmax.reduce(np.where(counted, cells, np.nan), axis=-1)
        first = (counted & (cells == largest[..., None])).argmax(axis=-1)
        out[some] = np.where(found, largest, LOWEST)
        mask[some] = np.where(found, table.cells[np.arange(len(table.cells)), first], -1)
    if "P20" in faults and faults.release in since("3.1.1"):
        out[:], mask[:] = np.nan, 0
    return {"out": _tensor(call, out, table.shape), "mask": _tensor(call, mask, table.shape)}


def pool_with_index_grad(call: Call, faults: Faults) -> Outputs:
    x, mask = call.x, _planes(call, "mask")
    targets = np.arange(len(mask))[:, None] * math.prod(x.shape[2:]) + mask
    used = (mask >= 0) | ("P6" in faults)
    require_inside(targets[used], x.size, "P6")
    summing = x.dtype if "P22" in faults else exact(x.dtype)
    x_grad = scatter_sum(x.size, targets[used], _planes(call, "out_grad")[used], summing)
    return {"x_grad": x_grad.astype(x.dtype).reshape(x.shape)}


def maxout(call: Call, faults: Faults) -> Outputs:
    axis = call["axis"]
    values = np.moveaxis(widen(call["x"]), axis, -1)
    cells = values.reshape(*values.shape[:-1], -1, call["groups"])
    largest = _maximum(cells, np.ones(cells.shape[-1], bool), faults)
    return {"out": np.moveaxis(largest, -1, axis).astype(call.x.dtype)}


MODELS: dict[str, Model] = {
    "pool2d": pool,
    "pool3d": pool,
    "pool2d_double_grad": pool,
    "pool2d_grad": pool_grad,
    "pool3d_grad": pool_grad,
    "max_pool2d_with_index": pool_with_index,
    "max_pool3d_with_index": pool_with_index,
    "max_pool2d_with_index_grad": pool_with_index_grad,
    "max_pool3d_with_index_grad": pool_with_index_grad,
    "maxout": maxout,
}
