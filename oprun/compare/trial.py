"""What every check of one valid call needs: its tolerances, and a safe way to run it."""

import functools
from collections.abc import Mapping

import numpy as np

from oprun.compare.outputs import wrong_elements
from oprun.core.call import Call
from oprun.core.errors import InputError, KernelError, MisbehaviourError
from oprun.core.slots import flatten, slot_of
from oprun.core.tensors import FLOATS, HALVES, OPEN, Array, Meta, as_tensor, widen
from oprun.core.tolerance import SELECTED, Tolerance, rounding_error
from oprun.devices.base import Device
from oprun.devices.ref import Reference
from oprun.releases.imitation import Faults

MODEL_ROUNDINGS = 4
"""Allowed on a value that a fault computes, which the op's own tolerance knows nothing of."""


def tolerances(call: Call) -> dict[str, Tolerance]:
    """By legacy slot, for every output that the call produces."""
    kernel = call.kernel
    inexact = [
        n for n, meta in call.outputs.items() if meta.dtype in FLOATS or meta.dtype.kind == "c"
    ]
    declared: Mapping[str, Tolerance] = {}
    if isinstance(kernel.tolerance, Tolerance):
        declared = dict.fromkeys(inexact, kernel.tolerance)
    elif inexact and call.has_work:
        with np.errstate(all="ignore"):
            declared = flatten(kernel.by_output(call.invoke(kernel.tolerance)))
            if call.dtype in HALVES and any(np.any(each.error) for each in declared.values()):
                declared = _with_settled_values(call, declared)
    return call.signature.to_legacy(
        {name: declared.get(name, declared.get(slot_of(name), SELECTED)) for name in call.outputs}
    )


def _with_settled_values(call: Call, declared: Mapping[str, Tolerance]) -> dict[str, Tolerance]:
    """Two right results may round to neighbours only where a boundary lies within the error."""
    unrounded = call.unrounded()

    def settled(true: Array, tolerance: Tolerance) -> Array:
        error = tolerance.error * tolerance.running_factor
        low, high = (np.asarray(end).astype(call.dtype) for end in (true - error, true + error))
        return np.where(low == high, low.astype(np.float32), np.nan)

    return {
        name: tolerance._replace(settled=settled(unrounded[name], tolerance))
        if name in call.outputs and call.outputs[name].dtype == call.dtype
        else tolerance
        for name, tolerance in declared.items()
    }


def run_isolated(device: Device, call: Call, fill: int | None) -> dict[str, Array]:
    """Run on copies of the inputs, and insist that those are left as they were."""
    copies = {slot: array.copy() for slot, array in call.inputs.items()}
    try:
        outputs = device.run(call.replace(inputs=copies), fill)
    except (InputError, KernelError):
        raise
    except Exception as error:
        raise KernelError(f"{type(error).__name__}: {error}") from error
    for slot, copy in copies.items():
        if copy.tobytes() != call.inputs[slot].tobytes():
            changed = MisbehaviourError(f"the kernel changed its input {slot}", "input-modified")
            changed.outputs = outputs
            raise changed
    return outputs


def same_kind(actual: Array | None, wanted: Array) -> bool:
    """Whether the two can be compared element by element."""
    return (
        actual is not None
        and actual.shape == wanted.shape
        and as_tensor(actual).dtype == as_tensor(wanted).dtype
    )


class Trial:
    """One valid call. What is worked out about it is kept."""

    def __init__(self, call: Call) -> None:
        self.call = call.validated()
        self.produced: dict[str, Meta] = call.signature.to_legacy(call.outputs)

    @functools.cached_property
    def tolerances(self) -> dict[str, Tolerance]:
        return tolerances(self.call)

    @functools.cached_property
    def reference(self) -> dict[str, Array]:
        try:
            return Reference().run(self.call)
        except (InputError, KernelError):
            raise
        except Exception as error:
            raise KernelError(f"{type(error).__name__}: {error}") from error

    def tolerance(self, slot: str, wanted: Array) -> Tolerance:
        """For a tensor that stands for this output, perhaps with other axes of length 1."""
        shape = self.produced[slot].shape if slot in self.produced else None
        if shape is not None and OPEN in shape:
            shape = self.reference[slot].shape
        if shape is None or np.prod(shape) != wanted.size:
            return SELECTED
        if shape == wanted.shape:
            return self.tolerances[slot]
        parts = (np.broadcast_to(x, shape).reshape(wanted.shape) for x in self.tolerances[slot])
        return Tolerance(*parts)

    def agree(self, actual: Mapping[str, Array], wanted: Mapping[str, Array]) -> bool:
        """Whether each of `actual` is within the op's tolerance of its namesake."""
        return all(
            same_kind(array, wanted[slot])
            and not wrong_elements(array, wanted[slot], self.tolerance(slot, wanted[slot])).any()
            for slot, array in actual.items()
        )


def tolerances_under(
    call: Call, faults: Faults, imitated: Mapping[str, Array]
) -> dict[str, Tolerance]:
    """How far a release may lie from its imitation: the bound of what it really computes."""
    acted, found = faults.acted_on(call), {}
    trial = Trial(acted) if acted.refusal is None else None
    for slot, model in imitated.items():
        tolerance = trial.tolerance(slot, model) if trial else SELECTED
        is_rounded = np.any(trial.tolerances.get(slot, SELECTED).error) if trial else True
        if faults.rows and is_rounded and model.dtype in FLOATS:
            plain = trial.reference.get(slot) if trial else None
            changed: Array | bool = True
            if plain is not None and same_kind(model, plain):
                changed = wrong_elements(model, plain, tolerance)
            own = rounding_error(model.dtype, MODEL_ROUNDINGS, np.abs(widen(model)))
            tolerance = tolerance._replace(error=tolerance.error + np.where(changed, own, 0))
        found[slot] = tolerance
    for behaviour in faults.rows.values():
        if behaviour.tolerance is not None:
            with np.errstate(all="ignore"):
                wider = flatten(call.kernel.by_output(acted.invoke(behaviour.tolerance)))
            for slot, more in call.signature.to_legacy(wider).items():
                if slot in found:
                    error = np.asarray(more.error)
                    if error.size == imitated[slot].size:  # another row may have reshaped it
                        error = error.reshape(imitated[slot].shape)
                    found[slot] = Tolerance(np.maximum(found[slot].error, error))
    return found
