"""Computes what a Paddle release would, with any choice of the table's rows switched on."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from oprun import catalog
from oprun.core import known
from oprun.core.call import Call
from oprun.core.errors import UnsupportedError
from oprun.core.slots import flatten, gather
from oprun.core.tensors import MOST_KNOWN, Array, Meta, UnknownError, as_tensor
from oprun.releases import table
from oprun.releases.rows import Applies, Behaviour, Effect

Outputs: TypeAlias = Mapping[str, Array]


@dataclass(frozen=True)
class Faults:
    """The rows that are switched on, in the table's order, each with one release's behaviour."""

    release: str
    rows: Mapping[str, Behaviour]

    def __contains__(self, row: str) -> bool:
        return row in self.rows

    def acted_on(self, call: Call) -> Call:
        """The call that the release acts as if it had been given."""
        for behaviour in self.rows.values():
            call = behaviour.acted_on(call)
        return call


Model: TypeAlias = Callable[[Call, Faults], Outputs]
"""A kernel as Paddle wrote it, for rows that act on each other inside its loops. It raises
`InputError` where Paddle's own checks refuse the call."""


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
    return {name: model for _, group in catalog.declared("MODELS") for name, model in group.items()}


def faults_of(call: Call, release: str, stand_ins: Mapping[str, str] = {}) -> Faults:
    """Every row that the call meets. Raises `InputError` if the release cannot take the call."""
    if not table.is_measured(call.signature.op):
        raise UnsupportedError(f"what Paddle {release} does for {call.op} has not been measured")
    _ = call.args
    if missing := table.lacking_op(call, release):
        raise UnsupportedError(missing)
    faults = Faults(release, table.departures(call, release, stand_ins))
    acted = faults.acted_on(call)
    if acted.refusal is not None and not table.admitting(faults.rows):
        acted.validated()
    if missing := table.lacking(acted, release):
        call.validated()
        raise UnsupportedError(missing)
    return faults


def imitate(call: Call, faults: Faults) -> dict[str, Any]:
    """As `Call.compute`. Raises `NoResultError`, or `InputError` to refuse the call."""
    _require_result(faults)
    call, behaviours = faults.acted_on(call), faults.rows.values()
    with np.errstate(all="ignore"):
        if any(behaviour.needs_model for behaviour in behaviours):
            outputs = dict(_models()[call.kernel.name](call, faults))
        elif call.refusal is not None and any(behaviour.gives for behaviour in behaviours):
            outputs = {}
        else:
            outputs = call.validated().compute()
        for behaviour in behaviours:
            outputs = _changed(call, outputs, behaviour.gives or behaviour.shaped)
    return {n: x if n.endswith("_lod") else as_tensor(np.asarray(x)) for n, x in outputs.items()}


def foretell(call: Call, release: str) -> dict[str, Any]:
    """The release's outputs by kernel name, by every row that the call meets."""
    return imitate(call, faults_of(call, release))


def foresee(call: Call, release: str, stand_ins: Mapping[str, str] = {}) -> dict[str, Meta]:
    """What can be told of those outputs without the data, small tensors' values included.

    Fails as `foretell` does, or with `UnknownError`.
    """
    arrays = {name: known.as_array(x) for name, x in call.inputs.items()}
    # With all its data, a call would be refused for lacking offsets that are only unknown.
    unsettled = {call.signature.legacy_names[n] for n in call.kernel.sequences} - call.lod.keys()
    settled = {name: x for name, x in arrays.items() if x is not None and name not in unsettled}
    call = call.replace(inputs={**call.inputs, **settled})
    faults = faults_of(call, release, stand_ins)
    _require_result(faults)
    acted, behaviours = faults.acted_on(call), faults.rows.values()
    if acted.refusal is not None and not acted.has_data:
        if not any(behaviour.shaped and behaviour.gives for behaviour in behaviours):
            raise UnknownError("oprun infers nothing for an invalid call")
        outputs: dict[str, Any] = {}
    elif acted.refusal is not None or _is_small(acted):
        found = imitate(call, faults).items()
        return {name: known.as_meta(x) for name, x in found if not name.endswith("_lod")}
    elif acted.kernel.follow is None or _values_may_differ(acted, release):
        outputs = dict(acted.outputs)
    else:
        outputs = flatten(acted.kernel.by_output(acted.invoke(acted.kernel.follow)))
    as_metas = {name: known.as_meta(x) for name, x in flatten(acted.tensors).items()}
    for behaviour in behaviours:
        outputs = _changed(acted.with_args(**gather(as_metas)), outputs, behaviour.shaped)
    return outputs


def _is_small(call: Call) -> bool:
    """Whether it can be run in passing. An open size is no larger than the small inputs allow."""
    return call.has_data and not any(size > MOST_KNOWN for size in _sizes(call))


def _sizes(call: Call) -> list[int]:
    return [x.size for x in (*flatten(call.tensors).values(), *call.outputs.values())]


def _values_may_differ(call: Call, release: str) -> bool:
    return any(
        (behaviour := row.behaviour(call, release))
        and (behaviour.gives or behaviour.needs_model or (behaviour.given and row.when_values))
        and row.applies(call) is not Applies.NO
        for row in table.rows_of(call.kernel.name)
    )


def _require_result(faults: Faults) -> None:
    for effect in _IN_PADDLES_ORDER:
        for row, behaviour in faults.rows.items():
            if behaviour.effect is effect:
                raise NoResultError(row, effect)


def _changed(
    call: Call, outputs: dict[str, Any], hook: Callable[..., Any] | None
) -> dict[str, Any]:
    if hook is None:
        return outputs
    named = dict.fromkeys(call.kernel.outputs) | gather(outputs)
    return flatten(named | call.kernel.by_output(call.invoke(hook, **named)))
