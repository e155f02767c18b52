"""The calls that a seed stands for. They depend on a device only where it skips some."""

import itertools
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from oprun import catalog
from oprun.checks.calls import Recipe, dtypes_by_weight, random_recipes
from oprun.checks.fuzz import twins
from oprun.checks.fuzz.dtypes import DtypeMenu
from oprun.core.call import Call
from oprun.core.limits import memory_limit
from oprun.core.tensors import DType
from oprun.sampling import Coverage, Draw

PERIOD, COMMON_PLACE = 8, 5
"""Of so many calls, this one has the sizes of real networks, and the next is its twin. The rest
are ordinary, and the figures below count only those."""
SMALL_BUDGETS = (24, 200, 1100, 5000)
BUDGET_EVERY = {100: 1_200_000, 130: 300_000, 27: 70_000}
"""So often, a call is made to pass 2**20, 2**18 or 2**16 elements."""
STRETCHED_CALLS = range(401, 425)
"""In these, each dimension of the op takes its turn at being longer than 65,535."""
STRETCHED_BUDGET = 140_000
COMMON_BUDGETS = (200, 1100, 5000, 400, 16_000)
IMAGE_EVERY, IMAGE_BUDGET = 23, 2 * 224 * 224
DONORS = 6
"""Calls that lend a twin the value of an attribute."""
REDRAWS = 3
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
    dtype: DType
    """That the round was drawn in."""
    attempt: int
    """How many rounds with this number the device has skipped."""


@dataclass(frozen=True)
class Plan:
    op: str
    """A forward op stands for its gradients too."""
    seed: int
    cases: int
    large: bool = False
    dtypes: tuple[DType, ...] = ()
    """Only these, if any are given."""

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
        dtypes = filter(self.allows, catalog.signature(self.op).kernel.dtypes)
        return next((d for d in dtypes if d.itemsize == 1 and d.kind in "iu"), None)

    @property
    def round_count(self) -> int:
        """Unless some are drawn again."""
        return len(self.sizes()) - (self.cases + PERIOD - COMMON_PLACE - 1) // PERIOD

    def menu(self) -> DtypeMenu:
        weighted = dtypes_by_weight(catalog.signature(catalog.forward_op(self.op)).kernel)
        return DtypeMenu([dtype for dtype in weighted if self.allows(dtype)])

    def allows(self, dtype: DType) -> bool:
        return not self.dtypes or dtype in self.dtypes

    def rounds(self, menu: DtypeMenu | None = None) -> Iterator[Iterator[Generated]]:
        """For each forward call, it and its backward calls. A twin is in its original's round.

        The caller may tell `menu` how each round went, before it asks for the next. A round that
        was skipped is then followed by another in its place.
        """
        series = _Series(self, menu or self.menu())
        for number, (budget, dtype) in enumerate(self.sizes(), 1):
            if number <= self.cases and number % PERIOD == COMMON_PLACE + 1:
                continue
            yield series.round(number, budget, dtype, 0)
            for attempt in range(1, REDRAWS + 1 if number <= self.cases else 0):
                if series.menu.skipped_last and series.menu.proven:
                    yield series.round(number, budget, dtype, attempt)


class _Series:
    def __init__(self, plan: Plan, menu: DtypeMenu) -> None:
        self.plan, self.menu = plan, menu
        self._forward = catalog.forward_op(plan.op)
        chain = [catalog.signature(op).kernel for op in catalog.with_gradients(self._forward)]
        self._depth = chain.index(catalog.signature(plan.op).kernel)
        self._coverage, self._common_coverage = Coverage(), Coverage()

    def round(
        self, number: int, budget: int, dtype: DType | None, attempt: int
    ) -> Iterator[Generated]:
        is_common = number <= self.plan.cases and number % PERIOD == COMMON_PLACE
        seed = [self.plan.seed, zlib.crc32(self._forward.encode())]
        seed += [number, 1, attempt] if is_common or attempt else [_ordinary_count(number)]
        coverage = self._common_coverage if is_common else self._coverage
        draw = Draw(seed, budget, coverage, stretched=budget == STRETCHED_BUDGET, common=is_common)
        if dtype is None:
            dtype = draw.pick("dtype", self.menu.proven if attempt else self.menu.offered)

        def generated(number: int, recipe: Recipe, call: Call) -> Generated:
            return Generated(number, budget, recipe, call, dtype, attempt)

        recipes = random_recipes(self._forward, draw, dtype)
        if not is_common or number == self.plan.cases:
            yield from (generated(number, *x) for x in itertools.islice(recipes, self._depth, None))
            return
        originals = list(recipes)
        donors = (next(self._lent([*seed, n], dtype))[1] for n in range(DONORS))
        attrs = twins.other_attrs(draw, originals[0][1], donors)
        if attrs is None:
            others: list[Recipe | None] = [x for x, _ in self._lent([*seed, DONORS], dtype)]
        else:
            others = [twins.twin_of(recipe, call, attrs) for recipe, call in originals]
        for original, other in list(itertools.zip_longest(originals, others))[self._depth :]:
            if original:
                yield generated(number, *original)
            if other:
                yield generated(number + 1, other, other.call())

    def _lent(self, seed: list[int], dtype: DType) -> Iterator[tuple[Recipe, Call]]:
        return random_recipes(self._forward, Draw(seed, COMMON_BUDGETS[0], common=True), dtype)


def _ordinary_count(number: int) -> int:
    """Of the calls up to this one that are neither common nor a twin."""
    return number - 2 * ((number + PERIOD - COMMON_PLACE) // PERIOD)


def _budget(number: int) -> int:
    if number % PERIOD in (COMMON_PLACE, COMMON_PLACE + 1):
        turn = number // PERIOD
        is_image = turn % IMAGE_EVERY == IMAGE_EVERY - 1
        return IMAGE_BUDGET if is_image else COMMON_BUDGETS[turn % len(COMMON_BUDGETS)]
    count = _ordinary_count(number)
    if count in STRETCHED_CALLS:
        return STRETCHED_BUDGET
    usual = SMALL_BUDGETS[(count - 1) % len(SMALL_BUDGETS)]
    return next((budget for every, budget in BUDGET_EVERY.items() if count % every == 0), usual)
