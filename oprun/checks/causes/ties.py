"""Whether a kernel only chose other winners among equal candidates.

A family that has such choices says so in its `ties.py`. Each function there takes the kernel's
arguments and `actual`, a device's outputs by kernel name. It yields results that valid choices
lead to, as a reference returns them, guessing from `actual` which are worth a look.
"""

from collections.abc import Mapping

import numpy as np

from oprun import catalog
from oprun.checks.calls import backward
from oprun.checks.trial import Trial, run_isolated, same_kind
from oprun.devices.base import Device
from oprun.errors import InputError, KernelError, UnsupportedError
from oprun.mapping import LegacyCall
from oprun.tensors import Array, DType, Shape, as_tensor


def is_tie_break(trial: Trial, device: Device | None, outputs: Mapping[str, Array]) -> bool:
    """The winners are candidates, and the device's forward op and gradient agree on them."""
    if catalog.implementation(trial.call.kernel, "ties") is None:
        return False
    try:
        if trial.call.kernel.gradient_of is not None:
            return _has_valid_winners(_with_own_forward(trial, device), outputs)
        return _has_valid_winners(trial, outputs) and (
            device is None or _gradient_follows(trial, device, outputs)
        )
    except (InputError, KernelError):
        return False


def _has_valid_winners(trial: Trial, outputs: Mapping[str, Array]) -> bool:
    choices = catalog.implementation(trial.call.kernel, "ties")
    if choices is None:
        return trial.agree(outputs, trial.reference)
    if not all(same_kind(x, trial.reference[slot]) for slot, x in outputs.items()):
        return False
    names = trial.rule.kernel_names
    actual = {names[slot]: as_tensor(x) for slot, x in {**trial.reference, **outputs}.items()}
    with np.errstate(all="ignore"):
        for result in trial.call.invoke(choices.function, actual=actual):
            arrays = result if isinstance(result, tuple) else (result,)
            if trial.agree(outputs, dict(zip(trial.reference, arrays, strict=True))):
                return True
    return False


def _gradient_follows(trial: Trial, device: Device, outputs: Mapping[str, Array]) -> bool:
    def upstream(shape: Shape, dtype: DType) -> Array:
        return np.random.default_rng(0).integers(1, 100, shape).astype(dtype)

    gradient = backward(trial.legacy, upstream, lambda _: {**trial.reference, **outputs})
    if gradient is None:
        return True
    try:
        returned = run_isolated(device, gradient, device.fills[0])
    except UnsupportedError:
        return True
    following = Trial(gradient)
    return returned.keys() == following.reference.keys() and _has_valid_winners(following, returned)


def _with_own_forward(trial: Trial, device: Device | None) -> Trial:
    """The gradient's call, with the forward outputs that this device would have given it."""
    legacy = trial.legacy
    forward = catalog.rule(trial.call.kernel.gradient_of or "")
    if device is None or not legacy.inputs.keys() >= set(forward.inputs):
        return trial
    forward_call = LegacyCall(
        forward.op, {s: legacy.inputs[s] for s in forward.inputs}, legacy.attrs
    )
    if catalog.implementation(catalog.kernels()[forward.kernel], "ties") is None:
        return trial
    try:
        own = run_isolated(device, forward_call, device.fills[0])
    except UnsupportedError:
        return Trial(legacy._replace(inputs=_without(legacy.inputs, forward.outputs)))
    return Trial(legacy._replace(inputs={**legacy.inputs, **own}))


def _without(inputs: Mapping[str, Array], slots: tuple[str, ...]) -> dict[str, Array]:
    return {slot: array for slot, array in inputs.items() if slot not in slots}
