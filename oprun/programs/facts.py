"""What is known of a variable without running the program, and of an op's operands."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from oprun.core.tensors import DType, Shape

from .graph import Op, Variable

Numbers: TypeAlias = tuple[Any, ...]
"""None stands for one that only the run can tell."""

MOST_NUMBERS = 16
"""Only tensors this small have their values followed: they hold sizes."""


class Fact(NamedTuple):
    shape: Shape | None = None
    dtype: DType | None = None
    values: Numbers | None = None
    parts: "tuple[Fact, ...] | None" = None
    """For a list of tensors, which PIR passes as one value."""

    @property
    def numbers(self) -> Numbers:
        """Raises `UnknownError` if even their count is unknown."""
        if self.values is not None:
            return self.values
        if self.shape is None or min(self.shape, default=0) < 0:
            raise UnknownError
        if math.prod(self.shape) > MOST_NUMBERS:
            raise UnknownError
        return (None,) * math.prod(self.shape)


class UnknownError(Exception):
    """Something is needed that the file does not tell."""


class Step(NamedTuple):
    """An op with the facts of its inputs. Slots are asked for by legacy name and PIR position."""

    op: Op
    fact_of: Callable[[Variable], Fact]

    @property
    def name(self) -> str:
        """Without PIR's dialect, and its mark for working in place."""
        return self.op.type.removeprefix("pd_op.").removesuffix("_")

    def operands(self, *slots: str) -> list[Fact]:
        """The tensors in the first of these slots that the op has."""
        for slot in slots:
            if variables := self.op.inputs.get(slot):
                facts = map(self.fact_of, variables)
                return [part for fact in facts for part in fact.parts or (fact,)]
        return []

    def shape(self, *slots: str) -> Shape:
        """Of the main input, if no slots are named."""
        found = self.operands(*slots or ("X", "Input", "0"))
        if not found or found[0].shape is None:
            raise UnknownError
        return found[0].shape

    def numbers(self, attr: str, *slots: str) -> Numbers:
        """An attribute's numbers, unless tensors in one of `slots` overrule it."""
        held = [self.fact_of(variable) for variable in self.op.held_attrs.get(attr, ())]
        if tensors := self.operands(*slots) or held:
            return tuple(number for fact in tensors for number in fact.numbers)
        value = self.op.attr(attr, ())
        return value if isinstance(value, tuple) else (value,)
