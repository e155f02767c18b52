"""Devices that are not oprun's own: real frameworks, and the user's kernel files."""

import functools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from oprun.core.errors import DeviceError, InputError, unknown_name
from oprun.devices.base import Device, Settings
from oprun.devices.outside.kernels import KernelFileDevice, PeerDevice
from oprun.devices.outside.paddle import PaddleDevice

# By device name: the module that it needs, and whether it runs on a card.
PEERS = {
    "numpy": ("numpy", False),
    "torch": ("torch", False),
    "onnxruntime": ("onnxruntime", False),
    "paddle": ("paddle", False),
    "cupy": ("cupy", True),
    "torch-gpu": ("torch", True),
    "paddle-gpu": ("paddle", True),
}
_OWN = ("ref", "cpu", "gpu")
_CUSTOM_PLACE = re.compile(r"paddle:(\w+)(?::(\d{1,9}))?", re.ASCII)
_FIND_MODULES = """
import importlib.util, sys
del sys.path[0]
print(*filter(importlib.util.find_spec, sys.argv[1:]))
"""


def open_device(name: str, settings: Settings) -> Device:
    what, python = _split(name)
    try:
        if custom := _CUSTOM_PLACE.fullmatch(what):
            place = custom[1], int(custom[2] or 0)
            return PaddleDevice(name, interpreter(python), settings, on_card=False, custom=place)
        if what not in PEERS:
            return KernelFileDevice(name, Path(what), interpreter(python), settings)
        module, on_card = PEERS[what]
        if module == "paddle":
            return PaddleDevice(name, interpreter(python), settings, on_card=on_card)
        return PeerDevice(name, module, interpreter(python), settings, on_card=on_card)
    except DeviceError as error:
        remedy = ""
        if "No module named" in str(error):
            remedy = f"; install it, or name an interpreter that has it: {what}@PYTHON"
        raise DeviceError(f"{name} is not available: {error}{remedy}") from None


def _split(name: str) -> tuple[str, str]:
    """The peer or the file, and the interpreter if one is named. A path may hold an @ too."""
    what, at, python = name.partition("@")
    if what not in PEERS and not _CUSTOM_PLACE.fullmatch(what):
        if name.endswith(".py"):
            return name, ""
        stem, at, python = name.partition(".py@")
        if at:
            what = f"{stem}.py"
        elif what.startswith("paddle:"):
            raise InputError(f"{what!r} names no custom place; write paddle:TYPE or paddle:TYPE:N")
        elif what in _OWN:
            raise InputError(
                f"{what} runs in oprun's own process, so {name!r} cannot name a Python"
            )
        else:
            raise unknown_name("device", what, [*_OWN, *PEERS, "FILE.py"])
    if at and not python:
        # An unset shell variable must not pass for oprun's own interpreter.
        raise InputError(f"{name!r} names no interpreter; write {what} or {what}@PYTHON")
    return what, python


def interpreter(python: str | None) -> str:
    """The absolute path of what follows the @. Links stay, since they select an environment."""
    if not python:
        return sys.executable
    found = shutil.which(os.path.expanduser(python))  # noqa: PTH111 (a Path would lose "./")
    if found is None:
        raise DeviceError(f"{python} is not a program; name a Python, such as env/bin/python")
    return str(Path(found).absolute())


@functools.cache
def installed_peers(python: str | None = None, *, on_card: bool = False) -> tuple[str, ...]:
    """The names of the peers whose framework this interpreter has. None is imported to tell."""
    wanted = {name: module for name, (module, card) in PEERS.items() if card == on_card}
    command = [interpreter(python), "-c", _FIND_MODULES, *wanted.values()]
    found = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    suffix = f"@{python}" if python else ""
    return tuple(name + suffix for name, module in wanted.items() if module in found.stdout.split())
