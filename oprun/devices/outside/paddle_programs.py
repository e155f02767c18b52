"""Whole programs, and ops that oprun has no mapping for, on a `paddle` device."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from oprun.devices.base import Device
from oprun.devices.outside.paddle import PaddleDevice, as_paddle_keeps_it
from oprun.errors import UnsupportedError
from oprun.files import npy
from oprun.mapping import LegacyCall
from oprun.op_layout import Lod, OpLayout
from oprun.programs import jobs
from oprun.programs.jobs import Job, Tensor
from oprun.tensors import BFLOAT16, Array


class Tapped(Mapping[int, Tensor]):
    """By column, the taps that had content. Each is read from disk when it is asked for."""

    def __init__(self, folder: Path, lods: Mapping[int, Lod]) -> None:
        self._folder, self._lods = folder, lods

    def __getitem__(self, column: int) -> Tensor:
        lod = self._lods[column]
        array = npy.view(self._folder / f"{column}.npy")
        return Tensor(array.view(BFLOAT16) if array.dtype == np.uint16 else array, lod)

    def __iter__(self) -> Iterator[int]:
        return iter(self._lods)

    def __len__(self) -> int:
        return len(self._lods)


def run_job(device: Device, job: Job, folder: Path, calls: int = 1) -> Tapped:
    """It may take as long as so many `calls`. Raises as `Device.run` does."""
    if not isinstance(device, PaddleDevice):
        raise UnsupportedError("oprun has no mapping for this op, so only Paddle can run it")
    arguments = {
        "encoded": np.frombuffer(job.encoded, np.uint8),
        "inputs": {name: (as_paddle_keeps_it(x), lod) for name, (x, lod) in job.inputs.items()},
        "holder": jobs.HOLDER,
        "folder": str(folder),
    }
    lods = device.child.request("run_program", arguments, device.settings.timeout * calls)
    return Tapped(folder, {int(column): lod for column, lod in lods.items()})


def run_alone(
    device: Device, call: LegacyCall, layout: OpLayout, wanted: Sequence[str]
) -> dict[str, Array]:
    """Those of the `wanted` outputs that the op wrote."""
    with tempfile.TemporaryDirectory(prefix="oprun-") as folder:
        tapped = run_job(device, jobs.alone(call, layout, wanted), Path(folder))
        return {wanted[column]: np.array(tapped[column].array) for column in sorted(tapped)}
