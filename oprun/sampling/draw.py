"""The random choices behind one generated call."""

import bisect
import math
from collections import Counter
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from oprun.core.tensors import FLOATS, MAX_RANK, Array, DType, Shape
from oprun.sampling import values as kinds
from oprun.sampling.coverage import Coverage, Option, Pick

T = TypeVar("T")

EDGES = tuple(sorted({(1 << power) + step for power in range(1, 25) for step in (-1, 0, 1)}))
"""Lengths on either side of a vector, a tile, a warp, a block, a grid or a narrow integer."""
COMMON = (2, 3, 5, 7, 14, 56, 224)
"""The windows and sizes of real networks, for which kernels keep paths of their own."""
STRETCHED = (66_000, 70_000)
"""Lengths past 65,535, where a 16-bit number and two of a CUDA grid's three axes end."""
STRETCHED_AXES = (
    *((rank, long, axis) for rank in (1, 2, 3) for long in range(rank) for axis in range(rank)),
    *((4, long, 1) for long in range(4)),
)
"""For an op that works along one axis of any rank: the rank, the long axis, and the op's axis."""
_SCALES = (2000, 20_000, 2**20)
"""Calls whose budgets lie between the same two of these share out the combinations of picks."""
_FRESH_VALUES = 4_194_301
"""A larger tensor repeats itself. The period is prime, so that a wrapped offset shows."""


