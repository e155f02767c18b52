"""The calls that a seed stands for. They never depend on what a device did with the last one."""

import itertools
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from oprun import catalog
from oprun.checks.calls import Recipe, random_recipes
from oprun.core.call import Call
from oprun.core.limits import memory_limit
from oprun.core.tensors import DType
from oprun.sampling import Coverage, Draw

SMALL_BUDGETS = (24, 200, 1100, 5000)
BUDGET_EVERY = {100: 1_200_000, 130: 300_000, 27: 70_000}
"""So often, a call is made to pass 2**20, 2**18 or 2**16 elements."""
STRETCHED_CALLS = range(401, 425)
"""In these, each dimension of the op takes its turn at being longer than 65,535."""
STRETCHED_BUDGET = 140_000
BEYOND_FLOAT32 = 20_000_000
"""From 2**24, a float32 cannot number the elements."""
BEYOND_INT32 = 1291**3
COPIES_HELD = 9
"""Of one tensor at the worst moment, counting both sides' inputs and outputs and a child's."""


class Generated(NamedTuple):
    number: int
    """Of the forward call, from 1. Its gradient and its double grad share it."""
    budget: int
    recipe: Recipe
    call: Call


@dataclass(frozen=True)
class Plan:
    op: str
    """A forward op stands for its gradients too."""
    seed: int
    cases: int
    large: bool = False

    def sizes(self) -> list[tuple[int, DType | None]]:
        """Each forward call's budget, and its dtype where the size leaves no choice."""
        sizes: list[tuple[int, DType | None]] = [
            (_budget(number), None) for number in range(1, self.cases + 1)
        ]
        if self.large:
            sizes += [(BEYOND_FLOAT32, None)] * 2
            if self.why_not_beyond_int32 is None:
                sizes.append((BEYOND_INT32, self._one_byte_dtype))
        return sizes

    @property
    def why_not_beyond_int32(self) -> str | None:
        if self._one_byte_dtype is None:
            return "it takes no one-byte dtype"
        if memory_limit() < COPIES_HELD * BEYOND_INT32:
            return f"that needs {COPIES_HELD * BEYOND_INT32 / 1e9:.0f} GB of memory"
        return None

    @property
    def _one_byte_dtype(self) -> DType | None:
        dtypes = catalog.signature(self.op).kernel.dtypes
        return next((d for d in dtypes if d.itemsize == 1 and d.kind in "iu"), None)

    def rounds(self) -> Iterator[Iterator[Generated]]:
        """For each forward call, it and its backward calls."""
        forward = catalog.forward_op(self.op)
        depth = [catalog.signature(op).kernel for op in catalog.with_gradients(forward)].index(
            catalog.signature(self.op).kernel
        )
        coverage = Coverage()

        def calls(number: int, budget: int, dtype: DType | None) -> Iterator[Generated]:
            seed = [self.seed, zlib.crc32(forward.encode()), number]
            draw = Draw(seed, budget, coverage, stretched=budget == STRETCHED_BUDGET)
            for recipe, call in itertools.islice(random_recipes(forward, draw, dtype), depth, None):
                yield Generated(number, budget, recipe, call)

        return (calls(number, *size) for number, size in enumerate(self.sizes(), 1))


def _budget(number: int) -> int:
    if number in STRETCHED_CALLS:
        return STRETCHED_BUDGET
    usual = SMALL_BUDGETS[(number - 1) % len(SMALL_BUDGETS)]
    return next((budget for every, budget in BUDGET_EVERY.items() if number % every == 0), usual)
