"""Steers the picks of a series of calls towards the combinations that it has tried least.

Luck alone leaves gaps: a fault in one dtype under one reduction would be found by some seeds only.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import TypeAlias, TypeVar

import numpy as np

Option = TypeVar("Option", bound=Hashable)
Pick: TypeAlias = tuple[Hashable, Hashable]
"""What was asked, and the option that was taken."""

CROSSED = 6
"""A call's first picks go through their whole product. A later one is balanced in pairs, with
each of those and with the two before it."""


class Coverage:
    def __init__(self) -> None:
        self._taken: defaultdict[Hashable, dict[Hashable, int]] = defaultdict(dict)
        """How often each option was taken, for a question that came after some picks."""

    def deal(
        self,
        rng: np.random.Generator,
        earlier: list[Pick],
        question: Hashable,
        options: Sequence[Option],
    ) -> Option:
        """One of `options` for a call that has made the `earlier` picks. Repeats are weights."""
        on_path = self._taken[(question, *earlier)] if len(earlier) < CROSSED else {}
        partners = earlier[:CROSSED] + earlier[CROSSED:][-2:]
        in_pairs = [self._taken[pick, question] for pick in partners]

        def use(option: Option) -> tuple[int, float]:
            weight = options.count(option)
            pairs = sum([counts.get(option, 0) for counts in in_pairs])
            return on_path.get(option, 0) // weight, pairs / weight + rng.random()

        if on_path or any(in_pairs):
            option = min(dict.fromkeys(options), key=use)
        else:
            option = options[int(rng.integers(len(options)))]
        for counts in (on_path, *in_pairs):
            counts[option] = counts.get(option, 0) + 1
        return option
