"""`oprun verify-all`."""

from pathlib import Path

import click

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
    from oprun.checks.suite import verify_all
    from oprun.reports import terminal

    session.show(terminal.show_by_op)
    verify_all(session, roots, pattern, device_names, session.criteria(against, rtol, atol, accept))
