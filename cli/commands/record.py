"""`oprun record`."""

from pathlib import Path

import click

from oprun.errors import InputError

from .. import options
from ..session import Session, with_session


@click.command("record")
@click.argument("roots", metavar="[DIR]...", nargs=-1, type=options.PATH)
@options.device_option(
    "--device", "-d", "device_name", default="cpu", help="Whose outputs to keep.  [default: cpu]"
)
@click.option(
    "--output", "-o", type=options.PATH, metavar="DIR", required=True, help="Where the copies go."
)
@options.force
@with_session()
def command(
    session: Session, roots: tuple[Path, ...], device_name: str, output: Path, force: bool
) -> None:
    """Copy cases, with a device's outputs as the expected ones.

    Takes the cases under each DIR, or else the bundled ones. A case is recorded only if the
    device gives the same outputs a second time. `oprun verify-all` replays the copies.

    \b
    Example:
      oprun record my-cases --device paddle@old-env/bin/python -o golden
    """
    from oprun import cases
    from oprun.checks.record import destinations, record
    from oprun.reports import terminal

    copies = destinations(roots or (cases.bundled_folder(),), output, force=force)
    device = session.open(device_name)
    session.show(terminal.show_by_op)
    for folder, destination in session.track(copies.items(), "recording", len(copies)):
        try:
            result = record(folder, device, destination, force=force)
        except InputError as error:
            session.run.bad_input.append(str(error))
            continue
        result.rerun = session.rerun_case(folder, device.name)
        session.run.results.append(result)
    recorded = session.run.summary.get("pass", 0)
    session.run.notes.append(f"Recorded {recorded:,} of {len(copies):,} cases in {output}.")
