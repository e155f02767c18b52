"""Why a result is not the expected one. A cause is given only with evidence for it."""

from collections.abc import Mapping
from typing import NamedTuple

from oprun.compare.causes import bias, diagnoses, rows, ties
from oprun.compare.trial import Trial
from oprun.core.tensors import Array
from oprun.devices.base import Device
from oprun.releases import serving, table
from oprun.releases.rows import Behaviour

DIAGNOSES = {
    "tie-break": "Another of several equal candidates won, and the gradient follows it",
    "layout": "The values are right for another order of the axes",
    "rounding": "The results differ by no more than rounding can explain",
    "unwritten": "Some elements still hold what was in the output's memory before the call",
    "input-modified": "The kernel changed one of its inputs",
    "overrun": "The kernel wrote outside one of its arrays",
}


def cause_names() -> list[str]:
    """All that `--accept` may name."""
    return [*table.rows(), *serving.hazards(), *DIAGNOSES]


def describe_cause(name: str) -> str:
    """One line for a report."""
    return DIAGNOSES.get(name) or (serving.hazards().get(name) or table.rows()[name]).title


class Side(NamedTuple):
    """The outputs that were compared, and what made them: None for a case's files."""

    outputs: Mapping[str, Array]
    device: Device | None


def explain_mismatch(trial: Trial, actual: Side, expected: Side) -> list[str]:
    """Each side is traced back to the reference. Nothing is named unless both can be."""
    if (theirs := _trace(trial, expected)) is None or (ours := _trace(trial, actual)) is None:
        return []
    shared = {
        name for name, behaviour in ours.items() if behaviour and theirs.get(name) == behaviour
    }
    causes = [name for name in cause_names() if name in (ours.keys() | theirs.keys()) - shared]
    # Each within the bound of one and the same result, but on opposite sides of it.
    return causes or ["rounding"]


def _trace(trial: Trial, side: Side) -> Mapping[str, Behaviour | None] | None:
    """The causes that lead from the reference to this side, with the behaviour if it is exact."""
    outputs, device = side
    if trial.agree(outputs, trial.reference):
        return {}
    if device is not None and diagnoses.is_unwritten(trial, device, outputs):
        return {"unwritten": None}
    found = rows.reproducing(trial, outputs, device.paddle_release if device else None)
    if found is not None:
        return found
    if diagnoses.is_rounding(trial, outputs):
        # Paddle's own approximations are what its users have always had, whichever way they lean.
        is_paddle = device is not None and device.paddle_release is not None
        return (
            {"rounding": None} if is_paddle or not bias.is_biased(trial, device, outputs) else None
        )
    if ties.is_tie_break(trial, device, outputs):
        return {"tie-break": None}
    if diagnoses.is_layout(trial, outputs):
        return {"layout": None}
    return None
