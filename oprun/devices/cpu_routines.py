"""Calls that have been seen before. Mapping and planning take longer than a small kernel does."""

import marshal
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from oprun.core.call import Call
from oprun.core.errors import InputError
from oprun.core.kernel import BadValuesError, Implementation, Step, parameters
from oprun.core.slots import slot_of
from oprun.core.tensors import Array, Meta, is_tensor
from oprun.jit.outputs import allocate

MOST_ROUTINES = 256


class Routine:
    """All that is settled about a valid call before its data is looked at."""

    def __init__(
        self, call: Call, implementation: Implementation, names: Mapping[str, str]
    ) -> None:
        """`names` has what the caller calls each tensor."""
        kernel, function = call.kernel, implementation.function
        tensors = _tensors_of(call, function)
        self._step = _plan(call, implementation, tensors)
        self._inputs = [names[name] for name in tensors if name in kernel.inputs]
        self._outputs = [
            (names.get(n, n), call.outputs.get(n)) for n in tensors[len(self._inputs) :]
        ]
        self._guards: list[tuple[Step, list[str], object]] = []
        """Functions of some inputs, and what they must give."""

        def guard(function: Callable[..., Any], expected: object) -> None:
            wanted = _tensors_of(call, function)
            self._guards.append(
                (_by_position(call, function, wanted), [names[n] for n in wanted], expected)
            )

        if kernel.check_values and not implementation.checks_values:
            guard(kernel.check_values, None)
        if kernel.open_size:
            guard(kernel.open_size, call.invoke(kernel.open_size))

    def run(self, given: Mapping[str, Any], fill: int | None) -> dict[str, Array] | None:
        """None if the data is bad, or gives the outputs another size this time."""
        for guard, slots, expected in self._guards:
            try:
                if guard(*map(given.get, slots)) != expected:
                    return None
            except InputError:
                return None
        tensors, outputs = [*map(given.get, self._inputs)], {}
        for name, meta in self._outputs:
            if meta is not None:
                outputs[name] = allocate(meta)
                if fill is not None:
                    outputs[name].reshape(-1).view(np.uint8).fill(fill)
            tensors.append(outputs.get(name))
        try:
            return None if self._step(*tensors) else outputs
        except BadValuesError:
            return None


def _tensors_of(call: Call, function: Callable[..., Any]) -> list[str]:
    """Those that it asks for: first the inputs, and then the outputs."""
    names = [name for name in parameters(call.kernel, function) if name not in call.kernel.attrs]
    return sorted(names, key=lambda name: name not in call.kernel.inputs)


def _plan(call: Call, implementation: Implementation, tensors: Sequence[str]) -> Step:
    if not implementation.only_plans:
        return _by_position(call, implementation.function, tensors)
    metas = {name: x if x is None else Meta.of(x) for name, x in call.tensors.items()}
    outputs = {name: call.outputs.get(name) for name in call.kernel.outputs}
    step: Step = call.invoke(implementation.function, **metas, **outputs)
    return step


def _by_position(call: Call, function: Callable[..., Any], tensors: Sequence[str]) -> Step:
    wanted = parameters(call.kernel, function)
    if list(wanted) == tensors:
        return function
    attrs = {name: call[name] for name in wanted if name in call.kernel.attrs}
    return lambda *arrays: function(**dict(zip(tensors, arrays, strict=True)), **attrs)


def key_of(call: Call) -> Hashable:
    """All of a call but its data, or None if it has offsets or cannot be written down."""
    if call.lod:
        return None
    described: Any = (call.op, call.attrs)
    try:
        # Unlike equality, these bytes tell True from 1 and 0.0 from -0.0.
        key: list[object] = [marshal.dumps(described, 2)]
    except ValueError:
        return None
    for slot, array in call.inputs.items():
        if type(array) is not np.ndarray:
            return None
        key += (slot, array.shape, array.dtype, array.flags.num)
    return tuple(key)


def is_repeatable(call: Call) -> bool:
    """Whether the inputs can be used as they are, and the key says all about the attributes.

    marshal writes a NumPy value without its type.
    """
    ready = all(map(is_tensor, call.inputs.values()))
    holders = {slot for slots in call.signature.held.values() for slot in slots}
    holds_no_attr = holders.isdisjoint(map(slot_of, call.inputs))
    return ready and holds_no_attr and _is_plain([call.op, *call.attrs, *call.attrs.values()])


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return type(value) in (bool, int, float, str)
