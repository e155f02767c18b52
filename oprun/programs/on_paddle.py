"""Whole programs, and ops that oprun has no mapping for, on a `paddle` device."""

from collections.abc import Iterator, Sequence

import numpy as np

from oprun.core.call import Call
from oprun.core.errors import InputError, UnsupportedError
from oprun.core.tensors import BFLOAT16, Array
from oprun.devices.base import Device
from oprun.devices.outside.paddle import PaddleDevice, as_paddle_keeps_it
from oprun.programs import jobs
from oprun.programs.jobs import Job, Tensor


def run_job(device: Device, job: Job, calls: int = 1) -> Iterator[tuple[int, Tensor]]:
    """The taps that had content, one at a time, with their columns.

    It may take as long as so many `calls`. Raises as `Device.run` does.
    """
    if not isinstance(device, PaddleDevice):
        raise UnsupportedError("oprun has no mapping for this op, so only Paddle can run it")
    for name, (array, _) in job.inputs.items():
        # Paddle takes no FP8 array, and reads one of uint16 as bfloat16.
        if array.dtype.name.startswith(("float8", "uint16")):
            raise InputError(f"{name} is {array.dtype}, which cannot be handed to Paddle")
    arguments = {
        "encoded": np.frombuffer(job.encoded, np.uint8),
        "inputs": {name: (as_paddle_keeps_it(x), lod) for name, (x, lod) in job.inputs.items()},
        "holder": jobs.HOLDER,
        "in_order": job.in_order,
    }
    with device.child.lock:
        lods = device.child.request("run_program", arguments, device.settings.timeout * calls)
        for column in sorted(lods, key=int):
            array = device.request("take_tap", column=int(column))
            array = array.view(BFLOAT16) if array.dtype == np.uint16 else array
            yield int(column), Tensor(array, lods[column])


def run_alone(device: Device, call: Call, wanted: Sequence[str]) -> dict[str, Array]:
    """Those of the `wanted` outputs that the op wrote."""
    tapped = run_job(device, jobs.alone(call, wanted))
    return {wanted[column]: tensor.array for column, tensor in tapped}
