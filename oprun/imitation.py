"""Computes what a Paddle release would, with any choice of the table's rows switched on."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from oprun.differences import Behaviour, Effect, Outline, declared
from oprun.tensors import Array, as_tensor

Outputs: TypeAlias = Mapping[str, Array]


@dataclass(frozen=True)
class Faults:
    """The rows that are switched on, each with the behaviour of one release."""

    release: str
    rows: Mapping[str, Behaviour]
    plain: Callable[[], Outputs]
    """The reference's outputs by kernel name, for what no row changes. Refuses an invalid call."""

    def __contains__(self, row: str) -> bool:
        return row in self.rows


Model: TypeAlias = Callable[[Outline, Faults], Outputs]
"""Returns outputs by kernel name. Raises `InputError` where Paddle's own checks refuse the call."""


class NoResultError(Exception):
    """By this row the release returns nothing, or nothing that could be foretold."""

    def __init__(self, row: str, effect: Effect) -> None:
        super().__init__(row, effect)
        self.row, self.effect = row, effect


_IN_PADDLES_ORDER = (
    Effect.LACKS,
    Effect.UNMODELLED,
    Effect.REFUSES,
    Effect.RETURNS_NOTHING,
    Effect.STRAYS,
    Effect.CRASHES,
)


@functools.cache
def _models() -> dict[str, Model]:
    return {name: model for group in declared("models", "MODELS") for name, model in group.items()}


def imitate(call: Outline, faults: Faults) -> dict[str, Array]:
    """The outputs by legacy slot. Raises `NoResultError`, or `InputError` to refuse the call."""
    for effect in _IN_PADDLES_ORDER:
        for row, behaviour in faults.rows.items():
            if behaviour.effect is effect:
                raise NoResultError(row, effect)
    with np.errstate(all="ignore"):
        if any(behaviour.effect is not Effect.OMITS for behaviour in faults.rows.values()):
            outputs = _models()[call.rule.kernel](call, faults)
        else:
            outputs = faults.plain()
    return call.rule.to_legacy({name: as_tensor(array) for name, array in outputs.items()})
