"""`oprun record`."""

from pathlib import Path

import click

from .. import options
from ..session import Session, with_session


@click.command("record")
@click.argument("roots", metavar="[DIR]...", nargs=-1, type=options.PATH)
@options.device_option(
    "--device",
    "-d",
    "device_name",
    help=f"Whose outputs to keep.  [default: {options.DEFAULT_DEVICE}]",
)
@click.option(
    "--output", "-o", type=options.PATH, metavar="DIR", required=True, help="Where the copies go."
)
@options.force
@options.accept_skipped
@with_session()
def command(
    session: Session,
    roots: tuple[Path, ...],
    device_name: str | None,
    output: Path,
    force: bool,
    accept: tuple[str, ...],
) -> None:
    """Copy cases, with a device's outputs as the expected ones.

    Takes the cases under each DIR, or else the bundled ones. A case is recorded only if the
    device gives the same outputs a second time. `oprun verify-all` replays the copies.

    \b
    Example:
      oprun record my-cases --device paddle@old-env/bin/python -o golden
    """
    from oprun.checks.record import record_all
    from oprun.reports import terminal

    session.criteria(accept=accept)
    session.show(terminal.show_by_op)
    record_all(session, roots, device_name, output, force=force)
