"""`oprun verify-all`."""

from pathlib import Path

import click

from oprun.errors import DeviceError, InputError

from .. import options
from ..session import Session, with_session


@click.command("verify-all")
@click.argument("roots", metavar="[DIR]...", nargs=-1, type=options.PATH)
@options.devices(default="ref, cpu, and gpu if there is one")
@options.against
@click.option(
    "-k", "pattern", metavar="TEXT", help="Only cases with this in OP/CASE; * matches any."
)
@options.tolerance
@options.accept
@with_session()
def command(
    session: Session,
    roots: tuple[Path, ...],
    device_names: tuple[str, ...],
    against: str | None,
    pattern: str | None,
    rtol: float | None,
    atol: float | None,
    accept: tuple[str, ...],
) -> None:
    """Check every case on every device.

    Finds the cases under each DIR, or else takes the bundled ones.

    \b
    Examples:
      oprun verify-all
      oprun verify-all my-cases --device my_kernels.py -k pool2d
    """
    from oprun import cases
    from oprun.checks.folders import cases_under
    from oprun.reports import terminal

    from ..suite import run_folders

    found: list[Path] = []
    for root in roots or (cases.bundled_folder(),):
        try:
            found += cases_under(root)
        except InputError as error:
            session.run.bad_input.append(str(error))
    folders = [
        folder for folder in dict.fromkeys(found) if not pattern or _matches(folder, pattern)
    ]
    if not folders:
        if not session.run.bad_input:
            raise InputError(f"-k {pattern} matches none of the {len(found)} cases")
        return

    criteria = session.criteria(against, rtol, atol, accept)
    devices = session.open_all(device_names or ("ref", "cpu"))
    if not device_names:
        try:
            devices.append(session.open("gpu"))
        except DeviceError as error:
            session.run.notes.append(f"The GPU was not checked: {error}")
    session.show(terminal.show_by_op)
    run_folders(session, folders, devices, criteria)


def _matches(folder: Path, pattern: str) -> bool:
    from fnmatch import fnmatchcase

    from oprun import cases

    try:
        op = cases.read_manifest(folder)["op"]
    except InputError:
        return True  # it may be one of those asked for, so it must be reported
    label = f"{op}/{cases.name_of(folder)}"
    return pattern in label or fnmatchcase(label, f"*{pattern}*")
