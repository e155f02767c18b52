"""`oprun list`."""

from pathlib import Path

import click

from .. import options
from ..session import describe


@click.command("list")
@options.json
def command(json_path: Path | None) -> None:
    """List the ops, and their dtypes on each device.

    \b
    Example:
      oprun list --json -
    """
    from oprun.checks.inventory import kernel_inventory
    from oprun.reports.inventory import show_kernels

    describe({"kernels": kernel_inventory()}, json_path, show_kernels)
