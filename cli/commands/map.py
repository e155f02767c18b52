"""`oprun map`."""

from pathlib import Path

import click

from .. import options
from ..session import describe


@click.command("map")
@options.op_argument
@options.call
@options.json
def command(
    op: str,
    case_folder: Path | None,
    typed_inputs: tuple[str, ...],
    typed_attrs: tuple[str, ...],
    bfloat16: tuple[str, ...],
    json_path: Path | None,
) -> None:
    """Show the kernel call that a legacy call becomes.

    With -i or --case, the call is validated and the outputs' shapes are shown too.

    \b
    Example:
      oprun map pool2d -a pooling_type=max -a ksize=3,3
    """
    from oprun.checks.inventory import mapped_call
    from oprun.reports.inventory import show_mapping

    from .. import parsing

    case = parsing.case(op, case_folder, typed_inputs, typed_attrs, bfloat16)
    describe(mapped_call(case.call), json_path, show_mapping)
