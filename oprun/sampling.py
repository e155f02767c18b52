"""What a spec needs to generate calls of its kernel, for fuzzing and for benchmarks."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import ml_dtypes
import numpy as np

from oprun.tensors import FLOATS, Array, DType, Shape

T = TypeVar("T")

# Lengths on either side of a vector, a tile, a warp and a block.
EDGES = tuple(size + step for size in (8, 16, 32, 64, 128, 256, 1024) for step in (-1, 0, 1))


class Sample(NamedTuple):
    """A call in the kernel's names. An attribute that is left out takes its default."""

    inputs: dict[str, Array]
    attrs: dict[str, Any]


class Workload(NamedTuple):
    """A benchmark: the shape of the first input, and attributes in the kernel's names."""

    name: str
    shape: Shape
    attrs: Mapping[str, Any]


def normal(rng: np.random.Generator, shape: Shape, dtype: DType) -> Array:
    """Standard normal values; for integers, such values times 100."""
    values = np.asarray(rng.standard_normal(shape, dtype=np.float32))
    if dtype.kind in "iub":
        values = np.asarray(values * 100).astype(np.int64)
    return values.astype(dtype, copy=False)


def normal_x(rng: np.random.Generator, shape: Shape, dtype: DType) -> dict[str, Array]:
    return {"x": normal(rng, shape, dtype)}


class Draw:
    """The random choices behind one generated call, whose tensors hold about `budget` elements."""

    def __init__(self, seed: int | Sequence[int], budget: int = 2000) -> None:
        self.rng = np.random.default_rng(seed)
        self.budget = budget

    def integer(self, low: int, high: int) -> int:
        """From `low` to `high`, both included."""
        return int(self.rng.integers(low, high, endpoint=True))

    def choice(self, options: Sequence[T]) -> T:
        return options[self.integer(0, len(options) - 1)]

    def chance(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def length(self, most: int) -> int:
        """From 1 to `most`: often small, often at an edge, sometimes all there is room for."""
        most = max(most, 1)
        edges = [edge for edge in EDGES if edge <= most]
        if edges and self.chance(0.35):
            return self.choice(edges)
        return self.integer(1, min(most, 7) if self.chance(0.7) else most)

    def shape(self, rank: int, budget: int | None = None, never_empty: Sequence[int] = ()) -> Shape:
        room = budget or self.budget
        sizes = [1] * rank
        if rank > 1 and self.chance(0.1):
            # With equal sizes, the shape cannot betray a mixed-up axis.
            sizes = [self.length(int(room ** (1 / rank)))] * rank
        else:
            for place, axis in enumerate(self.rng.permutation(rank)):
                sizes[axis] = self.length(room >> (rank - place - 1))
                room //= sizes[axis]
        may_be_empty = [axis for axis in range(rank) if axis not in never_empty]
        if may_be_empty and self.chance(0.04):
            sizes[self.choice(may_be_empty)] = 0
        return tuple(sizes)

    def axis(self, rank: int) -> int:
        return self.integer(-rank, rank - 1)

    def values(self, shape: Shape, dtype: DType) -> Array:
        """Values of one of the kinds that expose faults: ties, all negative, NaN, wide integers."""
        if dtype in FLOATS:
            return self._floats(shape, dtype)
        if dtype.kind == "c":
            return self._floats((*shape, 2), np.finfo(dtype).dtype).view(dtype).reshape(shape)
        if dtype.kind == "b":
            return np.asarray(self.rng.random(shape) < 0.5)
        info = np.iinfo(dtype)
        low, high = (max(info.min, -4), 4) if self.chance(0.6) else (info.min, info.max)
        return np.asarray(self.rng.integers(low, high, shape, dtype, endpoint=True))

    def _floats(self, shape: Shape, dtype: DType) -> Array:
        values = self.rng.standard_normal(shape)
        kind = self.choice(["normal", "normal", "ties", "ties", "negative", "constant", "scaled"])
        if kind == "ties":
            values = np.round(values * 1.5)
        elif kind == "negative":
            values = -0.5 - np.abs(values)
        elif kind == "constant":
            values = np.full(shape, self.choice([1.0, 0.1, -3.0, -np.inf]))
        elif kind == "scaled":
            decades = np.log10(float(ml_dtypes.finfo(dtype).max))
            values = values * 10.0 ** (decades * self.choice([-0.5, 0.25, 0.55]))
        if self.chance(0.25):
            specials = self.choice([[np.nan], [-np.inf], [np.nan, np.inf, -np.inf, 0.0, -0.0]])
            replaced = self.rng.random(shape) < self.choice([0.02, 0.3])
            values = np.where(replaced, self.rng.choice(specials, shape), values)
        return np.asarray(values).astype(dtype)
