"""What tells one failure from another."""

import re
from typing import Any, NamedTuple, TypeAlias

from oprun.core.call import Call
from oprun.results import FAILED, Result

Traits: TypeAlias = frozenset[tuple[str, Any]]


class Symptom(NamedTuple):
    op: str
    status: str
    cause: str | None
    detail: str
    """Without a cause: the output that is wrong, or the kind of error."""


def symptoms(result: Result) -> list[Symptom]:
    """One for each cause, or one for an unexplained failure. None for any other result."""
    if result.status not in FAILED:
        return []
    if result.causes:
        return [Symptom(result.op, result.status, cause, "") for cause in result.causes]
    wrong = next((diff for diff in result.outputs if not diff.matches), None)
    if wrong is None:
        detail = re.sub(r"\d+", "", (result.reason or "").partition(":")[0])
    else:
        detail = " ".join([wrong.name, *(wrong.problem or "").split()[:2]])
    return [Symptom(result.op, result.status, None, detail)]


def traits(call: Call) -> Traits:
    """The dtype, flags and named modes of a call: what usually selects a kernel's path."""
    attrs = call.signature.to_legacy_attrs(call.settings).items()
    return frozenset([("dtype", call.dtype), *(a for a in attrs if isinstance(a[1], bool | str))])


def elements(call: Call) -> int:
    return sum(array.size for array in call.inputs.values())
