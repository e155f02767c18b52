"""Rules that turn a legacy op's names into a kernel's."""

import functools
import inspect
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, NamedTuple

from oprun.core import attributes
from oprun.core.attributes import AttrType
from oprun.core.declaration import Declaration
from oprun.core.errors import InputError, unknown_name
from oprun.core.kernel import Kernel
from oprun.core.slots import slot_of

# Paddle writes these on every op, for its own bookkeeping.
FRAMEWORK_ATTRS: Mapping[str, Any] = {
    "op_role": 4096,
    "op_role_var": (),
    "op_namescope": "",
    "op_callstack": (),
    "op_device": "",
    "with_quant_attr": False,
}
BACK_END_HINTS = (
    "use_cudnn",
    "use_mkldnn",
    "use_onednn",
    "use_quantizer",
    "mkldnn_data_type",
    "onednn_data_type",
)
"""Paddle's Python layers write these on ops that do not declare them too."""


@dataclass(frozen=True, eq=False)
class Rule:
    """What must be said of a legacy op, beyond what its kernel and Paddle's releases declare.

    A slot is the kernel's argument in another case: `segment_ids` is `SegmentIds`, and `out_grad`
    is `Out@GRAD`. Defaults are those of the latest release that has one.
    """

    op: str
    kernel: str = ""
    """If it is not named as the op is."""
    _: KW_ONLY
    renames: Mapping[str, str] = field(default_factory=dict)
    """From legacy names to the kernel's."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """By legacy name. None makes an attribute required."""
    held: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For an attribute, the slots whose tensors overrule it. The first that is given counts."""
    derive: Callable[..., Mapping[str, Any]] | None = None
    """Kernel attributes that follow from other legacy ones, which it takes by name."""
    ignored_attrs: tuple[str, ...] = ()
    """Accepted, though they reach no kernel. So are those that a release calls extra."""
    ignored_inputs: tuple[str, ...] = ()
    in_place: Mapping[str, str] = field(default_factory=dict)
    """For an output that overwrites an input, that input."""
    respell: Callable[..., Any] | None = None
    """Takes a `Draw` and a generated call, and gives the call in another legacy spelling."""
    forward: str | None = None
    """For a gradient op, the op whose attributes it has."""
    fillers: Callable[..., Mapping[str, Any]] | None = None
    """Inputs whose values no kernel reads, but which some release cannot do without."""
    on_load: Callable[..., Mapping[str, Any]] | None = None
    """The attributes that Paddle's loader adds to the op of a saved model."""
    formerly: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For an attribute, those that held it in files of releases that were not measured."""
    runs_as: "Rule | None" = None
    """The only names by which Paddle can run the op, if these are not they."""

    def gradient(self, **differences: Any) -> "Rule":
        """The rule of this op's gradient, which has the same attributes and defaults."""
        names: dict[str, Any] = {
            "op": f"{self.op}_grad",
            "kernel": f"{self.kernel or self.op}_grad",
            "forward": self.forward or self.op,
        }
        return replace(self, **(names | differences))


class Attr(NamedTuple):
    name: str
    type: AttrType
    default: Any = None
    """As Paddle's op takes it. None makes the attribute required."""


