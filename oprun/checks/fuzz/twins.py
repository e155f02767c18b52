"""A call again, with the same tensors and one attribute changed, to expose what a kernel caches."""

from collections.abc import Iterable, Iterator
from typing import Any

from oprun.checks.calls import Recipe
from oprun.checks.fuzz import simpler
from oprun.core.call import Call
from oprun.sampling import Draw

MOST_GROWTH = 8
"""Of the outputs, in elements."""
_TRIES = 6


def other_attrs(draw: Draw, call: Call, donors: Iterable[Call]) -> dict[str, Any] | None:
    """One attribute, with a value that changes the outputs. Other generated calls lend values.

    Only one, since a cache whose key lacks it is caught only while all else stays the same.
    """
    kept = {call.signature.legacy_names[name] for name in draw.kept}
    own = {name: value for name, value in call.shown_attrs.items() if name not in kept}
    if not own:
        return None
    lent = [donor.shown_attrs for donor in donors]
    first = draw.in_turn("attribute changed", list(own))
    right, room = call.compute(), MOST_GROWTH * _elements(call) + draw.budget
    for name in sorted(own, key=lambda name: name != first):
        values = {repr(x): x for x in _values(draw, own[name], [x.get(name) for x in lent])}
        twins = (call.replace(attrs={**call.attrs, name: x}) for x in values.values())
        valid = [t for t in twins if t.refusal is None and _elements(t) <= room]
        # With the same output shapes too, a stale plan gets past a kernel's own checks.
        for twin in sorted(valid, key=lambda twin: twin.outputs != call.outputs)[:_TRIES]:
            other = twin.compute()
            if twin.outputs != call.outputs or any(
                other[name].tobytes() != right[name].tobytes() for name in call.outputs
            ):
                return {name: twin.attrs[name]}
    return None


def twin_of(recipe: Recipe, call: Call, attrs: dict[str, Any]) -> Recipe | None:
    """A gradient keeps its very inputs if it can, and else follows the changed forward call."""
    followed = next(simpler.changed(recipe, attrs=attrs), None)
    same_inputs = Recipe(call.replace(attrs={**call.attrs, **attrs}))
    valid = [each for each in (followed, same_inputs) if each and each.call().refusal is None]
    return min(valid, key=lambda each: _shapes(each.call()) != _shapes(call), default=None)


def _values(draw: Draw, own: Any, lent: list[Any]) -> Iterator[Any]:
    found = [not own] if isinstance(own, bool) else lent
    if isinstance(own, list | tuple):
        orders = (draw.rng.permutation(len(own)) for _ in range(3))
        found = [*([own[at] for at in order] for order in orders), *found, own[::-1]]
    return (value for value in found if value is not None and value != own)


def _shapes(call: Call) -> list[object]:
    return [x.shape for x in call.inputs.values()]


def _elements(call: Call) -> int:
    return sum(meta.size for meta in call.outputs.values())
