"""The releases that a program is moved between: which exist, and what each can load and run."""

import functools
import json
import re
from importlib import resources
from typing import NamedTuple

from oprun.core.declaration import RELEASES
from oprun.core.errors import InputError

from .graph import Op, Program
from .schema import ATTRIBUTE_KINDS

_KINDS_AFTER_PADDLE_1 = frozenset(tuple(ATTRIBUTE_KINDS)[12:])
_NAME = re.compile(
    r"v?(\d{1,9})(?:\.(\d{1,9})(?:\.(\d{1,9}))?)?(?:[-.]?(?:a|b|rc|alpha|beta|dev|post)\d{0,9})?",
    re.ASCII,
)
_LAST_PATCHES = {1: (2, 0, 1, 2, 1, 2, 3, 2, 5), 2: (2, 3, 2, 2, 2, 2, 2), 3: (0, 1, 2, 1)}
"""By major version, the last patch of each minor one."""
_PIR_FORMATS: dict[tuple[int, ...], int] = {(3, 0): 1, (3, 1): 2, (3, 2): 3, (3, 3): 4}
"""The version that each line writes, measured on its last patch. It reads earlier ones too."""


class Release(NamedTuple):
    name: str
    """As the user or the file gave it."""
    measured: str
    """The measured release that stands for it."""
    neighbour: str | None
    """If it lies between two measured releases, the other one."""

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
    """A release that was not measured is stood for by the one of its major version."""
    major = _numbers(name)[0]
    measured = next((known for known in RELEASES if _numbers(known)[0] == major), None)
    if measured is None:
        raise InputError(
            f"{name!r} is not a Paddle release that oprun can judge; it knows {RELEASES[0][0]}.0 "
            f"to {RELEASES[-1]}, written with their dots"
        )
    found = Release(name, measured, None)
    _, minor, patch = numbers = found.numbers
    last = _last_patch(major, minor)
    if numbers < _numbers(RELEASES[-1]) and (last is None or patch > last):
        nearest = measured if last is None else _spelled((major, minor, last))
        raise InputError(f"{name!r} is not a Paddle release; that line ends with {nearest}")
    place = RELEASES.index(measured)
    is_between = place and numbers[:2] < _numbers(measured)[:2]
    return found._replace(neighbour=RELEASES[place - 1]) if is_between else found


@functools.cache
def _releases_by_op() -> dict[str, list[str]]:
    text = resources.files("oprun.mappings").joinpath("legacy_ops.json").read_text("utf-8")
    table: dict[str, list[str]] = json.loads(text)
    return table


def obstacle(op: Op, measured: str) -> str | None:
    """Why the release cannot run an op of a ProgramDesc, whatever its inputs."""
    having = _releases_by_op().get(op.type, [])
    if not having:
        return (
            f"no measured release has a {op.type} op; it may be a custom op, or belong to "
            "another build, such as one for GPUs"
        )
    if measured not in having:
        return f"Paddle {measured} cannot run {op.type}, which is in {' and '.join(having)}"
    if measured == RELEASES[0]:
        for name, (kind, _) in op.attrs.items():
            if kind in _KINDS_AFTER_PADDLE_1:
                return f"Paddle {measured} cannot parse its attribute {name}, of the kind {kind}"
    return None


def writer(program: Program) -> str | None:
    """The release that saved it: as the file says, or going by its version of the PIR format."""
    if not program.is_pir:
        return program.writer
    line = next(
        (line for line, newest in _PIR_FORMATS.items() if newest >= program.pir_version), ()
    )
    return RELEASES[-1] if line in ((), _numbers(RELEASES[-1])[:2]) else _spelled(line)


def format_obstacle(program: Program, target: Release) -> str | None:
    """Why the release cannot be trusted to read the file."""
    if not program.is_pir:
        return None
    if target.major < 3:
        return f"Paddle {target.name} cannot read PIR JSON; export the model again with it"
    newest = _PIR_FORMATS.get(target.numbers[:2], program.pir_version)
    if program.pir_version <= newest:
        return None
    return (
        f"The file has version {program.pir_version} of the PIR format, and Paddle {target.name} "
        f"knows none after {newest}. It opens the file all the same, and may then fail or crash "
        "on an op; export the model again with it"
    )
