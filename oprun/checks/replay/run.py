"""Runs the program on the old release, and then each op and the whole on the new one."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from oprun.cases import Case
from oprun.checks.unmapped import UnmappedCheck, judge_outputs
from oprun.checks.verify import Criteria
from oprun.compare.causes import Side
from oprun.compare.local_bounds import Nudge
from oprun.core.errors import InputError, KernelError, UnsupportedError
from oprun.core.tensors import Array, Shape
from oprun.devices.base import Device
from oprun.programs import jobs
from oprun.programs.calls import named
from oprun.programs.graph import Op, Program, Variable
from oprun.programs.jobs import Tensor
from oprun.programs.on_paddle import run_job
from oprun.results import FAILED, Result

from . import mapped
from .evidence import Evidence
from .store import NoRoomError, TensorStore
from .trace import Trace, is_random, model_outputs

CALLS_IN_A_RUN = 20
"""A whole program may take this many times the timeout."""
OUTPUT_LENIENCY = 4.0
"""Rounding adds up from op to op."""
ONLY_ZEROS = "it saw only zeros, which proves nothing"


class Replay:
    """Making one runs the program on `old`, and puts its tensors into `store`."""

    def __init__(
        self,
        program: Program,
        start: Mapping[str, Tensor],
        old: Device,
        new: Device,
        criteria: Criteria,
        store: TensorStore,
    ) -> None:
        self._program, self._start, self._old, self._new = program, start, old, new
        self._criteria, self._seen = criteria, store
        self._trace = Trace(program, start)
        self.ops = self._trace.ops
        self._unrepeatable = set(filter(is_random, self.ops))
        self._new_shapes: dict[Variable, Shape] = {}
        """Where the new release gives a scalar for the shape [1], or the reverse."""
        try:
            for column, tensor in self._run_whole(old, start, self._trace.taps):
                store.add(column, tensor)
        except NoRoomError:
            raise
        except (InputError, KernelError) as error:
            raise InputError(
                f"{old.name} could not run the model, so there is nothing to compare with "
                f"({error}); if seeded values do not suit it, give -i, --shape or --weights"
            ) from None
        self._evidence = Evidence(program, functools.partial(self._trace.read, seen=store))

    def check(self, op: Op) -> tuple[Result, Case | None]:
        """The op alone on the new release, and if it fails, the case that shows it.

        Ops are checked in their order.
        """
        old, new = self._old, self._new
        shapes = {v: self._new_shapes[v] for v in op.reads if v in self._new_shapes}
        for variable in op.writes:
            self._new_shapes.pop(variable, None)
        if old.identity == new.identity:
            return self._skipped(op.type, op.label, self._against_itself), None
        source = f"{old.describe()}, op {op.label} of {self._program.path.name}"
        try:
            found = [self._trace.case(op, self._seen, source, each) for each in ({}, shapes)]
        except UnsupportedError as error:
            return self._skipped(op.type, op.label, str(error)), None
        try:
            control, check = map(self._check_of, found)
        except InputError as error:
            return self._skipped(op.type, op.label, f"it cannot run alone: {error}"), None
        result, case = self._judge(check)
        if result.status in FAILED:
            result, case = self._after_control(op, check, control, result, case)
        self._note_shapes(op, check)
        if result.status in FAILED:
            result.notes += [
                f"its input {v.name} is {'a scalar' if shape == () else 'of the shape [1]'} on the "
                "new release"
                for v, shape in shapes.items()
            ]
            return result, case
        if result.status == "pass" and op in self._evidence.saw_only_zeros:
            result.status, result.reason = "skipped", ONLY_ZEROS
        return result, None

    def check_outputs(self, op_results: Sequence[Result]) -> list[Result]:
        """The whole program on the new release, as results of `fetch`. Check the ops first."""
        old, new, outputs = self._old, self._new, model_outputs(self._program)
        if old.identity == new.identity:
            return [self._skipped("fetch", v.name, self._against_itself) for v in outputs]
        try:
            actual = dict(self._run_whole(new, self._start, self._trace.output_taps))
        except (InputError, KernelError) as error:
            _withdraw_passes(op_results, failing_type=str(error).partition(":")[0])
            status = error.status if isinstance(error, KernelError) else "error"
            reason = f"the model does not run: {error}"
            return [Result("fetch", "all outputs", new.name, status, old.name, reason)]
        by_chance = self._affected_by_chance()
        return [
            self._skipped("fetch", variable.name, "it is not a tensor")
            for variable in self._program.outputs
            if variable.shape is None
        ] + [
            self._judge_output(column, variable, actual.get(column), variable in by_chance)
            for column, variable in enumerate(outputs)
        ]

    @property
    def _against_itself(self) -> str:
        return f"{self._new.name} would be compared with itself"

    def _skipped(self, op_type: str, label: str, reason: str | None = None) -> Result:
        return Result(op_type, label, self._new.name, "skipped", self._old.name, reason)

    def _check_of(self, case: Case) -> UnmappedCheck:
        return UnmappedCheck(case, self._criteria, trusted=self._old)

    def _judge(self, check: UnmappedCheck) -> tuple[Result, Case]:
        result = check.on(self._new)
        result.against = self._old.name
        if ordinary := mapped.as_mapped(check.case):
            sides = Side(check.actual, self._new), Side(ordinary.expected, self._old)
            mapped.judge(result, ordinary, *sides, self._criteria)
        return result, ordinary or check.case

    def _after_control(
        self, op: Op, check: UnmappedCheck, control: UnmappedCheck, result: Result, case: Case
    ) -> tuple[Result, Case]:
        """A failure stands unless the old release, run alone too, shows that it is none."""
        repeated = control.on(self._old)
        if not repeated.outputs:
            result.notes.append(f"alone, it fails on the old release too: {repeated.reason}")
        elif repeated.status == result.status == "mismatch":
            first = control.actual
            control.on(self._old)
            if any(x.tobytes() != control.actual.get(s, x).tobytes() for s, x in first.items()):
                self._unrepeatable.add(op)
                reason = "its result varies from run to run on the old release"
                return self._skipped(op.type, op.label, reason), case
            if first.keys() == control.actual.keys() == check.case.expected.keys():
                result, case = self._judge(self._check_of(replace(check.case, expected=first)))
                result.warnings.append("alone, it gives another result than in the program")
        return result, case

    def _note_shapes(self, op: Op, check: UnmappedCheck) -> None:
        for name, variable in named(op.outputs).items():
            got, wanted = check.actual.get(name), check.case.expected.get(name)
            if got is not None and wanted is not None and {got.shape, wanted.shape} == {(), (1,)}:
                self._new_shapes[variable] = got.shape

    def _judge_output(
        self, column: int, variable: Variable, actual: Tensor | None, by_chance: bool
    ) -> Result:
        def rerun(nudge: Nudge) -> dict[str, Array]:
            start = {name: Tensor(nudge(x), lod) for name, (x, lod) in self._start.items()}
            again = self._run_whole(self._old, start, [self._trace.output_taps[column]])
            found = dict(again)
            return {"output": found[0].array} if found else {}

        result, expected = self._skipped("fetch", variable.name), self._seen.get(column)
        got, wanted = ({"output": side.array} if side else {} for side in (actual, expected))
        judge_outputs(result, got, wanted, self._criteria.override, rerun, OUTPUT_LENIENCY)
        if expected is None and actual is not None:
            result.status, result.reason = "mismatch", "it is empty only on the old release"
        elif result.status == "mismatch" and by_chance and not result.outputs[0].problem:
            return self._skipped("fetch", variable.name, "it depends on a random op")
        elif result.status == "pass" and actual is not None and expected is not None:
            if not result.outputs[0].finite:
                result.status, result.reason = "error", "it holds no finite value on either release"
            elif actual.lod != expected.lod:
                result.status, result.reason = "mismatch", "its sequence offsets (LoD) differ"
            elif reason := self._evidence.why_no_proof(variable, expected.array):
                result.status, result.reason = "skipped", reason
        return result

    def _run_whole(
        self, device: Device, start: Mapping[str, Tensor], taps: list[jobs.Tap]
    ) -> Iterator[tuple[int, Tensor]]:
        job = jobs.whole(self._program, start, taps)._replace(in_order=device is self._old)
        return run_job(device, job, CALLS_IN_A_RUN)

    def _affected_by_chance(self) -> set[Variable]:
        affected: set[Variable] = set()
        for op in self.ops:
            if op in self._unrepeatable or affected.intersection(op.reads):
                affected.update(op.writes)
        return affected


def _withdraw_passes(results: Sequence[Result], failing_type: str) -> None:
    """Paddle names only the type of the op that stopped it. If none failed alone, any may have."""
    suspects = [result for result in results if result.op == failing_type]
    if not any(result.status in FAILED for result in suspects):
        for result in (each for each in suspects if each.status == "pass"):
            result.status = "skipped"
            result.reason = "it agrees alone, but the model fails in an op of this type"
