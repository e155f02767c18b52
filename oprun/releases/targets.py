"""The releases that a program is moved between, and the measured ones that stand for them."""

import functools
import re
from collections.abc import Mapping
from typing import NamedTuple

from oprun.core.call import Call
from oprun.core.declaration import RELEASES
from oprun.core.errors import InputError
from oprun.releases import table
from oprun.releases.rows import Behaviour, Row

_NAME = re.compile(
    r"v?(\d{1,9})(?:\.(\d{1,9})(?:\.(\d{1,9}))?)?(?:[-.]?(?:a|b|rc|alpha|beta|dev|post)\d{0,9})?",
    re.ASCII,
)
_LAST_PATCHES = {1: (2, 0, 1, 2, 1, 2, 3, 2, 5), 2: (2, 3, 2, 2, 2, 2, 2), 3: (0, 1, 2, 1)}
"""By major version, the last patch of each minor one."""


class Release(NamedTuple):
    name: str
    """As the user or the file gave it."""
    measured: str
    """The measured release that stands for it."""
    neighbour: str | None
    """If it lies between two measured releases, the other one."""
    likenesses: tuple[tuple[str, str], ...] = ()
    """Rows by which it does as another release, on the route and at the op in question."""

    @property
    def major(self) -> int:
        return _numbers(self.measured)[0]

    @property
    def numbers(self) -> tuple[int, ...]:
        """Major, minor and patch. `3` is 3.0, and `2.6` the last of its patches."""
        given = _numbers(self.name)
        major, minor, *_ = *given, 0
        return given if len(given) == 3 else (major, minor, _last_patch(major, minor) or 0)

    @property
    def is_beyond_measured(self) -> bool:
        return not _numbers(RELEASES[0]) <= self.numbers <= _numbers(RELEASES[-1])

    def as_neighbour(self) -> "Release":
        """The same release, taken to do as the earlier one wherever no row says otherwise."""
        return (
            self._replace(measured=self.neighbour, neighbour=self.measured)
            if self.neighbour
            else self
        )

    def behaviour(self, row: Row, call: Call) -> Behaviour | None:
        return row.behaviour(call, self.stand_ins().get(row.id, self.measured))

    def speaker(self, row: Row) -> str:
        """The release of which the row is known to hold."""
        return self.name if row.id in self.stand_ins() else self.measured

    def stand_ins(self) -> Mapping[str, str]:
        """For each row that says when it changed, the release whose behaviour this one has."""
        found = (
            _stand_ins(self.numbers, max(self.measured, self.neighbour)) if self.neighbour else {}
        )
        return found | dict(self.likenesses) if self.likenesses else found


@functools.cache
def _stand_ins(numbers: tuple[int, ...], measured: str) -> dict[str, str]:
    return {
        row.id: row.earlier_like if numbers < _numbers(row.changed_in) else measured
        for row in table.rows().values()
        if row.changed_in
    }


def _numbers(name: str) -> tuple[int, ...]:
    parts = _NAME.fullmatch(name)
    if parts is None:
        raise InputError(f"{name!r} is not a Paddle release; write one like {RELEASES[-1]}")
    return tuple(int(part) for part in parts.groups() if part)


def _spelled(numbers: tuple[int, ...]) -> str:
    return ".".join(map(str, numbers))


def _last_patch(major: int, minor: int) -> int | None:
    patches = _LAST_PATCHES[major]
    return patches[minor] if minor < len(patches) else None


def release(name: str) -> Release:
    """A release that was not measured is stood for by the nearest of its major version."""
    major, minor, *_ = *_numbers(name), 0
    line = [known for known in RELEASES if _numbers(known)[0] == major]
    if not line:
        raise InputError(
            f"{name!r} is not a Paddle release that oprun can judge; it knows {RELEASES[0][0]}.0 "
            f"to {RELEASES[-1]}, written with their dots"
        )
    measured = next((known for known in line if _numbers(known)[1] >= minor), line[-1])
    found = Release(name, measured, None)
    _, minor, patch = numbers = found.numbers
    last = _last_patch(major, minor)
    if numbers < _numbers(RELEASES[-1]) and (last is None or patch > last):
        nearest = measured if last is None else _spelled((major, minor, last))
        raise InputError(f"{name!r} is not a Paddle release; that line ends with {nearest}")
    place = RELEASES.index(measured)
    is_between = place and numbers[:2] < _numbers(measured)[:2]
    return found._replace(neighbour=RELEASES[place - 1]) if is_between else found
