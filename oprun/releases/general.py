"""The rows that hold for every op, since they follow from what each release declares of it."""

import functools
import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from oprun import catalog
from oprun.core import attributes
from oprun.core.call import Call
from oprun.core.rule import FRAMEWORK_ATTRS
from oprun.core.slots import slot_of
from oprun.core.tensors import UnknownError
from oprun.releases.rows import Applies, Behaviour, Row, computes, refuses


@dataclass(frozen=True, eq=False, kw_only=True)
class GeneralRow(Row):
    derive: Callable[[Call, str, Collection[str]], Behaviour | None]
    """From a call, a release that has its op, and the names that other rows speak for."""

    def applies(self, call: Call) -> Applies:
        return Applies.YES

    def behaviour(self, call: Call, release: str) -> Behaviour | None:
        if release not in call.signature.forward:
            return None
        return self.derive(call, release, _spoken_for(call.kernel.gradient_of or call.kernel.name))


@functools.cache
def _spoken_for(kernel: str) -> frozenset[str]:
    rows = (row for _, group in catalog.declared("ROWS") for row in group)
    return frozenset(name for row in rows if kernel in row.kernels for name in row.about)


def _listed(names: Collection[str]) -> str:
    return " and ".join(f"`{name}`" for name in names)


def _left_out(call: Call, release: str, spoken_for: Collection[str]) -> Behaviour | None:
    signature = call.signature
    declared = signature.forward[release]
    given = {*call.attrs, *map(slot_of, call.inputs), *spoken_for, *FRAMEWORK_ATTRS}
    needed = [name for name in declared.attrs if name not in declared.defaults]
    if signature.rule.forward is None:
        needed += [slot for slot in declared.inputs if slot not in declared.optional]
    if missing := [name for name in needed if name not in given]:
        return refuses((release,), f"cannot do without {_listed(missing)}")
    others = {
        name: value
        for name, attr_type, default in signature.read_attrs.values()
        if name not in given and default is not None and name in declared.defaults
        if attributes.convert(name, value := declared.defaults[name], attr_type)
        != attributes.convert(name, default, attr_type)
    }
    if not others:
        return None
    text = " and ".join(f"`{name}` to be {value}" for name, value in others.items())
    return computes(
        (release,), f"takes {text}", given=lambda call: call.replace(attrs={**call.attrs, **others})
    )


def _undeclared(call: Call, release: str, spoken_for: Collection[str]) -> Behaviour | None:
    signature = call.signature
    declared, slots = signature.forward[release], list(dict.fromkeys(map(slot_of, call.inputs)))
    if held := [s for s in slots if s in signature.read_attrs and s not in declared.held]:
        return refuses((release,), f"cannot take {_listed(held)} from a tensor")
    typed, defaults = signature.typed_attrs(call.attrs), signature.typed_attrs({})
    unknown = [
        name for name in typed if name not in declared.attrs and typed[name] != defaults[name]
    ]
    if signature.rule.forward is None:
        known = (*declared.inputs, *declared.held, *signature.rule.ignored_inputs)
        unknown += [slot for slot in slots if slot not in known]
    if not (unknown := [name for name in unknown if name not in spoken_for]):
        return None

    def without(call: Call) -> Call:
        return call.replace(
            inputs={name: x for name, x in call.inputs.items() if slot_of(name) not in unknown},
            attrs={name: value for name, value in call.attrs.items() if name not in unknown},
        )

    return computes((release,), f"passes over {_listed(unknown)}", given=without)


def _written_out(g: Any, call: Call) -> Any:
    signature = call.signature
    defaults = {name: default for name, _, default in signature.read_attrs.values()}
    defaults |= signature.forward[g.old].defaults
    given = {*call.attrs, *map(slot_of, call.inputs)}
    wanted = signature.forward[g.new].attrs.keys() - given
    return g.again(**{name: x for name, x in defaults.items() if name in wanted})


def _without_the_undeclared(g: Any, call: Call) -> Any:
    spoken_for = _spoken_for(call.kernel.gradient_of or call.kernel.name)
    acted = passed.acted_on(call) if (passed := _undeclared(call, g.old, spoken_for)) else call
    if lost := _undeclared(acted, g.new, spoken_for):
        raise UnknownError(f"Paddle {g.new} {lost.text}")
    kept = {*acted.attrs, *map(slot_of, acted.inputs)}
    return g.again(**dict.fromkeys({*call.attrs, *map(slot_of, call.inputs)} - kept))


@dataclass(frozen=True, eq=False, kw_only=True)
class ScalarRow(Row):
    """It holds for no measured release, and so only for one that `earlier_like` stands in for."""

    def applies(self, call: Call) -> Applies:
        return Applies.YES

    def behaviour(self, call: Call, release: str) -> Behaviour | None:
        if release != self.earlier_like or call.refusal is not None:
            return None
        try:
            scalars = tuple(name for name, meta in call.outputs.items() if not meta.ndim)
        except UnknownError:
            return None
        if not scalars or any(
            row.applies(call) is Applies.YES and row.behaviour(call, row.earlier_like)
            for row in _changed_in(self.changed_in)
        ):
            return None
        names = tuple(dict.fromkeys(map(slot_of, scalars)))
        return computes((release,), "gives the shape [1]", shaped=_as_vectors(names), outputs=names)


@functools.cache
def _changed_in(release: str) -> list[Row]:
    rows = (row for _, group in catalog.declared("ROWS") for row in group)
    return [row for row in rows if row.changed_in == release]


@functools.cache
def _as_vectors(names: tuple[str, ...]) -> Callable[..., Any]:
    def shaped(**outputs: Any) -> dict[str, Any]:
        return {
            name: [part.reshape((1,)) for part in x] if isinstance(x, list) else x.reshape((1,))
            for name, x in outputs.items()
        }

    asked = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
    vars(shaped)["__signature__"] = inspect.Signature(asked)
    return shaped


ROWS = (
    GeneralRow(
        id="G1",
        title="What is left out has another default, or none",
        kernels=(),
        condition="an attribute or input is left out",
        derive=_left_out,
        covers_invalid=True,
        explanation="oprun has the defaults of the latest release that has any.",
        keep_old="Write out the attribute, with the old release's default.",
        rewrite=_written_out,
    ),
    GeneralRow(
        id="G2",
        title="An attribute or input that the release does not declare is passed over",
        kernels=(),
        condition="it is given, and the attribute is not at its default",
        derive=_undeclared,
        covers_invalid=True,
        explanation="Paddle runs the op without it, and says nothing.",
        keep_old="Remove what the old release passed over.",
        rewrite=_without_the_undeclared,
    ),
    ScalarRow(
        id="G3",
        title="Before 2.5, no op of Paddle 2 gives a scalar",
        kernels=(),
        condition="an output has no axes, on Paddle 2.0 to 2.4",
        changed_in="2.5",
        earlier_like="2.0",
        covers_invalid=True,
        size="The value is the same, but the shape is [] and not [1].",
        keep_old="Follow it with a reshape2 to [1].",
        rewrite=lambda g: g.again(),
    ),
)
