"""`numpy`: the kernels that are an idiom of NumPy's, as a baseline for benchmarks."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from .peer import KernelPeer, corner, grouped_shape, permutation, require, resolve_pool

if TYPE_CHECKING:
    from .peer import Work
    from .wire import Array


def _accumulator(x: Any) -> Any:
    return np.float32 if x.dtype.name in ("float16", "bfloat16") else x.dtype


class Peer(KernelPeer):
    """Written against `xp`, so that it serves CuPy too."""

    xp: Any = np

    def __init__(self, on_card: bool, threads: int) -> None:
        self.builders = {
            "pool2d": self.pool,
            "pool3d": self.pool,
            "maxout": self.maxout,
            "transpose": self.transpose,
            "transpose_grad": self.transpose_grad,
            "take_along_axis": self.take,
            "take_along_axis_grad": self.take_grad,
            "put_along_axis": self.put,
            "segment_pool": self.segment_pool,
            "renorm": self.renorm,
        }

    def library(self) -> tuple[str, str]:
        return "NumPy", np.__version__

    def to_tensor(self, array: Array) -> Any:
        return array

    def to_array(self, tensor: Any) -> Array:
        return np.asarray(tensor)

    def _require(self, condition: Any, lacking: str) -> None:
        require(condition, f"{self.library()[0]} has no op for {lacking}")

    def pool(self, x: Any, pooling_type: str, **attrs: Any) -> Work:
        pool = resolve_pool(x.shape, **attrs)
        self._require(
            all(a.windows * a.size == a.length and not a.before for a in pool.axes)
            and all(a.windows == 1 or a.stride == a.size for a in pool.axes),
            "windows that do not tile the input",
        )
        first = 1 if pool.channels_last else 2
        tiles = [size for axis in pool.axes for size in (axis.windows, axis.size)]
        tiled = x.reshape(*x.shape[:first], *tiles, *x.shape[first + len(pool.axes) :])
        within = tuple(range(first + 1, first + len(tiles), 2))
        if pooling_type == "max":
            return lambda: tiled.max(within)
        return lambda: tiled.mean(within, _accumulator(x)).astype(x.dtype, copy=False)

    def maxout(self, x: Any, groups: int, axis: int) -> Work:
        grouped = x.reshape(grouped_shape(x.shape, groups, axis))
        if groups == 2:
            first, second = self.xp.moveaxis(grouped, axis % 4 + 1, 0)
            return lambda: self.xp.maximum(first, second)
        return lambda: grouped.max(axis % 4 + 1)

    def transpose(self, x: Any, axis: list[int]) -> Work:
        return lambda: x.transpose(permutation(axis)).copy("C")

    def transpose_grad(self, out_grad: Any, axis: list[int]) -> Work:
        return self.transpose(out_grad, permutation(axis, inverse=True))

    def _targets(self, x: Any, index: Any, axis: int) -> Any:
        """Flat offsets, which index faster than one array for each dimension."""
        steps = [int(np.prod(x.shape[after:])) for after in range(1, x.ndim + 1)]
        lines = self.xp.zeros((), np.int64)
        for dimension, size in enumerate(index.shape):
            if dimension != axis % x.ndim:
                shape = (size, *[1] * (x.ndim - 1 - dimension))
                lines = lines + self.xp.arange(size).reshape(shape) * steps[dimension]
        index = index.astype(np.int64) % max(x.shape[axis], 1)
        return lambda: (lines + (index if steps[axis] == 1 else index * steps[axis])).ravel()

    def take(self, x: Any, index: Any, axis: int) -> Work:
        targets = self._targets(x, index, axis)
        return lambda: x.take(targets()).reshape(index.shape)

    def take_grad(self, x: Any, index: Any, out_grad: Any, axis: int) -> Work:
        return self.put(self.xp.zeros_like(x), index, out_grad, axis, "add", include_self=True)

    def put(
        self, x: Any, index: Any, value: Any, axis: int, reduce: str, include_self: bool
    ) -> Work:
        self._require(reduce == "assign" or (reduce == "add" and include_self), "this reduction")
        targets, values = self._targets(x, index, axis), value[corner(index.shape)].ravel()

        def assign() -> Any:
            out = x.flatten()
            out[targets()] = values
            return out.reshape(x.shape)

        def add() -> Any:
            out = x.astype(_accumulator(x)).ravel()
            self.xp.add.at(out, targets(), values.astype(out.dtype, copy=False))
            return out.astype(x.dtype, copy=False).reshape(x.shape)

        return add if reduce == "add" else assign

    def segment_pool(self, x: Any, segment_ids: Any, pooltype: str) -> Work:
        self._require(pooltype != "MEAN" and x.size, "a mean of segments, or for empty ones")
        ids = segment_ids.ravel()
        shape = (int(ids[-1]) + 1, *x.shape[1:])
        return lambda: self._reduce_segments(x, ids, shape, pooltype).astype(x.dtype, copy=False)

    def _reduce_segments(self, x: Any, ids: Any, shape: tuple[int, ...], pooltype: str) -> Any:
        combine = {"SUM": np.add, "MAX": np.maximum, "MIN": np.minimum}[pooltype]
        starts = np.flatnonzero(np.diff(ids, prepend=-1))
        out = np.zeros(shape, x.dtype)
        out[ids[starts]] = combine.reduceat(x, starts, dtype=_accumulator(x))
        return out

    def renorm(self, x: Any, p: float, axis: int, max_norm: float) -> Work:
        self._require(x.size and p in (1, 2, math.inf), "this norm of a slice")
        others = tuple(dimension for dimension in range(x.ndim) if dimension != axis % x.ndim)

        def norms() -> Any:
            if p == 2:
                return self.xp.sqrt((x * x).sum(others, keepdims=True))
            return (abs(x).sum if p == 1 else abs(x).max)(others, keepdims=True)

        def scale() -> Any:
            n = norms()
            return x * self.xp.where(n > max_norm, max_norm / n, x.dtype.type(1))

        exact = abs(x).max(others, keepdims=True) == 0
        smallest = float(np.finfo(x.dtype).tiny) ** 0.4
        self._require(
            (self.xp.isfinite(norms()) & (exact | (norms() > smallest))).all(),
            "a norm whose powers overflow or underflow",
        )
        return scale
