"""`oprun doctor`."""

import sys
from pathlib import Path

import click

from .. import options
from ..session import describe

_USUAL_DEVICES = ("ref", "cpu", "gpu", "paddle", "torch", "onnxruntime")


@click.command("doctor")
@options.devices(default=", ".join(_USUAL_DEVICES))
@options.json
def command(device_names: tuple[str, ...], json_path: Path | None) -> None:
    """Say which devices work here, and why not.

    Exits 3 if a device named with --device does not.

    \b
    Example:
      oprun doctor --device paddle@old-env/bin/python
    """
    from oprun import environment
    from oprun.checks.doctor import examine
    from oprun.reports.inventory import show_devices

    from ..progress import Progress

    with Progress() as progress:
        found = [examine(name) for name in progress.track(device_names or _USUAL_DEVICES, "trying")]
    describe({"environment": environment.describe(), "devices": found}, json_path, show_devices)
    if device_names and not all(device["works"] for device in found):
        sys.exit(3)
