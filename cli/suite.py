"""Runs case folders on devices, for `verify-all` and for an op's bundled cases."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from oprun import cases
from oprun.checks.folders import load_check
from oprun.checks.verify import Criteria
from oprun.devices.base import Device
from oprun.errors import InputError
from oprun.mapping import LegacyCall

from .session import Session


def run_folders(
    session: Session, folders: Sequence[Path], devices: Sequence[Device], criteria: Criteria
) -> None:
    """A case that is not valid is reported, and the others still run."""
    for device in devices:
        device.warm_up(_calls(folders))
    for folder in session.track(folders if devices else (), "checking"):
        try:
            check = load_check(folder, criteria)
            for device in devices:
                result = check.on(device)
                result.rerun = session.rerun_case(folder, device.name)
                session.run.results.append(result)
        except InputError as error:
            session.run.bad_input.append(str(error))


def _calls(folders: Sequence[Path]) -> Iterator[LegacyCall]:
    for folder in folders:
        with contextlib.suppress(InputError):  # reported when its turn comes
            yield cases.load(folder).call
