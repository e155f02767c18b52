"""Runs the program on the old release, and then each op and the whole on the new one."""

from collections.abc import Mapping
from pathlib import Path

from oprun.cases import Case
from oprun.checks.causes import Side
from oprun.checks.unmapped import UnmappedCheck, judge_outputs
from oprun.checks.verify import Criteria
from oprun.devices.base import Device
from oprun.devices.outside.paddle import PaddleDevice
from oprun.devices.outside.paddle_programs import run_job
from oprun.errors import InputError, KernelError, UnsupportedError
from oprun.programs import jobs
from oprun.programs.graph import Op, Program, Variable
from oprun.programs.jobs import Tensor
from oprun.results import FAILED, Result

from . import mapped
from .trace import Trace, is_random, model_outputs

CALLS_IN_A_RUN = 20
"""A whole program may take this many times the timeout."""
OUTPUT_LENIENCY = 4.0
"""Rounding adds up from op to op."""


def require_replayable(program: Program) -> None:
    if program.is_pir:
        raise InputError(
            f"{program.path} is PIR JSON, and replay takes a ProgramDesc; use `oprun scan`, or "
            "export the model with FLAGS_enable_pir_api=0"
        )
    jobs.require_self_contained({op.type for op in program.ops})


def release_of(device: Device) -> str:
    """Raises `InputError` for anything but a real Paddle."""
    if not isinstance(device, PaddleDevice):
        raise InputError(f"{device.name} cannot run a model; give a paddle@PYTHON device")
    return device.version


class Replay:
    """Making one runs the program on `old`, whose tensors then lie in `folder`."""

    def __init__(
        self,
        program: Program,
        start: Mapping[str, Tensor],
        old: Device,
        new: Device,
        criteria: Criteria,
        folder: Path,
    ) -> None:
        self._program, self._start, self._old, self._new = program, start, old, new
        self._criteria, self._folder = criteria, folder
        self._trace = Trace(program, start)
        self.ops = self._trace.ops
        self._unrepeatable = set(filter(is_random, self.ops))
        try:
            self._seen = self._run_whole(old, self._trace.taps, "old")
        except (InputError, KernelError) as error:
            raise InputError(
                f"{old.name} could not run the model, so there is nothing to compare with "
                f"({error}); if seeded values do not suit it, give -i, --shape or --weights"
            ) from None

    def check(self, op: Op) -> tuple[Result, Case | None]:
        """The op alone on the new release. If it fails, also the case that shows it."""
        skipped = Result(op.type, op.label, self._new.name, "skipped", self._old.name)
        source = f"{self._old.describe()}, op {op.label} of {self._program.path.name}"
        try:
            if self._old.identity == self._new.identity:
                raise UnsupportedError(f"{self._new.name} would be compared with itself")
            case = self._trace.case(op, self._seen, source)
            assert case.layout is not None
            check = UnmappedCheck(case, case.layout, self._criteria)
        except InputError as error:
            skipped.reason = str(error)
            return skipped, None
        result = check.on(self._new)
        result.against, actual = self._old.name, check.actual
        if result.status not in FAILED:
            return result, None
        # The fault is the new release's only if the old one can repeat its own result.
        control = check.on(self._old)
        if not control.outputs or control.status == "mismatch":
            if control.outputs and self._varies(check):
                self._unrepeatable.add(op)
            skipped.reason = "alone, it does not repeat its result even on the old release"
            skipped.notes = [control.reason] if control.reason else []
            return skipped, None
        if ordinary := mapped.as_mapped(case):
            sides = Side(actual, self._new), Side(ordinary.expected, self._old)
            mapped.explain(result, ordinary, *sides)
        return result, ordinary or case

    def check_outputs(self) -> list[Result]:
        """The whole program on the new release, as results of `fetch`. Check the ops first."""
        old, new = self._old, self._new
        if old.identity == new.identity:
            return []
        try:
            actual = self._run_whole(new, self._trace.output_taps, "new")
        except (InputError, KernelError) as error:
            status = error.status if isinstance(error, KernelError) else "error"
            reason = f"the model does not run: {error}"
            return [Result("fetch", "all outputs", new.name, status, old.name, reason)]
        by_chance = self._affected_by_chance()
        results = [
            Result("fetch", variable.name, new.name, "skipped", old.name, "it is not a tensor")
            for variable in self._program.outputs
            if variable.shape is None
        ]
        for column, variable in enumerate(model_outputs(self._program)):
            result = Result("fetch", variable.name, new.name, "skipped", old.name)
            got, wanted = (
                {"output": side[column].array} if column in side else {}
                for side in (actual, self._seen)
            )
            judge_outputs(result, got, wanted, self._criteria.override, OUTPUT_LENIENCY)
            self._qualify(result, bool(got), variable in by_chance)
            if result.status == "pass" and actual[column].lod != self._seen[column].lod:
                result.status, result.reason = "mismatch", "its sequence offsets (LoD) differ"
            results.append(result)
        return results

    def _varies(self, check: UnmappedCheck) -> bool:
        """Only chance may excuse a difference at the model's outputs."""
        first = check.actual
        check.on(self._old)
        return any(x.tobytes() != check.actual.get(slot, x).tobytes() for slot, x in first.items())

    @staticmethod
    def _qualify(result: Result, has_content: bool, by_chance: bool) -> None:
        if result.status == "skipped" and has_content and not result.outputs:
            result.status, result.reason = "mismatch", "it is empty only on the old release"
        elif result.status == "pass" and not result.outputs[0].finite:
            result.status, result.reason = "error", "it holds no finite value on either release"
        elif result.status == "mismatch" and by_chance and not result.outputs[0].problem:
            result.status, result.reason = "skipped", "it depends on a random op"
            result.outputs = []

    def _run_whole(self, device: Device, taps: list[jobs.Tap], side: str) -> Mapping[int, Tensor]:
        (self._folder / side).mkdir()
        job = jobs.whole(self._program, self._start, taps)
        return run_job(device, job, self._folder / side, CALLS_IN_A_RUN)

    def _affected_by_chance(self) -> set[Variable]:
        affected: set[Variable] = set()
        for op in self.ops:
            if op in self._unrepeatable or affected.intersection(op.reads):
                affected.update(op.writes)
        return affected
