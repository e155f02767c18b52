"""Copies of cases, with one device's outputs as their expected files."""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from oprun import cases
from oprun.cases import Case
from oprun.checks.context import Context
from oprun.checks.folders import cases_under, default_device_for, load_check
from oprun.checks.gaps import idle_devices
from oprun.checks.judgement import set_error
from oprun.checks.unmapped import UnmappedCheck
from oprun.checks.verify import CaseCheck, Criteria
from oprun.compare.trial import run_isolated
from oprun.core.errors import InputError, KernelError, UnsupportedError
from oprun.core.tensors import Array
from oprun.devices.base import Device
from oprun.releases.rows import Effect
from oprun.releases.table import departures
from oprun.results import Result, Run


def record_all(
    context: Context, roots: Sequence[Path], device_name: str | None, output: Path, *, force: bool
) -> Run:
    run = context.run
    copies = destinations(roots or (cases.bundled_folder(),), output, force=force)
    named = context.open(device_name) if device_name else None
    for folder, destination in context.track(copies.items(), "recording", len(copies)):
        with context.noting_bad_input():
            device = named or context.open(default_device_for(folder))
            result = record(folder, device, destination, force=force)
            result.folder, result.rerun = str(folder), context.rerun_case(folder, device.name)
            run.results.append(result)
    run.unchecked += idle_devices(run.results, [named.name] if named else [])
    recorded = run.summary.get("pass", 0)
    run.notes.append(f"Recorded {recorded:,} of {len(copies):,} cases in {output}.")
    return run


def destinations(roots: Sequence[Path], output: Path, *, force: bool) -> dict[Path, Path]:
    """Where each case's copy goes. Refuses, before any work, if one of them could not be saved."""
    sources: dict[Path, Path] = {}
    for root in roots:
        for folder in cases_under(root):
            if folder in (root, root.parent):
                place = Path(cases.name_of(folder))
            else:
                place = Path(
                    cases.name_of(root) if len(roots) > 1 else "", folder.relative_to(root)
                )
            if not sources.setdefault(place, folder).samefile(folder):
                raise InputError(
                    f"{sources[place]} and {folder} would both be recorded as {output / place}; "
                    "record them into different folders"
                )
    for place, folder in sources.items():
        cases.require_free(output / place, force=force)
        if outer := next((parent for parent in place.parents if parent in sources), None):
            raise InputError(
                f"the case {folder} lies inside the case {sources[outer]}; move it out"
            )
    return {folder: output / place for place, folder in sources.items()}


def record(folder: Path, device: Device, destination: Path, *, force: bool) -> Result:
    """Saves the copy only if it passes, which takes the device's giving the same outputs again."""
    check = load_check(folder, Criteria())
    source = f"recorded from {device.name}: {device.describe()}, {platform.machine()}"
    case = replace(check.case, source=source, expects_all=False)
    if case.error is not None:
        result = check.on(device)
        if result.status == "mismatch":
            result.status, result.reason = "skipped", "no case can hold an invalid call's outputs"
    else:
        try:
            _require_repeatable(case, device)
            if isinstance(check, CaseCheck):
                outputs = run_isolated(device, case.call, device.fills[0])
            else:
                outputs = check.run(device)
            case = replace(case, expected=_defined(outputs, case, device))
        except (InputError, KernelError) as error:
            result = Result(case.call.op, case.name, device.name, "error")
            set_error(result, error)
            return result
        again = Criteria(explain=False)
        check = (CaseCheck if case.call.mapping else UnmappedCheck)(case, again)
        result = check.on(device)
        if result.status == "mismatch" and result.reason is None:
            result.reason = "an output is missing, or was different when the call was repeated"
    if result.status == "pass":
        cases.save(case, destination, force=force)
    return result


def _require_repeatable(case: Case, device: Device) -> None:
    if case.call.mapping is not None and device.paddle_release is not None:
        found = departures(case.call, device.paddle_release)
        for row, behaviour in found.items():
            if behaviour.effect is Effect.STRAYS:
                raise UnsupportedError(f"its outputs would come from stray memory ({row})")


def _defined(outputs: Mapping[str, Array], case: Case, device: Device) -> dict[str, Array]:
    undefined = device.undefined_outputs(case.call)
    defined = {
        slot: array for slot, array in outputs.items() if slot not in (*undefined, *case.ignored)
    }
    if not defined:
        raise KernelError("returned no output")
    return defined