class Signature:
    """A legacy op in full: its rule, its kernel and what the releases declare of it."""

    def __init__(
        self,
        rule: Rule,
        kernel: Kernel,
        declared: Mapping[str, Declaration],
        forward: Mapping[str, Declaration],
    ) -> None:
        """Both are by release, oldest first. `forward` has the op that declares the attributes."""
        self.op, self.rule, self.kernel = rule.op, rule, kernel
        self.declared, self.forward = declared, forward
        types = {name: kind for each in forward.values() for name, kind in each.attrs.items()}
        defaults: dict[str, Any] = {}
        for each in forward.values():
            defaults |= each.extra
        for each in forward.values():
            defaults |= each.defaults
        defaults |= rule.defaults

        def attr(name: str, attr_type: AttrType) -> Attr:
            default = defaults.get(name)
            if default is not None:
                default = attributes.convert(name, default, attr_type)
                default = attributes.stored(default, attr_type)
            return Attr(name, attr_type, default)

        slots = {slot: None for each in declared.values() for slot in each.inputs}
        written = {slot: None for each in declared.values() for slot in each.outputs}
        self.inputs = tuple(self._slot(name, slots) for name in kernel.inputs)
        self.outputs = tuple(self._slot(name, written) for name in kernel.outputs)
        self.attrs = tuple(
            attr(self._named(name, types) or name, kind) for name, kind in kernel.attrs.items()
        )
        """Those that the kernel takes, in its order."""
        legacy = (*self.inputs, *(each.name for each in self.attrs), *self.outputs)
        names = (*kernel.inputs, *kernel.attrs, *kernel.outputs)
        self.kernel_names = dict(zip(legacy, names, strict=True))
        self.legacy_names = dict(zip(names, legacy, strict=True))

        read = {each.name: each for each in self.attrs}
        for name in inspect.signature(rule.derive).parameters if rule.derive else ():
            if name not in read:
                read[name] = attr(name, AttrType(types[name]))
        self.read_attrs = read
        """Those, and the ones that only `derive` takes."""
        self.hints = {
            name: defaults.get(name)
            for name in (*BACK_END_HINTS, *types, *defaults, *rule.ignored_attrs)
            if name not in read and name not in FRAMEWORK_ATTRS
        }
        """The attributes that reach no kernel, with Paddle's defaults."""
        self.ignored_outputs = tuple(slot for slot in written if slot not in self.outputs)

        own_name = {name for each in forward.values() for name in each.held}
        self.held = {
            each.name: found
            for each in self.attrs
            if (found := (*rule.held.get(each.name, ()), *[each.name] * (each.name in own_name)))
        }
        holders = {slot for found in self.held.values() for slot in found}
        self.accepted_inputs = frozenset((*self.inputs, *holders, *rule.ignored_inputs))
        self.accepted_attrs = frozenset((*read, *self.hints, *FRAMEWORK_ATTRS))
        self.lists = frozenset(
            (
                *(self.legacy_names[name] for name in kernel.lists),
                *(slot for each in declared.values() for slot in each.lists if slot in holders),
                *(name for name in own_name & read.keys() if read[name].type.is_list),
            )
        )
        """The slots that take several tensors."""

    def _named(self, name: str, declared: Iterable[str]) -> str | None:
        renamed = (legacy for legacy, own in self.rule.renames.items() if own == name)
        alike = (legacy for legacy in declared if _letters(legacy) == _letters(name))
        return next(renamed, None) or next(alike, None)

    def _slot(self, name: str, declared: Collection[str]) -> str:
        if found := self._named(name, declared):
            return found
        if name.endswith("_grad"):
            return f"{self._slot(name.removesuffix('_grad'), declared)}@GRAD"
        return name.title().replace("_", "")

    @functools.cached_property
    def required_inputs(self) -> tuple[str, ...]:
        return tuple(s for s in self.inputs if self.kernel_names[s] not in self.kernel.optional)

    def takes(self, names: Collection[str]) -> bool:
        return self.accepted_inputs.issuperset(map(slot_of, names))

    def require_known_inputs(self, given: Collection[str]) -> None:
        for name in given:
            if name not in self.accepted_inputs and not self._is_listed(name, self.accepted_inputs):
                held = [slot for slots in self.rule.held.values() for slot in slots]
                raise unknown_name("input", name, [*self.inputs, *held])

    def require_known_outputs(self, given: Collection[str]) -> None:
        known = (*self.outputs, *self.ignored_outputs)
        for name in given:
            if name not in known and not self._is_listed(name, known):
                raise unknown_name("output", name, self.outputs)

    def _is_listed(self, name: object, slots: Collection[str]) -> bool:
        return isinstance(name, str) and slot_of(name) in self.lists and slot_of(name) in slots

    def require_known_attrs(self, given: Collection[str]) -> None:
        if not self.accepted_attrs.issuperset(given):
            name = next(name for name in given if name not in self.accepted_attrs)
            if name in self.kernel.attrs:
                raise InputError(f"{name} is the kernel's name; write {self.legacy_names[name]}")
            raise unknown_name("attribute", name, [*self.read_attrs, *self.hints])

    def parse_attrs(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """With those that were typed as text, such as "3,3", read as their declared types."""
        return {
            name: attributes.parse(value, self.read_attrs[name].type)
            if name in self.read_attrs and isinstance(value, str)
            else value
            for name, value in given.items()
        }

    def typed_attrs(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """By legacy name, with defaults filled in. None for a required one that is missing."""
        return {
            name: None
            if (value := given.get(name, default)) is None and name not in given
            else attributes.convert(name, value, attr_type)
            for name, attr_type, default in self.read_attrs.values()
        }

    def to_legacy(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        """The same tensors under their legacy names. `x.0` becomes `X.0`."""
        return {_renamed(name, self.legacy_names): tensor for name, tensor in tensors.items()}

    def to_kernel(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        return {_renamed(name, self.kernel_names): tensor for name, tensor in tensors.items()}

    def to_legacy_attrs(self, attrs: Mapping[str, Any]) -> dict[str, Any]:
        """The kernel's attributes as Paddle's op takes them."""
        types = self.kernel.attrs
        return {
            self.legacy_names[name]: attributes.stored(value, types[name])
            for name, value in attrs.items()
            if name in types
        }

    def explain(self, error: InputError) -> InputError:
        """The error in the names that the user knows."""

        def legacy(name: re.Match[str]) -> str:
            is_known = name[1] in self.legacy_names
            return _renamed(name[0].strip("`"), self.legacy_names) if is_known else name[0]

        message = re.sub(r"`(\w+)(?:\.\d+)?`", legacy, str(error))
        return type(error)(f"{self.op}: {message.removeprefix(f'{self.op}: ')}")


def _letters(name: str) -> str:
    return name.replace("_", "").lower()


def _renamed(name: str, names: Mapping[str, str]) -> str:
    slot, dot, place = name.partition(".")
    return names[slot] + dot + place