class Draw:
    """Choices for a call whose tensors hold at most about `budget` elements.

    Calls that share a `coverage` spread their picks over all combinations. `smooth` asks for a
    point where finite differences can be taken. `stretched` asks for one very long dimension:
    a sample lists those it has, at most 24, and takes them `in_turn`. `common` asks for the sizes
    of real networks, and for moderate values that suit any attributes, half of them near ties.
    """

    def __init__(
        self,
        seed: int | Sequence[int],
        budget: int = 2000,
        coverage: Coverage | None = None,
        *,
        smooth: bool = False,
        stretched: bool = False,
        common: bool = False,
    ) -> None:
        self.rng = np.random.default_rng(seed)
        self.budget = budget
        self.smooth = smooth
        self.stretched = stretched
        self.common = common
        self.kept: set[str] = set()
        """Attributes that a sample has ruled out changing, when its call is made again."""
        self.fills_budget = budget >= 20_000 and not common
        """Such a budget is there to cross a kernel's size thresholds, so most of it is used."""
        self.beyond_int32 = budget > 2**31
        self._coverage = coverage or Coverage()
        self._picks: list[Pick] = [
            ("scale", "common" if common else bisect.bisect(_SCALES, budget))
        ]
        self._asked: Counter[str] = Counter()

    def pick(self, name: str, options: Sequence[Option]) -> Option:
        """For a choice that may select a path through a kernel. Make the weightiest ones first."""
        self._asked[name] += 1
        question = (name, self._asked[name])
        option: Option = self._coverage.deal(self.rng, self._picks, question, options)
        self._picks.append((question, option))
        return option

    def in_turn(self, name: str, options: Sequence[Option]) -> Option:
        """The option that `name` has had least, whatever else the call has picked."""
        option: Option = self._coverage.deal(self.rng, [], name, options)
        return option

    def flag(self, name: str, one_in: int = 2) -> bool:
        return self.pick(name, [True, *[False] * (one_in - 1)])

    def integer(self, low: int, high: int) -> int:
        """From `low` to `high`, both included."""
        return int(self.rng.integers(low, high, endpoint=True))

    def choice(self, options: Sequence[T]) -> T:
        return options[self.integer(0, len(options) - 1)]

    def chance(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def length(self, most: int) -> int:
        """From 1 to `most`: often small, often at an edge, sometimes any."""
        most = max(most, 1)
        if self.common:
            return self.choice([size for size in COMMON if size <= most] or [1])
        if self.chance(0.35):
            return self.choice([edge for edge in EDGES if edge <= most])
        return self.integer(1, min(most, 7) if self.chance(0.7) else most)

    def rank(self, least: int = 1) -> int:
        ranks = [*range(MAX_RANK + 1), 1, 2, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4]
        return self.pick("rank", [rank for rank in ranks if rank >= least])

    def edge(self, name: str, most: int) -> int:
        return self.in_turn(name, [edge for edge in EDGES if min(most // 2, 6) < edge <= most])

    def axis(self, rank: int) -> int:
        axis = self.pick(f"axis of {rank}", range(rank))
        return axis - rank if self.flag("negative axis", 3) else axis

    def shape(self, rank: int, budget: int | None = None, never_empty: Sequence[int] = ()) -> Shape:
        room = budget or self.budget
        if rank == 0:
            return ()
        if self.stretched:
            return self.stretched_shape(rank, self.in_turn(f"long axis of {rank}", range(rank)))
        if self.common:
            return self._common_shape(rank, room)
        side = int(room ** (1 / rank) + 1e-9)
        filled = self.fills_budget
        may_be_empty = [axis for axis in range(rank) if axis not in never_empty]
        forms = ["edge"] * (2 if filled else 6) + ["even", "even", "cube", "free"]
        form = "cube" if self.beyond_int32 else self.pick("form", forms)
        if form == "cube" and not (filled and 2 * side**rank < room):
            # With equal sizes, the shape cannot betray a mixed-up axis.
            return (side if filled else self.integer(min(side, 2), side),) * rank

        order = [int(axis) for axis in self.rng.permutation(rank)]
        sizes = [1] * rank
        if form == "edge":
            first = self.in_turn(f"edge axis of {rank} in {self.budget}", range(rank))
            order.sort(key=lambda axis: axis != first)
        for place, axis in enumerate(order):
            later = rank - place - 1
            if filled and not later:
                size = self.integer(room - room // 8, room)
            elif form == "edge" and place == 0:
                # The rare largest calls must not be single lines.
                most = room // 3 if room > 100_000 else room
                size = self.edge(f"length of axis {axis and axis - rank}", most)
            elif form == "even":
                share = int(room ** (1 / (later + 1)))
                size = self.integer(math.ceil(share * 0.6), share)
            else:
                size = self.length(room >> later)
            sizes[axis] = size
            room //= size
        if may_be_empty and not filled and self.flag("empty", 20):
            sizes[self.pick(f"empty axis of {rank}", may_be_empty)] = 0
        return tuple(sizes)

    def _common_shape(self, rank: int, room: int) -> Shape:
        fitting = [size for size in COMMON if size <= room >> min(rank - 1, 2)] or [min(room, 2)]
        sizes = [self.in_turn(f"common size up to {fitting[-1]}", fitting)]
        if rank > 1 and sizes[0] ** 2 <= room and self.chance(0.5):
            sizes *= 2  # a square image
        while len(sizes) < rank:
            sizes.insert(0, self.length(room // math.prod(sizes) >> (rank - len(sizes) - 1)))
        return tuple(map(int, np.roll(sizes, self.choice([0, 0, *range(rank)]))))

    def stretched_shape(self, rank: int, long: int, doubled: int = 1) -> Shape:
        """Some other axes are `doubled`, lest a kernel merge them all into one line."""
        sizes = [1] * rank
        for axis in self.rng.permutation([axis for axis in range(rank) if axis != long])[:doubled]:
            sizes[axis] = 2
        sizes[long] = self.integer(*STRETCHED)
        return tuple(sizes)

    def values(self, shape: Shape, dtype: DType, among: Sequence[str] = kinds.SUMMABLE) -> Array:
        """Ties, NaN, all negative, wide integers and so on. Floats are of a kind `among` these."""
        size = math.prod(shape)
        flat = self._flat_values(min(size, _FRESH_VALUES), dtype, among)
        return (flat if flat.size == size else np.resize(flat, size)).reshape(shape)

    def summands(self, shape: Shape, dtype: DType) -> Array:
        """For a long sum: equal values, whose rounding errors add up and do not cancel."""
        if dtype not in FLOATS or self.smooth:
            return self.values(shape, dtype)
        return np.full(shape, self.choice([0.1, -0.1, 0.7, -0.7])).astype(dtype)

    def _flat_values(self, size: int, dtype: DType, among: Sequence[str]) -> Array:
        if dtype.kind == "c":
            return self._flat_values(2 * size, np.finfo(dtype).dtype, among).view(dtype)
        if dtype.kind == "b":
            return self.rng.random(size) < 0.5
        # A large call is too rare to waste on values that hide a misplaced element.
        telling = self.stretched or (self.fills_budget and not self.flag("any values", 4))
        if dtype not in FLOATS:
            kind = "any" if telling else self.pick("integers", kinds.INTEGER_KINDS)
            return kinds.integers(self.rng, size, dtype, kind)
        if self.smooth:
            return kinds.smooth(self.rng, size).astype(dtype)
        if self.common and "close" in among and self.flag("near ties"):
            return kinds.near_ties(self.rng, size, dtype).astype(dtype)
        if telling or (self.common and "normal" in among):
            return self.rng.standard_normal(size).astype(dtype)
        kind = self.pick("floats", among)
        if kind == "patchwork":
            return kinds.patchwork(self.rng, size, dtype, among).astype(dtype)
        values = kinds.floats(self.rng, size, dtype, kind, self.pick("sign", kinds.SIGNS))
        if special := self.pick("specials", [*kinds.SPECIALS, "nan", *[""] * 10]):
            kinds.sprinkle(self.rng, values, kinds.SPECIALS[special])
        return values.astype(dtype)
