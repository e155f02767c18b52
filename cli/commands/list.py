"""`oprun list`."""

from pathlib import Path

import click

from .. import options
from ..session import describe


@click.command("list")
@options.devices(default="ref, cpu and gpu")
@options.json
def command(device_names: tuple[str, ...], json_path: Path | None) -> None:
    """List the ops, and their dtypes on each device.

    A device that is named is asked what it really has.

    \b
    Examples:
      oprun list --json -
      oprun list --device paddle:npu@env/bin/python
    """
    from oprun.checks.inventory import kernel_inventory
    from oprun.reports.inventory import show_kernels

    describe({"kernels": kernel_inventory(device_names)}, json_path, show_kernels)
