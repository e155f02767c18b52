"""A saved model with its weights, from the arguments of the Python interface to its outputs."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from oprun.core.errors import InputError, UnsupportedError, unknown_name
from oprun.core.slots import require_lod
from oprun.core.tensors import Array, as_tensor
from oprun.devices import open_device
from oprun.devices.imitated import Imitated
from oprun.devices.outside.paddle import PaddleDevice
from oprun.devices.ref import Reference

from . import jobs
from .execute import execute, require_runnable
from .formats import weights
from .graph import Program, Variable
from .infer import check_input_shapes
from .jobs import Tensor
from .loading import load
from .on_paddle import run_job


def run_saved(model: object, inputs: object, device_name: str, lod: object) -> dict[str, Array]:
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"model must be a path, not {type(model).__name__}")
    program = load(Path(model))
    if not program.outputs:
        raise InputError(f"{program.path} fetches no output; export the model for inference")
    with contextlib.closing(open_device(device_name)) as device:
        if isinstance(device, PaddleDevice):
            found = _on_paddle(program, _inputs(program, inputs, lod) | _weights(program), device)
        elif isinstance(device, Reference | Imitated):
            require_runnable(program, device.paddle_release)
            tensors = _inputs(program, inputs, lod) | _weights(program)
            found = execute(program, tensors, device.paddle_release)
        else:
            raise UnsupportedError(
                f"{device_name} runs single ops; run a model on ref, ref@RELEASE or paddle@PYTHON"
            )
    # An output may be an input, a weight on disk, or another output.
    return {name: np.array(tensor.array) for name, tensor in found.items()}


def _on_paddle(
    program: Program, tensors: Mapping[str, Tensor], device: PaddleDevice
) -> dict[str, Tensor]:
    if program.is_pir:
        raise UnsupportedError(
            "run a PIR model on ref or ref@RELEASE, or on Paddle by oprun replay"
        )
    end = len(program.blocks[0].ops)
    taps = [jobs.Tap(0, end, variable.name) for variable in program.outputs]
    tapped = run_job(device, jobs.whole(program, tensors, taps), calls=10)
    found = {taps[column].variable: tensor for column, tensor in tapped}
    if missing := [tap.variable for tap in taps if tap.variable not in found]:
        raise InputError(f"{device.name} wrote nothing to the output {missing[0]}")
    return found


def _inputs(program: Program, inputs: object, lod: object) -> dict[str, Tensor]:
    if not isinstance(inputs, Mapping):
        raise InputError(f"inputs must be a dict of arrays by name, not {type(inputs).__name__}")
    if not isinstance(lod, Mapping):
        raise InputError(f"lod must be a dict of offsets by input, not {type(lod).__name__}")
    for name in (*inputs, *lod):
        if name not in program.inputs:
            raise unknown_name("input", name, program.inputs)
    if missing := [name for name in program.inputs if name not in inputs]:
        raise InputError(
            f"the model needs the input{'s' * (len(missing) > 1)} {', '.join(missing)}"
        )
    found = {n: _input(v, inputs[n], lod.get(n, ())) for n, v in program.inputs.items()}
    check_input_shapes(program, {name: tensor.array.shape for name, tensor in found.items()})
    return found


def _input(variable: Variable, given: object, lod: Any) -> Tensor:
    name = variable.name
    if not isinstance(given, np.ndarray | np.generic):
        raise InputError(f"input {name} must be a NumPy array, not {type(given).__name__}")
    array = as_tensor(np.asanyarray(given))
    if array.dtype != variable.dtype:
        raise InputError(
            f"input {name} is {array.dtype}, and the model takes {variable.dtype}; "
            "convert it with astype"
        )
    rows = len(array) if array.ndim else 0
    require_lod(lod, rows)
    if variable.lod_level and not lod:
        raise InputError(
            f"input {name} holds sequences; give their offsets, as in lod={ {name: [[0, rows]]} }"
        )
    return Tensor(array, lod)


def _weights(program: Program) -> dict[str, Tensor]:
    if not program.weights:
        return {}
    folder = program.path.parent
    if (source := weights.located(program)) is None:
        raise InputError(
            f"{folder} does not hold the weights of {program.path.name}; put them there as "
            f"{program.path.stem}.pdiparams, as __params__, or in a file for each"
        )
    return {v.name: Tensor(array) for v, array in weights.load(program, source).items()}
