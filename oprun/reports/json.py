"""A run as strict JSON. results.schema.json describes it."""

import dataclasses
import json
import math
from collections.abc import Mapping
from typing import Any

from oprun.results import FORMAT, Run


def render(run: Run) -> str:
    return dumps(
        {
            "format": FORMAT,
            "command": run.command,
            "environment": run.environment,
            "summary": run.summary,
            "totals": run.totals,
            "notes": run.notes,
            "bad_input": run.bad_input,
            "unavailable": run.unavailable,
            "unchecked": run.unchecked,
            "accepted": sorted(run.accepted),
            "results": run.results,
        }
    )


def dumps(document: Any) -> str:
    return json.dumps(_strict(document), indent=1, allow_nan=False) + "\n"


def _strict(value: Any) -> Any:
    """What JSON has no number for (nan, inf, a complex value) becomes a string."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(float(value))
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, Mapping):
        return {key: _strict(item) for key, item in value.items()}
    return str(value)
