"""The example NumPy kernels, and a device that runs them in this process with some replaced."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from oprun.core.errors import UnsupportedError
from oprun.devices.base import Device

RIGHT_FILE = Path(__file__).parents[2] / "examples" / "numpy_kernels.py"

with np.errstate():  # the file changes NumPy's error handling for good
    right = SimpleNamespace(**runpy.run_path(str(RIGHT_FILE)))


class Planted(Device):
    """A kernel given as None is missing."""

    name = "planted"
    fills = (None,)

    def __init__(self, **kernels):
        self.kernels = vars(right) | kernels

    def describe(self):
        return "planted kernels"

    def run(self, call, fill=None):
        call.validated()
        kernel = self.kernels.get(call.kernel.name)
        if kernel is None:
            raise UnsupportedError(f"no {call.kernel.name}")
        with np.errstate(all="ignore"):
            returned = kernel(**call.args)
        arrays = returned if isinstance(returned, tuple) else (returned,)
        return call.signature.to_legacy(
            dict(zip(call.outputs, map(np.asarray, arrays), strict=True))
        )


def kernel_file(folder, source):
    """A file of the right kernels, as `right.NAME` and under their own names, and then `source`."""
    path = folder / "kernels.py"
    path.write_text(
        "import os, runpy, time, types\n"
        f"globals().update(found := runpy.run_path({str(RIGHT_FILE)!r}))\n"
        f"right = types.SimpleNamespace(**found)\n{source}"
    )
    return str(path)
