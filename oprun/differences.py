"""Where Paddle's releases depart from oprun: the records, and the table in mappings/releases/."""

import enum
import functools
import importlib
import pkgutil
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

from oprun import attributes, catalog
from oprun.errors import InputError
from oprun.mapping import LegacyCall, Rule
from oprun.tensors import OPEN, Array, DType, Meta, as_tensor

RELEASES = ("1.8.5", "2.6.2", "3.3.1")
"""Those that were measured, oldest first."""
SINCE_PHI = RELEASES[1:]
BEFORE_3 = RELEASES[:2]

Maybe: TypeAlias = bool | None
"""None where the answer depends on a size that is `OPEN`."""


def any_of(answers: Iterable[Maybe]) -> Maybe:
    seen = set(answers)
    return True if True in seen else None if None in seen else False


@dataclass(frozen=True)
class Outline:
    """A call, valid or not, in its kernel's names. Its data is optional."""

    rule: Rule
    inputs: Mapping[str, Meta]
    """An absent input is left out."""
    attrs: Mapping[str, Any]
    """With defaults filled in; None for a required one that is missing."""
    hints: Mapping[str, Any]
    """The attributes that reach no kernel, by legacy name."""
    data: Mapping[str, Array]

    @classmethod
    def from_shapes(cls, op: str, inputs: Mapping[str, Meta], attrs: Mapping[str, Any]) -> Self:
        """From legacy names; sizes may be `OPEN`. Unknown slots and attributes are passed over.

        Raises `InputError` for an unknown op, a missing input or an attribute of the wrong type.
        """
        return cls(*_in_kernel_names(op, inputs, attrs), data={})

    @classmethod
    def from_call(cls, legacy: LegacyCall) -> Self:
        arrays = {slot: as_tensor(array) for slot, array in legacy.inputs.items()}
        rule, data, attrs, hints = _in_kernel_names(legacy.op, arrays, legacy.attrs)
        metas = {name: Meta(array.shape, array.dtype) for name, array in data.items()}
        return cls(rule, metas, attrs, hints, data)

    @property
    def x(self) -> Meta:
        """The first input, whose dtype is the call's."""
        return next(iter(self.inputs.values()))

    @property
    def is_grad(self) -> bool:
        return "out_grad" in self.inputs

    @property
    def asks_for_onednn(self) -> bool:
        return bool(self.hints.get("use_mkldnn") or self.hints.get("use_onednn"))

    @property
    def is_malformed(self) -> bool:
        """Whether oprun refuses it for the shapes, dtypes or attributes that it was given."""
        if None in self.attrs.values() or any(OPEN in x.shape for x in self.inputs.values()):
            return False
        kernel = catalog.kernels()[self.rule.kernel]
        try:
            kernel.infer_outputs(
                {name: self.inputs.get(name) for name in kernel.inputs}, self.attrs
            )
        except InputError:
            return True
        return False


def _in_kernel_names(
    op: str, inputs: Mapping[str, Any], attrs: Mapping[str, Any]
) -> tuple[Rule, dict[str, Any], dict[str, Any], dict[str, Any]]:
    rule = catalog.rule(op, inputs)
    names = rule.kernel_names
    for slot in rule.inputs:
        if slot not in inputs and names[slot] not in catalog.kernels()[rule.kernel].optional:
            raise InputError(f"{op}: input {slot} is required")
    typed = {
        names[name]: attributes.convert(name, attrs[name], kind) if name in attrs else default
        for name, kind, default in rule.attrs
    }
    hints = {name: attrs.get(name, default) for name, default in rule.ignored_attrs.items()}
    return rule, {names[slot]: inputs[slot] for slot in rule.inputs if slot in inputs}, typed, hints


class Effect(enum.Enum):
    """What a release does with a call that meets a row's condition."""

    COMPUTES = "returns another result, which the release's model reproduces"
    MISPLACES = "uses unchecked addresses; modelled as long as they stay inside the tensors"
    STRAYS = "uses stray memory, so its result cannot be foretold"
    UNMODELLED = "hands this call to oneDNN, which oprun has no model of"
    CRASHES = "crashes on this call"
    REFUSES = "fails on this call"
    RETURNS_NOTHING = "returns no output for this call"
    LACKS = "has no kernel for this call"
    OMITS = "leaves one output without content"


class Trigger(enum.Enum):
    """What it takes, beyond attributes and shapes, to meet a row."""

    ALWAYS = "any values"
    VALUES = "particular ordinary values"
    SPECIAL_VALUES = "NaN, infinities or extreme magnitudes"
    ROUNDING = "any values, but only rounding differs"
    INVALID = "a call that oprun refuses"
    ONEDNN = "oneDNN"
    GPU = "Paddle's GPU kernels"
    TORCH = "PyTorch"


class Applies(enum.Enum):
    """As far as attributes, dtypes and shapes can tell."""

    NO = "no"
    DEPENDS_ON_SIZE = "depends on an open size"
    DEPENDS_ON_VALUES = "depends on the values"
    YES = "yes"


def always(call: Outline) -> bool:
    return True


