"""Devices compute results, and never judge them."""

import importlib

from oprun.devices.base import Device, Settings


def open_device(name: str, settings: Settings | None = None) -> Device:
    """Raises `InputError` for an unknown name and `DeviceError` for an unavailable device."""
    # Imported on first use, so that no device pays for another's libraries.
    module = importlib.import_module(f"oprun.devices.{_module_for(name)}")
    device: Device = module.open_device(name, settings or Settings())
    return device


def _module_for(name: str) -> str:
    if name in ("ref", "cpu", "gpu"):
        return name
    if name.startswith("gpu:"):
        return "gpu"
    return "release" if name.startswith("ref@") else "outside"
