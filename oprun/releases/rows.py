"""A row of the table of differences: when a Paddle release departs from oprun, and how.

A row's functions take the kernel's arguments by name, or `call`, as a spec's do.
"""

import enum
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeAlias

from oprun.core.call import Call
from oprun.core.declaration import RELEASES
from oprun.core.kernel import parameters
from oprun.core.slots import flatten, slot_of
from oprun.core.tensors import INT64, OPEN, Meta

Maybe: TypeAlias = bool | None
"""None where the answer depends on a size that is `OPEN`."""


def any_of(answers: Iterable[Maybe]) -> Maybe:
    seen = set(answers)
    return True if True in seen else None if None in seen else False


def all_of(answers: Iterable[Maybe]) -> Maybe:
    seen = set(answers)
    return False if False in seen else None if None in seen else True


class Effect(enum.Enum):
    """What a release does with a call that meets a row's condition."""

    COMPUTES = "returns another result, which the release's model reproduces"
    MISPLACES = "uses unchecked addresses; modelled as long as they stay inside the tensors"
    STRAYS = "uses stray memory, so its result cannot be foretold"
    UNMODELLED = "computes this call in a way that oprun has no model of"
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
    EMPTY = "a tensor with no elements"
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


def always() -> bool:
    return True


def is_malformed(call: Call) -> bool:
    """Whether oprun refuses it for the shapes, dtypes or attributes that it was given."""
    if any(call[name] is None for name in call.kernel.attrs):
        return False
    outline = {name: None if x is None else Meta.of(x) for name, x in call.tensors.items()}
    return call.with_args(**outline).refusal is not None


def has_empty_input(call: Call) -> Maybe:
    shapes = [x.shape for x in flatten(call.tensors).values()]
    return any_of(True if 0 in shape else None if OPEN in shape else False for shape in shapes)


def holds_int64(call: Call) -> bool:
    """Whether an attribute is held in an int64 tensor, which early kernels read as int32."""
    holders = {slot for slots in call.signature.held.values() for slot in slots}
    return any(slot_of(name) in holders and x.dtype == INT64 for name, x in call.inputs.items())


@dataclass(frozen=True)
class Behaviour:
    """What some releases do in place of what oprun does. Two that read alike are alike.

    One that computes says how by `given`, `gives` or `shaped`, each of which returns a dict of only
    what changes. With none of them, it is left to its kernel's entry in the family's `MODELS`.
    """

    releases: tuple[str, ...] = field(compare=False)
    effect: Effect
    text: str
    """Completes a sentence whose subject is the release."""
    only: Callable[..., Any] = field(default=always, compare=False)
    """Narrows the row's condition, without data."""
    _: KW_ONLY
    given: Callable[..., Any] | None = field(default=None, compare=False)
    """The arguments that the release acts as if it had been given, or else a whole `Call`. Unless
    the row has `when_values`, it must take a `Meta` for a tensor too."""
    gives: Callable[..., Any] | None = field(default=None, compare=False)
    """The release's outputs, from the data. It may ask for the right ones by name."""
    shaped: Callable[..., Any] | None = field(default=None, compare=False)
    """Outputs of another shape or dtype, by `reshape` and `astype`, which a `Meta` has too. Beside
    `gives` it is asked only without data, and may make up a `Meta`."""
    tolerance: Callable[..., Any] | None = field(default=None, compare=False)
    """For the outputs on which the release is less exact than the op's bound allows."""
    outputs: tuple[str, ...] = ()
    """Those that it bears on, if not all."""
    spared: bool = False
    """Whether oprun's devices complete the call, so that only a saved model can meet this."""

    @property
    def needs_model(self) -> bool:
        computes = self.effect in (Effect.COMPUTES, Effect.MISPLACES)
        return computes and not (self.given or self.gives or self.shaped or self.tolerance)

    def acted_on(self, call: Call) -> Call:
        if self.given is None:
            return call
        changes = call.invoke(self.given)
        return changes if isinstance(changes, Call) else call.with_args(**changes)


