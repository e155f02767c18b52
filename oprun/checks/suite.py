"""Case folders on devices: the work of `verify-all`, and of `oprun OP` with no call."""

import contextlib
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from oprun import cases, catalog
from oprun.checks import gaps
from oprun.checks.context import Context
from oprun.checks.folders import load_check, survey
from oprun.checks.verify import Criteria
from oprun.core.call import Call
from oprun.core.errors import DeviceError, InputError
from oprun.devices.base import Device
from oprun.results import Run


def verify_all(
    context: Context,
    roots: Sequence[Path],
    pattern: str | None,
    device_names: Sequence[str],
    criteria: Criteria,
) -> Run:
    """With no root, the bundled cases; with no device, oprun's own."""
    run = context.run
    found: list[Path] = []
    for root in roots or (cases.bundled_folder(),):
        with context.noting_bad_input():
            folders, slips = survey(root)
            found += folders
            run.bad_input += slips
    folders = [at for at in dict.fromkeys(found) if not pattern or _matches(at, pattern)]
    if not folders:
        if not run.bad_input:
            raise InputError(f"-k {pattern} matches none of the {len(found)} cases")
        return run

    devices = context.open_all(device_names or ("ref", "cpu"))
    if not device_names:
        try:
            devices.append(context.open("gpu"))
        except DeviceError as error:
            run.notes.append(f"The GPU was not checked: {error}")
    is_a_choice = bool(device_names and (roots or pattern))
    _check_folders(context, folders, devices, criteria, every_op=is_a_choice)
    run.unchecked += gaps.idle_devices(run.results, device_names)
    return run


def verify_bundled(
    context: Context, op: str, device_names: Sequence[str], criteria: Criteria, *, grad: bool
) -> Run:
    run, devices = context.run, context.open_all(device_names)
    wanted = catalog.with_gradients(op) if grad else [op]
    ops = {name for entry in wanted for name in catalog.names_of(entry)}
    everything = cases.find(cases.bundled_folder())
    folders = [folder for folder in everything if cases.read_manifest(folder)["op"] in ops]
    if not folders:
        raise InputError(f"{op} has no bundled case; give a call with -i and -a, or with --case")
    _check_folders(context, folders, devices, criteria)
    run.unchecked += gaps.idle_devices(run.results, device_names)
    run.unchecked += gaps.missed_gradients(run.results, device_names, op) if grad else []
    return run


def _check_folders(
    context: Context,
    folders: Sequence[Path],
    devices: Sequence[Device],
    criteria: Criteria,
    *,
    every_op: bool = True,
) -> None:
    """A case that is not valid is reported, and the others still run.

    Without `every_op`, a device is not asked for the ops that it cannot be expected to have.
    """
    one_sided = gaps.OneSidedKernels(criteria.against)
    passed_over: dict[Device, set[str]] = {device: set() for device in devices}
    for device in devices:
        device.warm_up(_calls(folders[::-1]))
    for folder in context.track(folders if devices else (), "checking"):
        with context.noting_bad_input():
            check = load_check(folder, criteria)
            call = check.case.call
            for device in devices:
                is_asked = every_op or call.mapping is None
                if not (is_asked or gaps.is_worth_trying(call.op, device, criteria.against)):
                    passed_over[device].add(call.op)
                    continue
                result = check.on(device)
                result.folder, result.rerun = str(folder), context.rerun_case(folder, device.name)
                context.run.results.append(result)
                one_sided.see(check.case, device, result)
    context.run.unchecked += one_sided.gaps()
    for device, ops in passed_over.items():
        context.run.notes += gaps.passed_over(ops, device)


def _calls(folders: Sequence[Path]) -> Iterator[Call]:
    for folder in folders:
        with contextlib.suppress(InputError):  # reported when its turn comes
            if (call := cases.load(folder).call).mapping is not None:
                yield call


def _matches(folder: Path, pattern: str) -> bool:
    try:
        op = cases.read_manifest(folder)["op"]
    except InputError:
        return True  # it may be one of those asked for, so it must be reported
    label = f"{op}/{cases.name_of(folder)}"
    return pattern in label or fnmatchcase(label, f"*{pattern}*")
