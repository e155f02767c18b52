"""What is known of a variable without a run, before and after a change of release."""

import functools
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from oprun.core.tensors import OPEN, Meta, UnknownError, differ, fits, is_natural

from .graph import Op, Variable


class Fact(NamedTuple):
    """Of a tensor. For a list whose length is not known, of any tensor in it."""

    before: Meta | None
    after: Meta | None = None
    """Only where it is known to differ."""
    sources: frozenset[Op] = frozenset()
    """The ops that make it differ."""

    def on(self, is_new: bool) -> Meta:
        if self.before is None:
            raise UnknownError("the file gives no shape or known dtype for an input")
        return self.after or self.before if is_new else self.before


Value: TypeAlias = Fact | list[Fact]


def tensors_in(values: Iterable[Value]) -> list[Fact]:
    return [fact for value in values for fact in (value if isinstance(value, list) else [value])]


def declared(variable: Variable) -> Value:
    if variable.parts is not None:
        return tensors_in(map(declared, variable.parts))
    if variable.shape is None or variable.dtype is None:
        return Fact(None)
    return Fact(Meta(variable.shape, variable.dtype))


def opened(value: Value) -> Value:
    """With only its rank and dtype."""
    if isinstance(value, list):
        return tensors_in(map(opened, value))
    before, after = (meta and Meta((OPEN,) * meta.ndim, meta.dtype) for meta in value[:2])
    return Fact(before, after, value.sources)


def differs(one: Meta, other: Meta) -> bool:
    """Whether the two are known to differ."""
    if one.dtype != other.dtype or not fits(one.shape, other.shape):
        return True
    pairs = zip(one.values or (), other.values or (), strict=False)
    return any(differ(a, b) and (a == a or b == b) for a, b in pairs)


def is_settled(meta: Meta) -> bool:
    return meta.values is not None and OPEN not in meta.values


def either(variable: Variable, values: Iterable[Value]) -> Value:
    """What holds for the variable whichever of these it gets."""
    candidates = list(values)
    lists = [value for value in candidates if isinstance(value, list)]
    if lists and len(lists) == len(candidates) and len({*map(len, lists)}) == 1:
        return tensors_in(either(variable, column) for column in zip(*lists, strict=True))
    facts = tensors_in(candidates)
    if not facts:
        return opened(declared(variable))
    return functools.reduce(functools.partial(_either, variable), facts)


def _either(variable: Variable, one: Fact, other: Fact) -> Fact:
    if one.before is None or other.before is None:
        return Fact(None)
    # A variable may start as a placeholder, and is declared as what it becomes.
    is_declared = (one.before.ndim, one.before.dtype) == (len(variable.shape or ()), variable.dtype)
    before = _common(*(one.before, other.before)[:: 1 if is_declared else -1])
    if not (one.after or other.after):
        return Fact(before)
    after = _common(*(one.on(True), other.on(True))[:: 1 if one.after else -1])
    return Fact(before, after, one.sources | other.sources)


def _common(first: Meta, second: Meta) -> Meta:
    """Where they have another rank or dtype, the first stands for both."""
    if first.ndim != second.ndim or first.dtype != second.dtype:
        return Meta.of(first)

    def shared(these: Iterable[int], those: Iterable[int]) -> tuple[int, ...]:
        return tuple(a if a == b else OPEN for a, b in zip(these, those, strict=True))

    values = None
    if first.shape == second.shape and first.values and second.values:
        values = shared(first.values, second.values)
    natural = is_natural(first) and is_natural(second)
    return Meta(shared(first.shape, second.shape), first.dtype, values, natural)
