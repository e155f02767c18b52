"""Devices compute results, and never judge them."""

import importlib

from oprun import catalog
from oprun.core.kernel import Kernel
from oprun.devices.base import Device, Settings


def open_device(name: str, settings: Settings | None = None) -> Device:
    """Raises `InputError` for an unknown name and `DeviceError` for an unavailable device."""
    # Imported on first use, so that no device pays for another's libraries.
    module = importlib.import_module(f"oprun.devices.{_module_for(name)}")
    device: Device = module.open_device(name, settings or Settings())
    return device


def default_device(kernel: Kernel) -> str:
    """Where a call runs if no device is named."""
    return "cpu" if catalog.is_tuned(kernel) else "ref"


def default_devices(op: str) -> tuple[str, ...]:
    """For a command that takes an op or `all`."""
    return ("cpu" if op == "all" else default_device(catalog.signature(op).kernel),)


def _module_for(name: str) -> str:
    if name in ("ref", "cpu", "gpu"):
        return name
    if name.startswith("gpu:"):
        return "gpu"
    return "imitated" if name.startswith("ref@") else "outside"
