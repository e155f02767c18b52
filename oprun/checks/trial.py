"""What every check of one valid call needs: its tolerances, and a safe way to run it."""

import functools
from collections.abc import Mapping

import numpy as np

from oprun import catalog
from oprun.checks.compare import wrong_elements
from oprun.devices.base import Device
from oprun.devices.ref import Reference
from oprun.errors import InputError, KernelError, MisbehaviourError
from oprun.kernel import Call
from oprun.mapping import LegacyCall, Rule
from oprun.tensors import FLOATS, HALVES, Array, as_tensor, widen
from oprun.tolerance import SELECTED, Tolerance


def tolerances(rule: Rule, call: Call) -> dict[str, Tolerance]:
    """By legacy slot, for every output that the call produces."""
    declared: Mapping[str, Tolerance] = {}
    inexact = call.dtype in FLOATS or call.dtype.kind == "c"
    if inexact and any(meta.size for meta in call.outputs.values()):
        with np.errstate(all="ignore"):
            declared = call.invoke(call.kernel.tolerance)
            if call.dtype in HALVES and any(np.any(each.error) for each in declared.values()):
                declared = _with_settled_values(call, declared)
    return rule.to_legacy({name: declared.get(name, SELECTED) for name in call.outputs})


def _with_settled_values(call: Call, declared: Mapping[str, Tolerance]) -> dict[str, Tolerance]:
    """Two right results may round to neighbours only where a boundary lies within the error."""
    wide = {name: None if x is None else widen(x) for name, x in call.inputs.items()}
    ref = Reference()
    unrounded = ref.compute(call._replace(inputs=wide), ref.implementation(call), None)

    def settled(true: Array, tolerance: Tolerance) -> Array:
        error = tolerance.error * tolerance.running_factor
        low, high = (np.asarray(end).astype(call.dtype) for end in (true - error, true + error))
        return np.where(low == high, low.astype(np.float32), np.nan)

    return {
        name: tolerance._replace(settled=settled(unrounded[name], tolerance))
        for name, tolerance in declared.items()
        if name in unrounded
    }


def run_isolated(device: Device, legacy: LegacyCall, fill: int | None) -> dict[str, Array]:
    """Run on copies of the inputs, and insist that those are left as they were."""
    copies = {slot: array.copy() for slot, array in legacy.inputs.items()}
    try:
        outputs = device.run(legacy._replace(inputs=copies), fill)
    except (InputError, KernelError):
        raise
    except Exception as error:
        raise KernelError(f"{type(error).__name__}: {error}") from error
    for slot, copy in copies.items():
        if copy.tobytes() != legacy.inputs[slot].tobytes():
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

    def __init__(self, legacy: LegacyCall) -> None:
        self.legacy = legacy
        self.rule, self.call = catalog.translate(legacy)

    @functools.cached_property
    def tolerances(self) -> dict[str, Tolerance]:
        return tolerances(self.rule, self.call)

    @functools.cached_property
    def reference(self) -> dict[str, Array]:
        return run_isolated(Reference(), self.legacy, None)

    def tolerance(self, slot: str, wanted: Array) -> Tolerance:
        inferred = self.call.outputs[self.rule.kernel_names[slot]]
        return self.tolerances[slot] if inferred.shape == wanted.shape else SELECTED

    def agree(self, actual: Mapping[str, Array], wanted: Mapping[str, Array]) -> bool:
        """Whether each of `actual` is within the op's tolerance of its namesake."""
        return all(
            same_kind(array, wanted[slot])
            and not wrong_elements(array, wanted[slot], self.tolerance(slot, wanted[slot])).any()
            for slot, array in actual.items()
        )
