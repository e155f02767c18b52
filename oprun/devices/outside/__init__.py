"""Devices that are not oprun's own: real frameworks, and the user's kernel files."""

import functools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from oprun.devices.base import Device, Settings
from oprun.devices.outside.kernels import KernelFileDevice, PeerDevice
from oprun.devices.outside.paddle import PaddleDevice
from oprun.errors import DeviceError, unknown_name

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
_FIND_MODULES = """
import importlib.util, sys
del sys.path[0]
print(*filter(importlib.util.find_spec, sys.argv[1:]))
"""


def open_device(name: str, settings: Settings) -> Device:
    kind, _, python = name.partition("@")
    file = re.fullmatch(r"(.+\.py)|(.+?\.py)@(.*)", name)
    if kind not in PEERS and file is None:
        raise unknown_name("device", kind, [*_OWN, *PEERS, "FILE.py"])
    try:
        if kind not in PEERS:
            assert file is not None
            return KernelFileDevice(name, Path(file[1] or file[2]), interpreter(file[3]), settings)
        module, on_card = PEERS[kind]
        if module == "paddle":
            return PaddleDevice(name, interpreter(python), settings, on_card=on_card)
        return PeerDevice(name, module, interpreter(python), settings, on_card=on_card)
    except DeviceError as error:
        remedy = ""
        if "No module named" in str(error):
            bare = file[1] or file[2] if file else kind
            remedy = f"; install it, or name an interpreter that has it: {bare}@PYTHON"
        raise DeviceError(f"{name} is not available: {error}{remedy}") from None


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
