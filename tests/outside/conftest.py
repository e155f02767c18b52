import contextlib
import textwrap

import pytest

from oprun.devices import open_device
from oprun.devices.base import Settings

PRELUDE = "import ctypes, os, subprocess, sys, time\nimport numpy as np\n"


@pytest.fixture
def kernel_file(tmp_path):
    """Writes a kernel file with the usual imports, and gives its path."""

    def write(source, name="kernels.py"):
        (tmp_path / name).write_text(PRELUDE + textwrap.dedent(source))
        return str(tmp_path / name)

    return write


@pytest.fixture
def kernels(kernel_file):
    """Opens such a file as a device."""
    with contextlib.ExitStack() as stack:
        yield lambda source, **settings: stack.enter_context(
            open_device(kernel_file(source), Settings(**settings))
        )


@pytest.fixture(scope="session")
def peer(peer_python):
    """Opens a framework in a release's environment, once for all tests."""
    opened = {}

    def find(name, release="3.3.1"):
        device = f"{name}@{peer_python(release)}"
        if device not in opened:
            opened[device] = open_device(device)
        return opened[device]

    yield find
    for device in opened.values():
        device.close()
