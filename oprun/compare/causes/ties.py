"""Whether a kernel only chose other winners among equal candidates. See `Kernel.ties`."""

from collections.abc import Mapping

import numpy as np

from oprun import catalog
from oprun.catalog import bind
from oprun.compare.backward import backward
from oprun.compare.trial import Trial, run_isolated, same_kind
from oprun.core.errors import InputError, KernelError, UnsupportedError
from oprun.core.slots import flatten
from oprun.core.tensors import Array, DType, Shape, as_tensor
from oprun.devices.base import Device


def is_tie_break(trial: Trial, device: Device | None, outputs: Mapping[str, Array]) -> bool:
    """The winners are candidates, and the device's forward op and gradient agree on them."""
    if trial.call.kernel.ties is None:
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
    choices = trial.call.kernel.ties
    if choices is None:
        return trial.agree(outputs, trial.reference)
    if not all(same_kind(x, trial.reference[slot]) for slot, x in outputs.items()):
        return False
    call = trial.call
    actual = {slot: as_tensor(x) for slot, x in {**trial.reference, **outputs}.items()}
    with np.errstate(all="ignore"):
        for result in call.invoke(choices, actual=call.signature.to_kernel(actual)):
            if trial.agree(
                outputs, call.signature.to_legacy(flatten(call.kernel.by_output(result)))
            ):
                return True
    return False


def _gradient_follows(trial: Trial, device: Device, outputs: Mapping[str, Array]) -> bool:
    def upstream(shape: Shape, dtype: DType) -> Array:
        return np.random.default_rng(0).integers(1, 100, shape).astype(dtype)

    gradient = backward(trial.call, upstream, lambda _: {**trial.reference, **outputs})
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
    call = trial.call
    forward = catalog.signature(catalog.forward_op(call.op))
    if device is None or not call.inputs.keys() >= set(forward.inputs):
        return trial
    forward_call = bind(forward.op, {s: call.inputs[s] for s in forward.inputs}, call.attrs)
    if forward.kernel.ties is None:
        return trial
    try:
        own = run_isolated(device, forward_call, device.fills[0])
    except UnsupportedError:
        return Trial(call.replace(inputs=_without(call.inputs, forward.outputs)))
    return Trial(call.replace(inputs={**call.inputs, **own}))


def _without(inputs: Mapping[str, Array], slots: tuple[str, ...]) -> dict[str, Array]:
    return {slot: array for slot, array in inputs.items() if slot not in slots}
