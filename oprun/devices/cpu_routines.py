"""Calls that have been seen before. Mapping and inference take longer than a small kernel does."""

import marshal
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from oprun.kernel import Call, Implementation, parameters
from oprun.mapping import LegacyCall, Rule
from oprun.tensors import Array, Meta

MOST_ROUTINES = 256


class _Filler(NamedTuple):
    """A function of a kernel's arguments, and the slots that its tensors come from."""

    function: Callable[..., Any]
    fixed: dict[str, Any]
    slots: list[tuple[str, str]]

    def arguments(self, given: Mapping[str, Array]) -> dict[str, Any]:
        arguments = self.fixed.copy()
        for name, slot in self.slots:
            arguments[name] = given.get(slot)
        return arguments

    def call(self, given: Mapping[str, Array]) -> Any:
        return self.function(**self.arguments(given))


class Routine:
    """What is settled about a valid call before its data is looked at."""

    def __init__(self, rule: Rule, call: Call, implementation: Implementation) -> None:
        self.rule = rule
        self.function = implementation.function
        self._outputs, kernel = call.outputs, call.kernel

        def filler(function: Callable[..., Any]) -> _Filler:
            wanted = parameters(kernel, function)
            slots = [(name, rule.legacy_names[name]) for name in call.inputs if name in wanted]
            return _Filler(function, {name: call.attrs.get(name) for name in wanted}, slots)

        self.arguments = filler(implementation.function).arguments
        """From the inputs by slot. They still lack the outputs."""
        self._check = self._size = None
        if kernel.check_values and not implementation.checks_values:
            self._check = filler(kernel.check_values)
        if kernel.open_size:
            self._size, self._size_then = filler(kernel.open_size), call.invoke(kernel.open_size)

    def outputs(self, given: Mapping[str, Array]) -> Mapping[str, Meta] | None:
        """Refuses bad data. None if the data gives the outputs another size this time."""
        if self._check is not None:
            self._check.call(given)
        if self._size is not None and self._size.call(given) != self._size_then:
            return None
        return self._outputs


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
