"""Whether a device works here: it must open, and get a small call right."""

from pkgutil import resolve_name
from typing import Any

from oprun import cases
from oprun.checks.verify import CaseCheck
from oprun.core.errors import DeviceError
from oprun.devices import open_device


def _trial() -> CaseCheck:
    return CaseCheck(cases.load(cases.bundled_folder() / resolve_name("oprun.fixtures:TRIAL")))


def examine(name: str) -> dict[str, Any]:
    try:
        with open_device(name) as device:
            detail, result = device.describe(), _trial().on(device)
    except DeviceError as error:
        return {"device": name, "works": False, "detail": str(error)}
    if result.status != "pass":
        detail += f"; a trial {result.op}: {result.status}, {result.reason or 'wrong values'}"
    return {"device": name, "works": result.status in ("pass", "skipped"), "detail": detail}