def computes(releases: tuple[str, ...], text: str, **how: Any) -> Behaviour:
    return Behaviour(releases, Effect.COMPUTES, text, **how)


def refuses(releases: tuple[str, ...], text: str = "raises an error", **how: Any) -> Behaviour:
    return Behaviour(releases, Effect.REFUSES, text, **how)


def strays(releases: tuple[str, ...], text: str, **how: Any) -> Behaviour:
    return Behaviour(releases, Effect.STRAYS, text, **how)


@dataclass(frozen=True, eq=False, kw_only=True)
class Row:
    """One known difference."""

    id: str
    title: str
    kernels: tuple[str, ...]
    condition: str
    when: Callable[..., Any] = always
    """The part of the condition that needs no data: a `Maybe`."""
    when_values: Callable[..., Any] | None = None
    """The rest of it. Asked only with the data that it names, and only if `when` holds."""
    trigger: Trigger = Trigger.ALWAYS
    behaviours: tuple[Behaviour, ...] = ()
    """A release has the first that fits. With none, its CPU kernel does as oprun does."""
    explanation: str = ""
    size: str | None = None
    """How large the effect is."""
    keep_old: str | None = None
    """How to get the older release's result from the newer one: what `rewrite` does, in words."""
    rewrite: Callable[..., Any] | None = None
    """The old op in the ops of a later release, for every input. See `rewriting`."""
    no_rewrite: str | None = None
    """Why there can be none."""
    covers_invalid: bool = False
    """Whether the condition takes in some calls that oprun refuses, besides valid ones."""
    needs_unequal_sizes: bool = False
    """Whether open sizes can meet the condition only by differing from one input to another."""
    about: tuple[str, ...] = ()
    """Legacy attributes and slots that this row speaks for, so that no general row does."""
    elsewhere: str | None = None
    """The cause to report in this row's place when the device is not Paddle."""
    changed_in: str | None = None
    """The release of Paddle 2 that made the change, by its notes or source. It is not measured."""
    earlier_like: str = RELEASES[0]
    """The release whose behaviour those of Paddle 2 had until then."""

    @property
    def admits(self) -> bool:
        """Whether by this row a release may let a call through that oprun refuses."""
        return self.trigger is Trigger.INVALID or self.covers_invalid

    def applies(self, call: Call) -> Applies:
        """Whether the condition holds, on whichever release."""
        answer = call.kernel.name in self.kernels and _asked(call, self.when)
        if answer is None:
            return Applies.DEPENDS_ON_SIZE
        if not answer:
            return Applies.NO
        if self.when_values is None:
            return Applies.YES
        wanted = parameters(call.kernel, self.when_values)
        if not (call.has_data if "call" in wanted else call.knows(*wanted)):
            return Applies.DEPENDS_ON_VALUES
        return Applies.YES if _asked(call, self.when_values) else Applies.NO

    def behaviour(self, call: Call, release: str) -> Behaviour | None:
        """What the release does if the condition holds; None if it does as oprun does."""
        fitting = (b for b in self.behaviours if release in b.releases and self._narrows(call, b))
        return next(fitting, None)

    def _narrows(self, call: Call, behaviour: Behaviour) -> bool:
        """`only` may take for granted what `when` has found."""
        if behaviour.only is always:
            return True
        answer = _asked(call, self.when)
        return bool((answer is None or answer) and _asked(call, behaviour.only))

    def alike(self, call: Call, one: str, other: str) -> bool:
        return self.behaviour(call, one) == self.behaviour(call, other)


def _asked(call: Call, condition: Callable[..., Any]) -> Any:
    """An invalid call may be too malformed to be asked, and then does not meet the condition."""
    try:
        return call.invoke(condition)
    except (ArithmeticError, LookupError, TypeError, ValueError):
        if call.refusal is None:
            raise
        return False
