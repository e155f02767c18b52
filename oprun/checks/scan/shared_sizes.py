"""Tells whether an op's inputs have the same open sizes, by following some through the model."""

import functools
from collections.abc import Mapping

from oprun.core.call import Call
from oprun.core.tensors import OPEN, Shape
from oprun.programs.graph import Op, Program
from oprun.programs.infer import follow
from oprun.releases.rows import Applies
from oprun.releases.targets import Release

from .findings import Finding

_TRIALS = ((5, 64), (7, 96))
"""A batch, and what each later axis adds to the size before it."""


class SharedSizes:
    """The model's inputs are taken to have one batch, and one size on each other open axis."""

    def __init__(self, program: Program, shapes: Mapping[str, Shape], release: Release) -> None:
        self._program, self._shapes, self._release = program, shapes, release

    def excuse(self, op: Op, found: Finding) -> str | None:
        if found.answer is not Applies.DEPENDS_ON_SIZE or not found.row.needs_unequal_sizes:
            return None
        calls = (trial[op] for trial in self._trials)
        if all(c and not c.refusal and found.row.applies(c) is Applies.NO for c in calls):
            return "which is not met while the model's inputs share their open sizes"
        return None

    @functools.cached_property
    def _trials(self) -> list[dict[Op, Call | None]]:
        return [
            {s.op: s.call for s in follow(self._program, self._settled(*trial), self._release)}
            for trial in _TRIALS
        ]

    def _settled(self, batch: int, step: int) -> dict[str, Shape]:
        return {
            name: tuple((axis * step or batch) if n is OPEN else n for axis, n in enumerate(shape))
            for name, variable in self._program.inputs.items()
            if (shape := variable.shape) is not None
        } | dict(self._shapes)
