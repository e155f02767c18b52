"""One op of a replay by itself, on Paddle or on an imitation."""

import contextlib
import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from oprun import catalog
from oprun.cases import Case
from oprun.checks.unmapped import UnmappedCheck
from oprun.checks.verify import Criteria
from oprun.compare.local_bounds import Nudge
from oprun.core.call import Call
from oprun.core.errors import InputError, UnsupportedError
from oprun.core.tensors import Array
from oprun.core.tolerance import Override
from oprun.devices.base import Device
from oprun.devices.outside.paddle import PaddleDevice
from oprun.programs import calls, pir_calls
from oprun.programs.graph import Op, Variable
from oprun.programs.jobs import Tensor
from oprun.programs.on_paddle import run_alone
from oprun.programs.pir_jobs import Cutter
from oprun.results import Result

from . import mapped


class Terms(NamedTuple):
    criteria: Criteria
    old: Device
    source: str
    """Where a case's expected outputs come from."""


class OpCheck(UnmappedCheck):
    """Of an op of a ProgramDesc."""

    def run(self, device: Device) -> dict[str, Array]:
        return self._run_nudged(device, lambda array: array)

    def _run_nudged(self, device: Device, nudge: Nudge) -> dict[str, Array]:
        call = self.case.call
        call = call.replace(inputs={name: nudge(array) for name, array in call.inputs.items()})
        if isinstance(device, PaddleDevice):
            return run_alone(device, call, self._wanted)
        if not isinstance(self._trusted, PaddleDevice) and call.op in catalog.rules():
            # An imitation ran it, so only the new release's scalars can have made it invalid.
            call = call.replace(mapping=catalog.signature(call.op, call.inputs))
        elif (call := catalog.mapped_if_valid(call)).mapping is None:
            raise UnsupportedError("oprun has no mapping for this call, so only Paddle can run it")
        found = device.run(call)
        names = {name: name if name in found else f"{name}.0" for name in self._wanted}
        return {name: found[theirs] for name, theirs in names.items() if theirs in found}

    def exactly_on(self, device: Device) -> Result:
        """With no bound, and so with none of the reruns that measure one."""
        exact = copy.copy(self)
        exact.criteria = replace(self.criteria, override=Override.of(0.0, 0.0))
        result = exact.on(device)
        self.actual = exact.actual
        return result

    def expect(self, outputs: Mapping[str, Array]) -> None:
        self.case = replace(self.case, expected=dict(outputs))

    def ordinary(self) -> Case | None:
        return mapped.as_mapped(self.case)

    def to_save(self) -> Case | None:
        return self.ordinary() or self.case


class PirCheck(OpCheck):
    """Paddle runs `ops` as they were saved. `parts` has the tensors of each vector."""

    def __init__(
        self,
        cutter: Cutter,
        op: Op,
        ops: Sequence[Op],
        parts: Mapping[Variable, Sequence[Variable]],
        given: Mapping[Variable, Tensor],
        expected: Mapping[Variable, Array],
        terms: Terms,
    ) -> None:
        self._cutter, self._op, self._ops, self._parts, self._given = cutter, op, ops, parts, given
        self.criteria, self._trusted, self.actual = terms.criteria, terms.old, {}
        self._call, self._names = None, {variable: variable.name for variable in expected}
        with contextlib.suppress(InputError, UnsupportedError):
            self._call = self._bound(given).validated()
            for slot, (variable,) in pir_calls.outputs(op, self._call.signature).items():
                listed = {part: f"{slot}.{n}" for n, part in enumerate(parts.get(variable, ()))}
                self._names |= {
                    v: n for v, n in (listed or {variable: slot}).items() if v in expected
                }
        named = {self._names[variable]: array for variable, array in expected.items()}
        self.case = Case(op.label, Call(op.type, {}, {}), named, terms.source)

    def _bound(self, given: Mapping[Variable, Tensor]) -> Call:
        def value_of(variable: Variable) -> Any:
            if variable in self._parts:
                return [given[part].array for part in self._parts[variable]]
            return given[variable].array

        return calls.bind(self._op, value_of, {v: tensor.lod for v, tensor in given.items()})

    def _run_nudged(self, device: Device, nudge: Nudge) -> dict[str, Array]:
        given = {v: Tensor(nudge(array), lod) for v, (array, lod) in self._given.items()}
        if isinstance(device, PaddleDevice):
            names = list(self._names.values())
            tapped = self._cutter.run(device, self._ops, given, list(self._names))
            return {names[column]: tensor.array for column, tensor in tapped}
        found = device.run(self._bound(given))
        return {
            name: pir_calls.converted(self._op, variable, found[name])
            for variable, name in self._names.items()
            if name in found
        }

    def ordinary(self) -> Case | None:
        """The legacy op that has its kernel, if that gives the same outputs."""
        if self._call is None:
            return None
        metas = self._call.signature.to_legacy(self._call.outputs)
        expected = self.case.expected
        if any(name not in metas or metas[name].dtype != x.dtype for name, x in expected.items()):
            return None
        return replace(self.case, call=self._call)

    def to_save(self) -> Case | None:
        case = self.ordinary()
        return case and replace(case, call=case.call.replace(attr_kinds={}))
