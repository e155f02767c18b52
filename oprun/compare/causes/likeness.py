"""`--accept like@RELEASE`: whether what is wrong with a result is wrong on that release too."""

from collections.abc import Collection, Iterable

from oprun.compare.causes import Side, rows
from oprun.compare.trial import Trial
from oprun.core.call import Call
from oprun.core.declaration import RELEASES
from oprun.releases import table

PREFIX = "like@"
NAMES = tuple(PREFIX + release for release in RELEASES)


def releases_named(accept: Iterable[str]) -> list[str]:
    return sorted(name.removeprefix(PREFIX) for name in accept if name in NAMES)


def with_rows(accept: frozenset[str]) -> frozenset[str]:
    """Also each row that those releases have, for a check that has no outputs to go by."""
    named = {*releases_named(accept)}
    return accept | {
        row.id
        for row in (table.rows().values() if named else ())
        if any(named.intersection(behaviour.releases) for behaviour in row.behaviours)
    }


def rows_shared(call: Call, causes: Collection[str], own: str | None, release: str) -> set[str]:
    """Those of the causes, found on the release `own`, that `release` has for this call too."""
    if own not in RELEASES:
        return set()
    if own == release:
        return set(causes)
    ours, theirs = (table.departures(call, each) for each in (own, release))
    return {name for name in causes if name in ours and theirs.get(name) == ours[name]}


def causes_shared(
    trial: Trial, sides: Iterable[Side], causes: Collection[str], release: str
) -> set[str]:
    """Those of a mismatch's causes that the release has too.

    A row's name is not enough, as releases go wrong in different ways under one row. The release's
    own model must give the outputs of each side that is not right.
    """
    wrong = [side for side in sides if not trial.agree(side.outputs, trial.reference)]
    shared = set(causes) if wrong else set()
    for outputs, device in wrong:
        own = device.paddle_release if device else None
        if own != release and not rows.is_like(trial, outputs, release):
            shared &= rows_shared(trial.call, causes, own, release)
    return shared


def remark(trial: Trial, side: Side) -> str | None:
    """For a device that is not Paddle: the releases that give the same wrong outputs."""
    if side.device is None or side.device.paddle_release is not None:
        return None
    if trial.agree(side.outputs, trial.reference):
        return None
    same = rows.releases_giving(trial, side.outputs)
    if not same:
        return None
    is_span = len(same) > 2 and " ".join(same) in " ".join(RELEASES)
    names = f"{same[0]} to {same[-1]}" if is_span else ", ".join(same)
    return f"Paddle {names} does the same; --accept {PREFIX}{same[-1]} passes that."
