"""`oprun import-tests`."""

from pathlib import Path

import click

from .. import options
from ..session import Session, with_session


@click.command("import-tests")
@click.argument("roots", metavar="FILE.py|DIR...", nargs=-1, required=True, type=options.PATH)
@click.option(
    "--output", "-o", type=options.PATH, metavar="DIR", required=True, help="Where the cases go."
)
@click.option(
    "--python",
    metavar="PYTHON",
    help="Run the tests in this interpreter, with its Paddle.  [default: oprun's own]",
)
@options.force
@options.accept_skipped
@with_session()
def command(
    session: Session,
    roots: tuple[Path, ...],
    output: Path,
    python: str | None,
    force: bool,
    accept: tuple[str, ...],
) -> None:
    """Turn Paddle's OpTest classes into cases.

    A test file is a program, and this runs it with your rights: import only files that you trust.

    Takes each FILE, and each test_*.py under a DIR. A class becomes a case with its seeded values
    and its own tolerance, and `user_defined_grads` become a gradient case. No Paddle is needed,
    unless a test computes its values with it. Each class that cannot be taken is listed with the
    reason, and makes the exit status 1.

    \b
    Example:
      oprun import-tests tests/unittests -o cases
      oprun verify-all cases --device my_kernels.py
    """
    from oprun.checks.import_tests import import_tests
    from oprun.reports.imported import show_import

    session.criteria(accept=accept)
    session.show(show_import)
    import_tests(session, roots, output, python, force=force)
