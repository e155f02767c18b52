"""How mappings/ says that a route departs from the executor.

A module there lists these as `HAZARDS` and `LIKENESSES`.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from oprun import catalog
from oprun.core.call import Call
from oprun.releases.routes import Route
from oprun.releases.rows import Effect, Maybe
from oprun.releases.targets import Release

_ONEDNN_BY_DEFAULT = (2, 6)


class Site(Protocol):
    """An op among its neighbours."""

    @property
    def type(self) -> str:
        """The legacy one, in either format."""

    @property
    def call(self) -> Call:
        """Without data. Raises `UnknownError` if the op makes none."""

    @property
    def source(self) -> "Site | None":
        """The op that computes its first input."""

    @property
    def readers(self) -> "Sequence[Site]":
        """The ops that read what it writes, alone or in a list."""

    @property
    def reads_sequences(self) -> bool: ...

    @property
    def offsets_are_needed(self) -> Maybe:
        """Whether its result has sequences, which get to an output or an op that goes by them."""


class Serving(NamedTuple):
    """A program on one route of one release."""

    release: Release
    onednn: bool
    pir: bool

    @staticmethod
    def of(route: Route, release: Release, *, is_pir_file: bool) -> "Serving":
        onednn = route.onednn and release.numbers >= _ONEDNN_BY_DEFAULT
        return Serving(release, onednn, release.major >= 3 and (is_pir_file or route.translates))


@dataclass(frozen=True, eq=False, kw_only=True)
class Departure:
    ops: tuple[str, ...]
    releases: tuple[str, ...]
    when: Callable[[Site], Maybe]
    """None where the file cannot tell."""
    onednn: bool = True
    """Whether it takes a predictor with oneDNN on."""
    pir: bool | None = None
    """Whether it is on PIR alone, on the old IR alone, or on both."""

    def is_on(self, serving: Serving) -> bool:
        return (
            serving.release.measured in self.releases
            and (serving.onednn or not self.onednn)
            and self.pir in (None, serving.pir)
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Likeness(Departure):
    """By one row of the table, the route does as another release's executor."""

    row: str
    like: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Hazard(Departure):
    """The route fails, or gives another answer than its own release's executor."""

    id: str
    title: str
    effect: Effect
    text: str
    """Completes a sentence whose subject is the release."""
    remedy: str
    blamed_pass: str | None = None


@functools.cache
def hazards() -> dict[str, Hazard]:
    return {each.id: each for _, group in catalog.declared("HAZARDS") for each in group}


@functools.cache
def likenesses() -> list[Likeness]:
    return [each for _, group in catalog.declared("LIKENESSES") for each in group]
