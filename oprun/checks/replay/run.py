"""Runs the program on the old release, and then each of its ops alone on the new one."""

import functools
from collections.abc import Mapping, Sequence

from oprun.cases import Case
from oprun.checks.verify import Criteria
from oprun.compare import causes
from oprun.core.errors import InputError, KernelError, UnsupportedError
from oprun.core.tensors import Shape
from oprun.devices.base import Device
from oprun.devices.imitated import Imitated
from oprun.programs.calls import named
from oprun.programs.graph import Op, Variable
from oprun.programs.jobs import Tensor
from oprun.programs.obstacles import obstacle
from oprun.results import FAILED, Result

from . import mapped
from .alone import OpCheck, Terms
from .evidence import Evidence
from .pir_trace import PirTrace
from .served import nothing_to_compare
from .sides import Side
from .store import NoRoomError, TensorStore
from .trace import Trace, is_random

ONLY_ZEROS = "it saw only zeros, which proves nothing"


class Replay:
    """Making one runs the program on `old`, and puts its tensors into `store`."""

    def __init__(
        self,
        old: Side,
        inputs: Mapping[str, Tensor],
        new: Device,
        criteria: Criteria,
        store: TensorStore,
    ) -> None:
        self._program, self._old, self._new = old.program, old.device, new
        self._criteria, self._seen = criteria, store
        start = {**old.weights, **inputs}
        self._trace = PirTrace(old, start) if old.program.is_pir else Trace(old, start)
        self.ops = self._trace.ops
        self._unrepeatable = set(filter(is_random, self.ops))
        self._new_shapes: dict[Variable, Shape] = {}
        """Where the new release gives a scalar for the shape [1], or the reverse."""
        try:
            self._trace.record(store)
        except NoRoomError:
            raise
        except UnsupportedError as error:
            raise nothing_to_compare(old, error) from None
        except (InputError, KernelError) as error:
            advice = "if seeded values do not suit it, give -i, --shape or --weights"
            raise InputError(f"{nothing_to_compare(old, error)}; {advice}") from None
        self.evidence = Evidence(old.program, functools.partial(self._trace.read, seen=store))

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
        if isinstance(new, Imitated) and (why := obstacle(op, new.paddle_release or "")):
            return Result(op.type, op.label, new.name, "error", old.name, why), None
        source = f"{old.describe()}, op {op.label} of {self._program.path.name}"
        check_with = functools.partial(
            self._trace.check, op, self._seen, Terms(self._criteria, old, source)
        )
        try:
            check = check_with(shapes)
        except UnsupportedError as error:
            return self._skipped(op.type, op.label, str(error)), None
        result = self._judge(check)
        if result.status in FAILED:
            result = self._after_control(op, check, check_with({}), result)
        self._note_shapes(op, check)
        if result.status in FAILED:
            result.notes += [
                f"its input {v.name} is {'a scalar' if shape == () else 'of the shape [1]'} on the "
                "new release"
                for v, shape in shapes.items()
            ]
            return result, check.to_save()
        if result.status == "pass" and op in self.evidence.saw_only_zeros:
            result.status, result.reason = "skipped", ONLY_ZEROS
        return result, None

    @property
    def _against_itself(self) -> str:
        return f"{self._new.name} would be compared with itself"

    def _skipped(self, op_type: str, label: str, reason: str | None = None) -> Result:
        return Result(op_type, label, self._new.name, "skipped", self._old.name, reason)

    def _judge(self, check: OpCheck) -> Result:
        """An op that is within its own bound needs none to be measured."""
        ordinary = check.ordinary()
        if ordinary and self._criteria.override is None:
            result = self._explained(check.exactly_on(self._new), check, ordinary)
            if result.status != "mismatch":
                return result
        return self._explained(check.on(self._new), check, ordinary)

    def _explained(self, result: Result, check: OpCheck, ordinary: Case | None) -> Result:
        result.against = self._old.name
        if ordinary:
            actual = causes.Side(check.actual, self._new)
            expected = causes.Side(ordinary.expected, self._old)
            mapped.judge(result, ordinary, actual, expected, self._criteria)
        return result

    def _after_control(self, op: Op, check: OpCheck, control: OpCheck, result: Result) -> Result:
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
                return self._skipped(op.type, op.label, reason)
            if first.keys() == control.actual.keys() == check.case.expected.keys():
                check.expect(first)
                result = self._judge(check)
                result.warnings.append("alone, it gives another result than in the program")
        return result

    def _note_shapes(self, op: Op, check: OpCheck) -> None:
        for name, variable in named(op.outputs).items():
            got, wanted = check.actual.get(name), check.case.expected.get(name)
            if got is not None and wanted is not None and {got.shape, wanted.shape} == {(), (1,)}:
                self._new_shapes[variable] = got.shape

    def affected_by_chance(self) -> set[Variable]:
        affected: set[Variable] = set()
        for op in self._program.ops:
            if op in self._unrepeatable or affected.intersection(op.reads):
                affected.update(op.writes)
        return affected


def withdraw_passes(results: Sequence[Result], failing_type: str) -> None:
    """Paddle names only the type of the op that stopped it. If none failed alone, any may have."""
    suspects = [result for result in results if result.op == failing_type]
    if not any(result.status in FAILED for result in suspects):
        for result in (each for each in suspects if each.status == "pass"):
            result.status = "skipped"
            result.reason = "it agrees alone, but the model fails in an op of this type"