class Behaviour(NamedTuple):
    """What some releases do in place of what oprun does."""

    releases: tuple[str, ...]
    effect: Effect
    text: str
    """Completes a sentence whose subject is the release."""
    only: Callable[[Outline], bool] = always
    """Narrows the row's condition, without data."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Row:
    """One known difference."""

    id: str
    title: str
    kernels: tuple[str, ...]
    condition: str
    when: Callable[[Outline], Maybe] = always
    """The part of the condition that needs no data."""
    when_values: Callable[[Outline], bool] | None = None
    """The rest of it. Asked only with data, and only if `when` holds."""
    trigger: Trigger = Trigger.ALWAYS
    behaviours: tuple[Behaviour, ...] = ()
    """A release has the first that fits. With none, its CPU kernel does as oprun does."""
    explanation: str
    size: str | None = None
    """How large the effect is."""
    keep_old: str | None = None
    """How to get the older release's result from the newer one."""
    covers_invalid: bool = False
    """Whether the condition takes in some calls that oprun refuses, besides valid ones."""
    spared: bool = False
    """Whether oprun's devices complete the call so that only a saved model can meet the row."""
    elsewhere: str | None = None
    """The cause to report in this row's place when the device is not Paddle."""

    def applies(self, call: Outline) -> Applies:
        """Whether the condition holds, on whichever release."""
        answer = call.rule.kernel in self.kernels and self.when(call)
        if answer is None:
            return Applies.DEPENDS_ON_SIZE
        if not answer:
            return Applies.NO
        if self.when_values is None:
            return Applies.YES
        if not call.data:
            return Applies.DEPENDS_ON_VALUES
        return Applies.YES if self.when_values(call) else Applies.NO

    def behaviour(self, call: Outline, release: str) -> Behaviour | None:
        """What the release does if the condition holds; None if it does as oprun does."""
        return next((b for b in self.behaviours if release in b.releases and b.only(call)), None)

    def alike(self, call: Outline, one: str, other: str) -> bool:
        return self.behaviour(call, one) == self.behaviour(call, other)


def declared(folder: str, name: str) -> Iterator[Any]:
    """The global `name` of each module in a folder of mappings/releases/ that has one."""
    package = importlib.import_module(f"oprun.mappings.releases.{folder}")
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        found = getattr(importlib.import_module(module.name), name, None)
        if found is not None:
            yield found


@functools.cache
def rows() -> dict[str, Row]:
    """The whole table by id, in order."""

    def place(row: Row) -> tuple[str, int, str]:
        table, number, suffix = re.split(r"(\d+)", row.id)
        return table, int(number), suffix

    found = [row for group in declared("table", "ROWS") for row in group]
    return {row.id: row for row in sorted(found, key=place)}


@functools.cache
def rows_of(kernel: str) -> list[Row]:
    return [row for row in rows().values() if kernel in row.kernels]


def departures(call: Outline, release: str) -> dict[str, Behaviour]:
    """By row id, what the release does differently on a call that has its data."""
    return {
        row.id: behaviour
        for row in rows_of(call.rule.kernel)
        if not row.spared
        and (behaviour := row.behaviour(call, release))
        and row.applies(call) is Applies.YES
    }


def how_to_keep(causes: Iterable[Row], old: str | None, new: str | None) -> str | None:
    """The table's advice holds for a move to a later release only."""
    if old is None or new is None or old >= new:
        return None
    return " ".join(dict.fromkeys(row.keep_old for row in causes if row.keep_old)) or None


def admitting(names: Iterable[str]) -> list[str]:
    """Those of these rows by which a release lets a call through that oprun refuses."""
    return [n for n in names if rows()[n].trigger is Trigger.INVALID or rows()[n].covers_invalid]


@functools.cache
def measured() -> Mapping[str, Mapping[str, tuple[DType, ...]]]:
    """The ops that the table covers, each with its CPU dtypes on the releases that have it."""
    return dict(next(declared("table", "DTYPES")))


def lacking_op(call: Outline, release: str) -> str | None:
    op = call.rule.op
    is_lacking = op in measured() and release not in measured()[op]
    return f"Paddle {release} has no {op} op" if is_lacking else None


def lacking(call: Outline, release: str) -> str | None:
    """Why the release has no CPU kernel for the call, if it is known to have none."""
    dtypes = measured().get(call.rule.op, {}).get(release)
    if dtypes is not None and call.x.dtype not in dtypes:
        return f"Paddle {release} has no {call.rule.op} kernel for {call.x.dtype}"
    return lacking_op(call, release)


def may_stray(legacy: LegacyCall, release: str) -> bool:
    """Whether Paddle may touch memory outside the call's tensors.

    A release that was not measured is suspected of whatever any measured one does.
    """
    if legacy.op not in catalog.rules():
        return False
    try:
        catalog.translate(legacy)
    except InputError:
        return True
    call = Outline.from_call(legacy)
    return any(
        behaviour.effect in (Effect.STRAYS, Effect.MISPLACES, Effect.CRASHES, Effect.UNMODELLED)
        for suspect in ((release,) if release in RELEASES else RELEASES)
        for behaviour in departures(call, suspect).values()
    )
