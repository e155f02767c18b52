"""Turns a .pdmodel into a .json, by the translator of a real Paddle 3."""

from pathlib import Path

from oprun.core.errors import InputError, KernelError
from oprun.devices.outside.paddle import PaddleDevice
from oprun.programs.formats import weights
from oprun.programs.graph import Program
from oprun.programs.loading import load

from .files import PIR, WEIGHTS

_CALLS_IN_A_TRANSLATION = 20


class TranslationError(Exception):
    """The text is Paddle's."""


def translate(device: PaddleDevice, program: Program, path: Path) -> Path:
    """`path` holds `program`, and gives way to the result."""
    target, child = path.with_name(PIR), device.child_for(pir=True)
    arguments = {"source": str(path), "target": str(target), "inputs": list(program.inputs)}
    try:
        child.request("translate", arguments, device.settings.timeout * _CALLS_IN_A_TRANSLATION)
        used = [weight.name for weight in load(target).weights]
    except (InputError, KernelError) as error:
        raise TranslationError(str(error)) from None
    finally:
        child.stop()
    path.unlink()
    if len(used) < len(program.weights):
        # PIR has no place for a weight that no op reads.
        combined = path.with_name(WEIGHTS)
        arrays = {v.name: array for v, array in weights.load(program, combined).items()}
        weights.write(path, [arrays[name] for name in used])
        path.replace(combined)
    return target
