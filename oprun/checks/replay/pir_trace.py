"""As `Trace`, for a PIR program, in which each value is written once."""

from collections.abc import Mapping
from typing import Any

from oprun.core.errors import UnsupportedError
from oprun.core.tensors import Array, Shape
from oprun.programs import roles
from oprun.programs.graph import Op, Variable
from oprun.programs.jobs import Tensor

from .alone import PirCheck, Terms
from .sides import Side, inner_ops
from .store import TensorStore
from .trace import is_random


class PirTrace:
    """An op that takes or gives a vector goes with the op that packs or unpacks it."""

    def __init__(self, old: Side, start: Mapping[str, Tensor]) -> None:
        self._old, self._start = old, start
        ops = inner_ops(old.program)
        handing_on = [op for op in ops if roles.plumbing(op) and not op.bodies]
        self._packers = {v: op for op in handing_on for v in op.writes if v.parts is not None}
        self._unpackers = {
            v: op
            for op in handing_on
            for v in op.reads
            if v.parts is not None and len(v.parts) == len(op.writes)
        }
        left_out = set(handing_on)
        self.ops = [op for op in ops if op not in left_out]
        self._read = {variable for op in old.program.ops for variable in op.reads}
        tapped = (v for op in ops if op.block == 0 for v in op.writes if v in self._read)
        self._columns = {v: n for n, v in enumerate(v for v in tapped if v.shape is not None)}

    def record(self, store: TensorStore) -> None:
        def watch(op: Op, read: object, written: Mapping[Variable, Any]) -> None:
            for variable in written.keys() & self._columns.keys():
                store.add(self._columns[variable], written[variable])

        if not self._old.is_real:
            self._old.imitate(self._start, watch)
            return
        for column, tensor in self._old.run_pir(self._start, list(self._columns)):
            store.add(column, tensor)

    def read(self, op: Op, variable: Variable, seen: Mapping[int, Tensor]) -> Array | None:
        tensor = self._tensor(variable, seen)
        return None if tensor is None else tensor.array

    def _tensor(self, variable: Variable, seen: Mapping[int, Tensor]) -> Tensor | None:
        if variable in self._columns:
            return seen.get(self._columns[variable])
        return self._start.get(variable.name)

    def check(
        self, op: Op, seen: Mapping[int, Tensor], terms: Terms, shapes: Mapping[Variable, Shape]
    ) -> PirCheck:
        """Raises `UnsupportedError` if the op cannot run alone."""
        if is_random(op):
            raise UnsupportedError("random")
        if op.bodies or op.block:
            raise UnsupportedError("control flow")
        before = {v: self._packers[v] for v in op.reads if v in self._packers}
        after = {v: self._unpackers[v] for v in op.writes if v in self._unpackers}
        parts = {v: each.reads for v, each in before.items()}
        parts |= {v: each.writes for v, each in after.items()}
        given = {part: self._tensor(part, seen) for v in op.reads for part in parts.get(v, [v])}
        known = {variable: tensor for variable, tensor in given.items() if tensor is not None}
        if len(known) < len(given):
            raise UnsupportedError("it uses a tensor array or sparse rows")
        written = {p: self.read(op, p, seen) for v in op.writes for p in parts.get(v, [v])}
        expected = {variable: array for variable, array in written.items() if array is not None}
        if not expected:
            raise UnsupportedError("it did not run, or gave nothing")
        ops = [*before.values(), op, *after.values()]
        return PirCheck(self._old.cutter, op, ops, parts, known, expected, terms)
