"""The rows that a call may meet on two releases, side by side."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from oprun.core.call import Call
from oprun.core.slots import slot_of
from oprun.core.tensors import INDICES
from oprun.releases import table
from oprun.releases.rows import Applies, Behaviour, Effect, Row, Trigger
from oprun.releases.targets import Release

STOPS = (Effect.CRASHES, Effect.REFUSES, Effect.LACKS, Effect.RETURNS_NOTHING)


class Move(NamedTuple):
    old: Release
    new: Release
    strict: bool
    excused: Mapping[str, str]
    is_guess: bool = False
    """Whether the old release is only what the true one may be like."""


class Finding(NamedTuple):
    """A row that the call may meet, and what each release does by it."""

    row: Row
    answer: Applies
    before: Behaviour | None
    after: Behaviour | None

    @property
    def is_sure(self) -> bool:
        return self.answer is Applies.YES

    @property
    def deeds(self) -> list[Behaviour]:
        return [deed for deed in (self.before, self.after) if deed]

    @property
    def stops(self) -> bool:
        return self.after is not None and self.after.effect in STOPS

    def keeps_values(self, call: Call) -> bool:
        """Whether only a shape or a dtype differs."""
        return all(
            not deed.gives and (_picks_integers(deed, call) if deed.given else deed.shaped)
            for deed in self.deeds
        )

    @property
    def outputs(self) -> list[str]:
        """Those that it bears on, if not all."""
        is_narrow = all(deed.outputs for deed in self.deeds)
        return [name for deed in self.deeds for name in deed.outputs if is_narrow]


def _picks_integers(deed: Behaviour, call: Call) -> bool:
    """Whether all that it does is to count in another width, which only an overflow can tell."""
    acted = deed.acted_on(call)
    changed = [value for name, value in acted.args.items() if value is not call[name]]
    return all(isinstance(x, np.dtype) and x in INDICES for x in (call.dtype, *changed))


def rows_met(call: Call, release: Release) -> tuple[Call, dict[Row, tuple[Applies, Behaviour]]]:
    """As `table.departures`, with the rows that it may meet too, and the call that they leave."""
    met: dict[Row, tuple[Applies, Behaviour]] = {}
    for row in table.rows_of(call.kernel.name):
        if call.refusal is not None and not row.admits and not is_let_through(met):
            break
        if row.trigger is Trigger.INVALID and call.refusal is None and row.when_values is None:
            continue
        if (behaviour := release.behaviour(row, call)) is None:
            continue
        # Inference may switch oneDNN on unasked, so what that is sure to change always counts.
        is_unasked = row.trigger is Trigger.ONEDNN and row.when_values is None
        answer = row.applies(_with_onednn(call) if is_unasked else call)
        if answer is not Applies.NO:
            met[row] = answer, behaviour
            if answer is Applies.YES and not is_unasked:
                call = behaviour.acted_on(call)
    return call, met


def _with_onednn(call: Call) -> Call:
    return call.replace(attrs={**call.attrs, "use_mkldnn": True}).with_args(**call.args)


def is_let_through(met: Mapping[Row, tuple[Applies, Behaviour]]) -> bool:
    """Whether a row says what the release gives for a call that oprun refuses."""
    return any(
        row.admits and answer is Applies.YES and behaviour.gives
        for row, (answer, behaviour) in met.items()
    )


def findings_of(
    call: Call,
    on_old: Mapping[Row, tuple[Applies, Behaviour]],
    on_new: Mapping[Row, tuple[Applies, Behaviour]],
    move: Move,
) -> Iterator[Finding]:
    for row in table.rows_of(call.kernel.name):
        if sides := [met[row] for met in (on_old, on_new) if row in met]:
            answer = next((answer for answer, _ in sides if answer is Applies.YES), sides[0][0])
            before, after = (met[row][1] if row in met else None for met in (on_old, on_new))
            if not (move.is_guess and _is_shown_by_the_file(row, call, move.old)):
                yield Finding(row, answer, before, after)
        elif (
            row.trigger is Trigger.GPU and not call.refusal and row.applies(call) is not Applies.NO
        ):
            yield Finding(row, Applies.DEPENDS_ON_VALUES, None, None)


def _is_shown_by_the_file(row: Row, call: Call, guess: Release) -> bool:
    """A release knew the attributes and inputs that it saved, unlike the earlier one."""
    if not row.kernels:
        return True
    declared = call.signature.forward.get(guess.measured)
    saved = {*call.attrs, *map(slot_of, call.inputs)}.intersection(row.about)
    return bool(declared and saved.difference(declared.attrs, declared.inputs))
