"""Where to tap a program so that each op's inputs and outputs are seen, and what was seen."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from oprun.cases import Case
from oprun.core.errors import InputError, UnsupportedError
from oprun.core.roles import Trait
from oprun.core.tensors import Array, Shape
from oprun.programs import jobs, roles
from oprun.programs.calls import as_saved, named
from oprun.programs.formats.desc import NO_VARIABLE
from oprun.programs.graph import Op, Variable
from oprun.programs.jobs import Tap, Tensor
from oprun.programs.on_paddle import run_job

from .alone import OpCheck, Terms
from .sides import CALLS_IN_A_RUN, Side, inner_ops
from .store import TensorStore


def is_random(op: Op) -> bool:
    return roles.has(op, Trait.RANDOM)


def why_not_alone(op: Op) -> str | None:
    if is_random(op):
        return "random"
    has_body = any(kind.startswith("block") for kind, _ in op.attrs.values())
    if has_body or roles.has(op, Trait.STEERS):
        return "control flow"
    if any(v.shape is None and v.name != NO_VARIABLE for v in (*op.reads, *op.writes)):
        return "it uses a tensor array or sparse rows"
    return None


class Trace:
    """In a loop, a tap keeps what it saw on the last pass."""

    def __init__(self, old: Side, start: Mapping[str, Tensor]) -> None:
        self.ops = inner_ops(old.program)
        self._old, self._start = old, start
        self._columns: dict[Tap, int] = {}
        self._before: dict[Op, dict[Variable, int | None]] = {}
        """None where the variable still is as it started."""
        self._after: dict[Op, dict[Variable, int]] = {}
        self._shape_givers: dict[Variable, Op] = {}
        self._plan({variable for op in old.program.ops for variable in op.reads})

    @property
    def taps(self) -> list[Tap]:
        return list(self._columns)

    def record(self, store: TensorStore) -> None:
        """Runs the program on the old side, and puts its tensors into `store`."""

        def watch(op: Op, read: Mapping[Variable, Any], written: Mapping[Variable, Any]) -> None:
            for position, values in ((op.index, read), (op.index + 1, written)):
                for variable, tensor in values.items():
                    column = self._columns.get(Tap(op.block, position, variable.name))
                    if column is not None and (op.block or column not in store):
                        store.add(column, tensor)

        if not self._old.is_real:
            self._old.imitate(self._start, watch)
        elif self._columns:
            job = jobs.whole(self._old.program, self._start, self.taps)
            in_order = job._replace(in_order=True)
            for column, tensor in run_job(self._old.device, in_order, CALLS_IN_A_RUN):
                store.add(column, tensor)

    def check(
        self, op: Op, seen: Mapping[int, Tensor], terms: Terms, shapes: Mapping[Variable, Shape]
    ) -> OpCheck:
        """Raises `UnsupportedError` if the op cannot run alone."""
        case = self.case(op, seen, terms.source, shapes)
        try:
            return OpCheck(case, terms.criteria, trusted=terms.old)
        except InputError as error:
            raise UnsupportedError(f"it cannot run alone: {error}") from None

    def _column(self, tap: Tap) -> int:
        return self._columns.setdefault(tap, len(self._columns))

    def _plan(self, read: set[Variable]) -> None:
        written = {variable for op in self.ops for variable in op.writes}
        latest: dict[Variable, int] = {}
        for op in self.ops:
            if why_not_alone(op) is None:
                before = self._before.setdefault(op, {})
                for variable in filter(_is_tensor, op.reads):
                    if variable not in written and variable.name in self._start:
                        before[variable] = None
                    elif op.block == 0 and variable in latest:
                        before[variable] = latest[variable]
                    else:
                        before[variable] = self._column(Tap(op.block, op.index, variable.name))
                self._after[op] = {
                    variable: self._column(Tap(op.block, op.index + 1, variable.name))
                    for variable in _telling_outputs(op, read)
                }
                self._shape_givers |= dict.fromkeys(op.outputs.get("XShape", ()), op)
            for variable in op.writes:
                latest.pop(variable, None)
            if op.block == 0:
                latest |= self._after.get(op, {})

    def case(
        self,
        op: Op,
        seen: Mapping[int, Tensor],
        source: str,
        shapes: Mapping[Variable, Shape] | None = None,
    ) -> Case:
        """The op with what it was given and gave. Raises `UnsupportedError` if there is none.

        The inputs in `shapes` get those shapes.
        """
        if reason := why_not_alone(op):
            raise UnsupportedError(reason)
        writes = named(op.outputs)
        after = self._after[op]
        expected = {
            name: seen[after[variable]].array
            for name, variable in writes.items()
            if after.get(variable) in seen
        }
        if not expected:
            raise UnsupportedError("it did not run, or gave nothing")
        found = {
            variable: self._input(op, variable, seen) for variable in filter(_is_tensor, op.reads)
        }
        given = {variable: tensor for variable, tensor in found.items() if tensor is not None}
        for variable, shape in (shapes or {}).items():
            if variable in given and given[variable].array.size == 1:
                given[variable] = Tensor(given[variable].array.reshape(shape))
        arrays = {variable: tensor.array for variable, tensor in given.items()}
        call = as_saved(op, arrays.get, {v: tensor.lod for v, tensor in given.items()})
        return Case(op.label, call, expected, source)

    def read(self, op: Op, variable: Variable, seen: Mapping[int, Tensor]) -> Array | None:
        """What the op was given, if that was tapped."""
        tensor = self._tapped(op, variable, seen) if op in self._before else None
        return None if tensor is None else tensor.array

    def _input(self, op: Op, variable: Variable, seen: Mapping[int, Tensor]) -> Tensor | None:
        giver = self._shape_givers.get(variable)
        if giver is not None and giver.inputs.get("X"):
            # An XShape has no content to tap. It has the shape of X, with a 0 at one end.
            x = self._tapped(giver, giver.inputs["X"][0], seen)
            if x is None:
                return None
            zero_first = (variable.shape or (0,))[0] == 0
            shape = (0, *x.array.shape) if zero_first else (*x.array.shape, 0)
            return Tensor(np.empty(shape, x.array.dtype))
        return self._tapped(op, variable, seen)

    def _tapped(self, op: Op, variable: Variable, seen: Mapping[int, Tensor]) -> Tensor | None:
        column = self._before[op].get(variable, -1)
        return self._start[variable.name] if column is None else seen.get(column)


def _is_tensor(variable: Variable) -> bool:
    return variable.shape is not None


def _telling_outputs(op: Op, read: set[Variable]) -> list[Variable]:
    """An output that nothing reads may hold garbage, as batch_norm's SavedMean does."""
    outputs = [variable for variable in op.writes if _is_tensor(variable)]
    used = [variable for variable in outputs if variable in read or variable.persistable]
    main = [v for slot in ("Out", "Y") for v in op.outputs.get(slot, ()) if _is_tensor(v)]
    return list(dict.fromkeys([*main, *used])) or outputs
