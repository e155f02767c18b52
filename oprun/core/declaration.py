"""The measured releases, and what each declares of an op. mappings/measured/ has the tables."""

from collections.abc import Mapping
from typing import Any, NamedTuple

RELEASES = ("1.8.5", "2.6.2", "3.0.0", "3.1.1", "3.2.2", "3.3.1")
"""Oldest first."""


def since(release: str) -> tuple[str, ...]:
    return RELEASES[RELEASES.index(release) :]


def before(release: str) -> tuple[str, ...]:
    return RELEASES[: RELEASES.index(release)]


def between(first: str, last: str) -> tuple[str, ...]:
    """Both included."""
    return RELEASES[RELEASES.index(first) : RELEASES.index(last) + 1]


FLUID = before("2.6.2")
SINCE_PHI = since("2.6.2")
BEFORE_3 = before("3.0.0")
SINCE_3 = since("3.0.0")


class Declaration(NamedTuple):
    """One op on one release. A gradient op declares only its kernel and dtypes."""

    kernel: str = ""
    """The name of its phi kernel, if it has one."""
    dtypes: tuple[str, ...] = ()
    """Of its plain CPU kernels."""
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    lists: tuple[str, ...] = ()
    attrs: Mapping[str, str] = {}
    """The type of each."""
    held: tuple[str, ...] = ()
    """The attributes that may be given as tensors under their own names."""
    defaults: Mapping[str, Any] = {}
    extra: Mapping[str, Any] = {}
    """Attributes that it accepts and keeps from its plain kernel, with their defaults."""
