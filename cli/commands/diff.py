"""`oprun diff`."""

from pathlib import Path

import click

from oprun.core.errors import InputError
from oprun.shell import command_line

from .. import options
from ..session import Session, with_session


@click.command("diff")
@click.argument("actual", metavar="A", type=options.PATH)
@click.argument("expected", metavar="B", type=options.PATH)
@options.tolerance
@click.option("--bfloat16", is_flag=True, help="Read uint16 files as bfloat16 bits.")
@click.option("--any-dtype", is_flag=True, help="Compare the values even if the dtypes differ.")
@with_session(devices=False)
def command(
    session: Session,
    actual: Path,
    expected: Path,
    rtol: float | None,
    atol: float | None,
    bfloat16: bool,
    any_dtype: bool,
) -> None:
    """Compare two .npy files, or two folders of them.

    B holds the expected values. With no op to take a bound from, the comparison is exact unless
    --rtol or --atol is given.

    \b
    Example:
      oprun diff new/Out.npy old/Out.npy --rtol 1e-6
    """
    from oprun.checks.diff import diff_files, file_pairs
    from oprun.core.tolerance import Override
    from oprun.reports import terminal

    pairs, override = file_pairs(actual, expected), Override.of(rtol, atol)
    session.show(terminal.show_by_case if actual.is_dir() else terminal.show_by_output)
    given = (("--rtol", rtol), ("--atol", atol))
    flags = [f"{flag}={value}" for flag, value in given if value is not None]
    flags += ["--bfloat16"] * bfloat16 + ["--any-dtype"] * any_dtype
    for pair in session.track(pairs, "comparing"):
        try:
            result = diff_files(pair, override, bfloat16=bfloat16, any_dtype=any_dtype)
        except InputError as error:
            session.run.bad_input.append(str(error))
            continue
        result.device, result.against = str(actual), str(expected)
        paths = (pair.actual, pair.expected) if result.outputs else (actual, expected)
        result.rerun = command_line(["diff", *paths, *flags])
        session.run.results.append(result)
