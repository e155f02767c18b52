"""`oprun map`."""

import sys
from pathlib import Path

import click

from oprun.core.errors import InputError

from .. import options
from ..session import Session, describe, take_reports


@click.command("map")
@click.argument("op", required=False, shell_complete=options.complete_op)
@options.call
@options.device_option(
    "--check", "paddle", help="Hold the mappings against a real release: paddle@PYTHON."
)
@options.accept
@options.reports
def command(
    op: str | None,
    case_folder: Path | None,
    typed_inputs: tuple[str, ...],
    typed_attrs: tuple[str, ...],
    bfloat16: tuple[str, ...],
    paddle: str | None,
    accept: tuple[str, ...],
    **report_paths: Path | None,
) -> None:
    """Show the kernel call that a legacy call becomes.

    With -i or --case, the call is validated and the outputs' shapes are shown too. With --check,
    every op's mapping, or OP's, is compared with the signatures, defaults and dtypes that the
    release reports.

    \b
    Examples:
      oprun map pool2d -a pooling_type=max -a ksize=3,3
      oprun map --check paddle@env/bin/python
    """
    reports = take_reports(report_paths)
    if paddle is not None:
        if case_folder or typed_inputs or typed_attrs or bfloat16:
            raise InputError("--check compares mappings, not a call; leave out --case, -i and -a")
        session = Session(reports)
        sys.exit(session.perform(lambda: _check(session, op, paddle, accept)))
    if op is None or accept or set(reports) - {"json"}:
        raise InputError("name an op to map, or a release to check with --check paddle@PYTHON")

    from oprun.checks.inventory import mapped_call
    from oprun.reports.inventory import show_mapping

    from .. import parsing

    case = parsing.case(op, case_folder, typed_inputs, typed_attrs, bfloat16)
    describe(mapped_call(case.call), reports.get("json"), show_mapping)


def _check(session: Session, op: str | None, paddle: str, accept: tuple[str, ...]) -> None:
    from oprun.checks.mappings import check_mappings
    from oprun.reports import terminal

    causes = session.criteria(accept=accept).accept
    session.run.results += check_mappings(session.open(paddle), op, causes)
    session.show(terminal.show_by_output if op else terminal.show_by_op)
