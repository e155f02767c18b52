"""`cupy`: NumPy's idioms on a card, as a baseline for benchmarks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cupy
import numpy as np

from . import numpy_ops
from .base import L2_SWEEP_BYTES, CardClock
from .peer import require

if TYPE_CHECKING:
    from .peer import Work
    from .wire import Array


class CupyClock(CardClock):
    def __init__(self) -> None:
        runtime = cupy.cuda.runtime
        self.name = runtime.getDeviceProperties(runtime.getDevice())["name"].decode()

    def cache_sweep(self) -> Work:
        ballast = cupy.cuda.alloc(L2_SWEEP_BYTES)
        return lambda: ballast.memset_async(0, L2_SWEEP_BYTES)

    def mark(self) -> Any:
        event = cupy.cuda.Event()
        event.record()
        return event

    def seconds_between(self, start: Any, end: Any) -> float:
        end.synchronize()
        return float(cupy.cuda.get_elapsed_time(start, end)) / 1e3


class Peer(numpy_ops.Peer):
    xp = cupy

    def __init__(self, on_card: bool, threads: int) -> None:
        super().__init__(on_card, threads)
        self.card = CupyClock()

    def library(self) -> tuple[str, str]:
        return "CuPy", cupy.__version__

    def to_tensor(self, array: Array) -> Any:
        require(array.dtype.name != "bfloat16", "CuPy's ops do not all take bfloat16")
        return cupy.asarray(array)

    def to_array(self, tensor: Any) -> Array:
        return np.asarray(cupy.asnumpy(tensor))

    def put(
        self, x: Any, index: Any, value: Any, axis: int, reduce: str, include_self: bool
    ) -> Work:
        self._require(reduce == "assign" or x.dtype.kind == "f", "an atomic sum of every integer")
        return super().put(x, index, value, axis, reduce, include_self)

    def segment_pool(self, x: Any, segment_ids: Any, pooltype: str) -> Work:
        self._require(pooltype == "SUM" and x.dtype.kind == "f", "segments, but for float sums")
        return super().segment_pool(x, segment_ids, pooltype)

    def _reduce_segments(self, x: Any, ids: Any, shape: tuple[int, ...], pooltype: str) -> Any:
        # CuPy's reduceat subtracts running sums, which loses small segments.
        out = cupy.zeros(shape, np.promote_types(x.dtype, np.float32))
        cupy.add.at(out, ids, x)
        return out
