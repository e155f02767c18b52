"""Calls that have been seen before. Mapping and inference take longer than a small kernel does."""

import marshal
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from oprun.kernel import Call, Implementation, parameters
from oprun.mapping import LegacyCall, Rule
from oprun.tensors import Array, Meta

MOST_ROUTINES = 256


class Routine:
    """What is settled about a valid call before its data is looked at."""

    def __init__(self, rule: Rule, call: Call, implementation: Implementation) -> None:
        self.rule = rule
        self.function = implementation.function
        self._kernel, self._attrs, self._outputs = call.kernel, call.attrs, call.outputs
        self._needs_check = bool(call.kernel.check_values) and not implementation.checks_values
        wanted = parameters(call.kernel, implementation.function)
        self._fixed = {name: call.attrs.get(name) for name in wanted}
        self._slots = {name: rule.legacy_names[name] for name in call.inputs}
        self._wanted_slots = [pair for pair in self._slots.items() if pair[0] in wanted]

    def bind(self, given: Mapping[str, Array]) -> tuple[dict[str, Any], Mapping[str, Meta]]:
        """The function's arguments, and the outputs that they still lack. Refuses bad data."""
        outputs = self._outputs
        if self._needs_check or self._kernel.open_size:
            inputs = {name: given.get(slot) for name, slot in self._slots.items()}
            if self._kernel.open_size:
                outputs = self._kernel.bind(inputs, self._attrs).outputs  # this checks, too
            else:
                Call(self._kernel, inputs, self._attrs, outputs).check_values()
        arguments = self._fixed.copy()
        for name, slot in self._wanted_slots:
            arguments[name] = given.get(slot)
        return arguments, outputs


def key_of(legacy: LegacyCall) -> Hashable:
    """All of a call but its data, or None if an input needs converting or is no array."""
    described: Any = (legacy.op, legacy.attrs)
    try:
        # Unlike equality, these bytes tell True from 1 and 0.0 from -0.0.
        key: list[object] = [marshal.dumps(described, 2)]
    except ValueError:
        return None
    for slot, array in legacy.inputs.items():
        if type(array) is not np.ndarray or not (
            (flags := array.flags).c_contiguous and flags.aligned
        ):
            return None
        key += (slot, array.shape, array.dtype)
    return tuple(key)


def is_repeatable(legacy: LegacyCall) -> bool:
    """Whether the key says all about the call: marshal writes a NumPy value without its type."""
    native = all(array.dtype.isnative for array in legacy.inputs.values())
    return native and _is_plain([legacy.op, *legacy.attrs, *legacy.attrs.values()])


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return type(value) in (bool, int, float, str)
