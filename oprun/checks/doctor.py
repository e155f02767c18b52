"""Whether a device works here: it must open, and get a small call right."""

from typing import Any

import numpy as np

from oprun.cases import Case
from oprun.catalog import bind
from oprun.checks.verify import CaseCheck
from oprun.core.errors import DeviceError
from oprun.devices import open_device

_TRIAL = Case(
    "trial",
    bind("transpose2", {"X": np.array([[1, 2, 3], [4, 5, 6]], "float32")}, {"axis": [1, 0]}),
    {"Out": np.array([[1, 4], [2, 5], [3, 6]], "float32")},
)


def examine(name: str) -> dict[str, Any]:
    try:
        with open_device(name) as device:
            detail, result = device.describe(), CaseCheck(_TRIAL).on(device)
    except DeviceError as error:
        return {"device": name, "works": False, "detail": str(error)}
    if result.status != "pass":
        detail += f"; a trial transpose: {result.status}, {result.reason or 'wrong values'}"
    return {"device": name, "works": result.status in ("pass", "skipped"), "detail": detail}
