"""Why a device's result is not the expected one."""

from oprun import differences

DIAGNOSES = {
    "tie-break": "another of several equal candidates won, and the gradient follows it",
    "layout": "the values are right for another order of the axes",
    "rounding": "the error is beyond the op's bound, but no more than rounding can make it",
    "unwritten": "some elements still hold what was in the output's memory before the call",
    "input-modified": "the kernel changed one of its inputs",
}


def cause_names() -> list[str]:
    """All that `--accept` may name."""
    return [*differences.rows(), *DIAGNOSES]


def describe_cause(name: str) -> str:
    """One line for a report."""
    return DIAGNOSES.get(name) or differences.rows()[name].title
