"""The dtypes that a campaign's calls are drawn from, which narrow to those that the device runs."""

from collections import Counter
from collections.abc import Sequence

from oprun.core.tensors import DType

PATIENCE = 12
"""Skipped rounds, before a dtype that never ran is dropped. They differ in their modes."""


class DtypeMenu:
    def __init__(self, weighted: Sequence[DType]) -> None:
        """Repeats are weights."""
        self._weighted = weighted
        self._ran: set[DType] = set()
        self._skipped: Counter[DType] = Counter()
        self.skipped_last = False

    def see(self, dtype: DType, *, ran: bool) -> None:
        """Whether the device ran any of a forward call and its backward calls."""
        self.skipped_last = not ran
        if ran:
            self._ran.add(dtype)
        else:
            self._skipped[dtype] += 1

    @property
    def proven(self) -> list[DType]:
        return [dtype for dtype in self._weighted if dtype in self._ran]

    @property
    def dropped(self) -> list[DType]:
        """None until some dtype has run, as the device may lack the op itself."""
        never_ran = (dtype for dtype in dict.fromkeys(self._weighted) if dtype not in self._ran)
        return [dtype for dtype in never_ran if self._ran and self._skipped[dtype] >= PATIENCE]

    @property
    def offered(self) -> list[DType]:
        dropped = self.dropped
        return [dtype for dtype in self._weighted if dtype not in dropped]
