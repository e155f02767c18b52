"""The whole table of differences, and the rows of it that a call meets."""

import functools
import re
from collections.abc import Iterable, Mapping

from oprun import catalog
from oprun.core.call import Call
from oprun.core.declaration import RELEASES
from oprun.core.errors import InputError
from oprun.releases import general
from oprun.releases.rows import Applies, Behaviour, Effect, Row, Trigger


@functools.cache
def families() -> dict[str, list[Row]]:
    """The rows of each family in mappings/, in order."""

    def place(row: Row) -> tuple[str, int, str]:
        letters, number, suffix = re.split(r"(\d+)", row.id)
        return letters, int(number), suffix

    found: dict[str, list[Row]] = {}
    for family, group in catalog.declared("ROWS"):
        found[family] = sorted([*found.get(family, ()), *group], key=place)
    return found


@functools.cache
def rows() -> dict[str, Row]:
    """By id, in order."""
    return {row.id: row for group in (*families().values(), general.ROWS) for row in group}


@functools.cache
def rows_of(kernel: str) -> list[Row]:
    """In the order in which they act on a call. Those that may make it valid come early."""
    own = [row for row in rows().values() if kernel in row.kernels]
    return [*general.ROWS, *sorted(own, key=lambda row: not row.admits)]


def departures(call: Call, release: str, stand_ins: Mapping[str, str] = {}) -> dict[str, Behaviour]:
    """By row id, what the release is sure to do differently.

    Each row sees the call as the rows before it have left it. `stand_ins` name another release for
    some rows, so as to speak of one that was not measured.
    """
    met: dict[str, Behaviour] = {}
    for row in rows_of(call.kernel.name):
        if not row.admits and call.refusal is not None and not admitting(met):
            break
        if row.trigger is Trigger.INVALID and call.refusal is None:
            continue
        behaviour = row.behaviour(call, stand_ins.get(row.id, release))
        if behaviour and not behaviour.spared and row.applies(call) is Applies.YES:
            met[row.id] = behaviour
            call = behaviour.acted_on(call)
    return met


def admitting(names: Iterable[str]) -> list[str]:
    """Those of these rows by which a release lets a call through that oprun refuses."""
    return [name for name in names if rows()[name].admits and rows()[name].kernels]


def how_to_keep(causes: Iterable[Row], old: str | None, new: str | None) -> str | None:
    """The table's advice holds for a move to a later release only."""
    if old is None or new is None or old >= new:
        return None
    return " ".join(dict.fromkeys(row.keep_old for row in causes if row.keep_old)) or None


def is_measured(op: str) -> bool:
    """Whether the table speaks for the op, so that having no row means having no difference."""
    return op in catalog.rules() and op in catalog.measured("declarations")


def lacking_op(call: Call, release: str) -> str | None:
    op = call.signature.op
    is_lacking = is_measured(op) and release not in call.signature.declared
    return f"Paddle {release} has no {op} op" if is_lacking else None


def lacking(call: Call, release: str) -> str | None:
    """Why the release has no CPU kernel for the call, if it is known to have none."""
    declared = call.signature.declared.get(release)
    # A legacy program reads uint16 as bfloat16, and cannot be given the wider unsigned types.
    as_read = {"uint16": "bfloat16", "uint32": "", "uint64": ""}.get(
        call.dtype.name, call.dtype.name
    )
    if declared is not None and as_read not in declared.dtypes:
        return f"Paddle {release} has no {call.signature.op} kernel for {call.dtype}"
    return lacking_op(call, release)


def omitted(call: Call, release: str) -> tuple[str, ...]:
    """The slots that the release leaves without content in this call."""
    return tuple(
        call.signature.legacy_names[name]
        for behaviour in _suspected(call, release, Effect.OMITS)
        for name in behaviour.outputs
    )


def may_stray(call: Call, release: str) -> bool:
    """Whether Paddle may touch memory outside the call's tensors."""
    unsafe = (Effect.STRAYS, Effect.MISPLACES, Effect.CRASHES, Effect.UNMODELLED)
    return call.refusal is not None or bool(_suspected(call, release, *unsafe))


def _suspected(call: Call, release: str, *effects: Effect) -> list[Behaviour]:
    """A release that was not measured is suspected of whatever any measured one does."""
    own = (b for row in rows_of(call.kernel.name) for b in row.behaviours)
    if not any(behaviour.effect in effects for behaviour in own):
        return []
    try:
        return [
            behaviour
            for suspect in ((release,) if release in RELEASES else RELEASES)
            for behaviour in departures(call, suspect).values()
            if behaviour.effect in effects
        ]
    except InputError:
        return []
