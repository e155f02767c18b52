"""Rules that turn a legacy op's call into a kernel's."""

import functools
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from oprun import attributes
from oprun.errors import InputError, unknown_name
from oprun.kernel import AttrType, Kernel
from oprun.tensors import Array, as_tensor

# Paddle writes these on every op, for its own bookkeeping.
FRAMEWORK_ATTRS: Mapping[str, Any] = {
    "op_role": 4096,
    "op_role_var": (),
    "op_namescope": "",
    "op_callstack": (),
    "op_device": "",
    "with_quant_attr": False,
}


class LegacyCall(NamedTuple):
    """A call as the user wrote it, not yet validated."""

    op: str
    inputs: Mapping[str, Array]
    attrs: Mapping[str, Any]


_MAPPINGS = (dict, Mapping)  # the first is far quicker to test for


def checked_call(op: str, inputs: object, attrs: object) -> LegacyCall:
    """From the arguments of the Python interface."""
    if attrs is None:
        attrs = {}
    if not isinstance(inputs, _MAPPINGS):
        raise InputError(f"inputs must be a dict of arrays by slot, not {type(inputs).__name__}")
    if not isinstance(attrs, _MAPPINGS):
        raise InputError(f"attrs must be a dict of values by name, not {type(attrs).__name__}")
    return LegacyCall(op, inputs, attrs)


class Attr(NamedTuple):
    name: str
    type: AttrType
    default: Any = None
    """None makes the attribute required."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Rule:
    """A legacy op's slots and attributes, in the order of its kernel's signature.

    By default, `SegmentIds` becomes `segment_ids` and `Out@GRAD` becomes `out_grad`; `renames`
    has the exceptions. What is ignored is accepted, and reaches no kernel.
    """

    op: str
    kernel: str
    inputs: tuple[str, ...]
    attrs: tuple[Attr, ...]
    outputs: tuple[str, ...]
    renames: Mapping[str, str] = field(default_factory=dict)
    ignored_attrs: Mapping[str, Any] = field(default_factory=dict)
    """With Paddle's defaults."""
    ignored_inputs: tuple[str, ...] = ()
    ignored_outputs: tuple[str, ...] = ()

    def gradient(self, **differences: Any) -> "Rule":
        """The rule of this op's gradient, which has the same attributes and defaults."""
        names: dict[str, Any] = {"op": f"{self.op}_grad", "kernel": f"{self.kernel}_grad"}
        return replace(self, ignored_outputs=(), **(names | differences))

    @functools.cached_property
    def kernel_names(self) -> dict[str, str]:
        """The kernel's name for each legacy slot and attribute."""

        def rename(legacy: str) -> str:
            stem, grad, _ = legacy.partition("@GRAD")
            snake_case = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", stem).lower()
            return self.renames.get(legacy) or self.renames.get(stem, snake_case) + (
                "_grad" if grad else ""
            )

        legacy_names = (*self.inputs, *(attr.name for attr in self.attrs), *self.outputs)
        return {legacy: rename(legacy) for legacy in legacy_names}

    @functools.cached_property
    def legacy_names(self) -> dict[str, str]:
        return {name: legacy for legacy, name in self.kernel_names.items()}

    @functools.cached_property
    def accepted_inputs(self) -> frozenset[str]:
        return frozenset((*self.inputs, *self.ignored_inputs))

    @functools.cached_property
    def accepted_attrs(self) -> frozenset[str]:
        return frozenset((*(a.name for a in self.attrs), *self.ignored_attrs, *FRAMEWORK_ATTRS))

    def map_inputs(
        self, given: Mapping[str, Array], optional: tuple[str, ...]
    ) -> dict[str, Array | None]:
        self.require_known_inputs(given)
        inputs: dict[str, Array | None] = {}
        for slot in self.inputs:
            name, array = self.kernel_names[slot], given.get(slot)
            if isinstance(array, np.ndarray | np.generic):
                inputs[name] = as_tensor(array)
            elif array is not None:
                raise InputError(f"input {slot} must be a NumPy array, not {type(array).__name__}")
            elif name in optional:
                inputs[name] = None
            else:
                raise InputError(f"input {slot} is required")
        return inputs

    def require_known_inputs(self, given: Collection[str]) -> None:
        if not self.accepted_inputs.issuperset(given):
            slot = next(slot for slot in given if slot not in self.accepted_inputs)
            raise unknown_name("input", slot, self.inputs)

    def require_known_outputs(self, given: Collection[str]) -> None:
        for slot in given:
            if slot not in (*self.outputs, *self.ignored_outputs):
                raise unknown_name("output", slot, self.outputs)

    def require_known_attrs(self, given: Mapping[str, Any]) -> None:
        if not self.accepted_attrs.issuperset(given):
            name = next(name for name in given if name not in self.accepted_attrs)
            if name in self.legacy_names:
                raise InputError(f"{name} is the kernel's name; write {self.legacy_names[name]}")
            known = [*(attr.name for attr in self.attrs), *self.ignored_attrs]
            raise unknown_name("attribute", name, known)

    def parse_attrs(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """With those that were typed as text, such as "3,3", read as their declared types."""
        types = {attr.name: attr.type for attr in self.attrs}
        return {
            name: attributes.parse(v, types[name]) if name in types and isinstance(v, str) else v
            for name, v in given.items()
        }

    def map_attrs(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The kernel's attributes, typed and with defaults filled in."""
        self.require_known_attrs(given)
        attrs = {}
        names = self.kernel_names
        for name, attr_type, default in self.attrs:
            if name in given:
                attrs[names[name]] = attributes.convert(name, given[name], attr_type)
            elif default is None:
                raise InputError(f"attribute {name} ({attr_type.value}) is required")
            else:
                attrs[names[name]] = default
        return attrs

    def to_legacy(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The same tensors or attributes under their legacy names."""
        return {self.legacy_names[name]: value for name, value in arguments.items()}

    def explain(self, error: InputError) -> InputError:
        """The error in the names that the user knows."""
        message = re.sub(r"`(\w+)`", lambda m: self.legacy_names.get(m[1], m[0]), str(error))
        return type(error)(f"{self.op}: {message}")


def default_rule(kernel: Kernel) -> Rule:
    """The rule of an op whose names line up with its kernel's, and that has no defaults."""

    def slot(name: str) -> str:
        stem = name.removesuffix("_grad")
        return stem.title().replace("_", "") + ("@GRAD" if stem != name else "")

    return Rule(
        op=kernel.name,
        kernel=kernel.name,
        inputs=tuple(map(slot, kernel.inputs)),
        attrs=tuple(Attr(name, attr_type) for name, attr_type in kernel.attrs.items()),
        outputs=tuple(map(slot, kernel.outputs)),
    )
