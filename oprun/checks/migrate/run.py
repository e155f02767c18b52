"""The whole of `oprun migrate`: the result is kept only once it has given the old answers."""

import contextlib
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from oprun.checks.context import Context
from oprun.checks.replay import model as replay
from oprun.checks.scan.run import FAILING, releases_of, unmeasured_spans
from oprun.checks.verify import Criteria
from oprun.core.errors import InputError
from oprun.devices.outside.paddle import PaddleDevice
from oprun.files.atomic import staged
from oprun.programs import jobs
from oprun.programs.advice import how_to_load
from oprun.programs.formats import weights
from oprun.programs.graph import Program
from oprun.programs.loading import load
from oprun.releases import routes, targets
from oprun.releases.rewriting import Detour, detours
from oprun.releases.serving import Serving
from oprun.releases.targets import Release
from oprun.results import Result, Run

from . import files
from .plan import Plan, around_hazards, completed_for_pir, known_faults, plan, with_detour
from .translating import TranslationError, translate


class Request(NamedTuple):
    proof: replay.Request
    """The model, and what to replay the result with. Its `new` may be empty, for no Paddle."""
    to: str
    output: Path
    format: str | None = None
    """`pdmodel` or `json`. By default, that of the model."""
    strict: bool = False
    force: bool = False


class _UnprovenError(Exception):
    """Leaves the block that would have put the result in its place."""


def migrate(context: Context, request: Request, criteria: Criteria) -> Run:
    run, proof = context.run, request.proof
    program = load(proof.model)
    jobs.require_self_contained({op.type for op in program.ops})
    old, new = _releases(context, program, request)
    is_json = program.is_pir or request.format == "json"
    _require_format(context, program, request, new)
    source = _weights(program, request)
    kept = (program.path, source, proof.samples, proof.configure, Path.cwd())
    files.require_free(request.output, kept, force=request.force)
    for_pir = new.major >= 3 and (is_json or any(r.translates for r in routes.chosen(proof.routes)))
    planned = plan(program, old, new, for_pir=for_pir, strict=request.strict, accept=run.accepted)
    totals = {"model": str(program.path), "from": old.name, "to": new.name, "output": None}
    run.totals = dict(totals)
    if planned.obstacles:
        run.results, run.failing = planned.obstacles, FAILING
        run.notes.append("Nothing was written. `--accept` with a cause leaves such an op as it is.")
        return run
    sides = [Serving.of(route, new, is_pir_file=is_json) for route in routes.chosen(proof.routes)]
    if not program.is_pir:
        around = around_hazards(planned.program, new, sides)
        planned = replace(planned, program=around.program, changes=planned.changes + around.changes)
    with contextlib.suppress(_UnprovenError), staged(request.output) as draft:
        draft.mkdir()
        trials = _Trials(context, request, criteria, planned, old, new, source, draft, for_pir)
        changes = trials.settle()
        run.totals |= totals
        if not any(routes.ROUTES[each.route].is_predictor for each in run.routes):
            run.notes += known_faults(planned.program, new, sides)
        run.unchecked += unmeasured_spans(old, new)
        run.notes += [f"Left as it is, as accepted: {r.op} {r.case}." for r in planned.accepted]
        is_proven = not run.exit_status or (is_json and _is_cured(run))
        run.results[:0] = changes if is_proven else [replace(r, status="changed") for r in changes]
        if not is_proven:
            run.notes.append("Nothing was written, since the result was not proven.")
            raise _UnprovenError
        _finish(run, program, request, source, draft)
    if is_proven:
        run.totals["output"] = str(request.output)
        run.totals["loading"] = how_to_load(load(request.output), new)
    return run


def _releases(context: Context, program: Program, request: Request) -> tuple[Release, Release]:
    proof = request.proof
    if proof.old is not None and proof.since is not None:
        raise InputError("--against names the old release already; drop it, or --from")
    since = proof.since if proof.old is None else _release_of(context, proof.old)
    old, new = releases_of(program, since, request.to)
    if (
        proof.new
        and targets.release(found := _release_of(context, proof.new)).measured != new.measured
    ):
        raise InputError(f"--device is Paddle {found}, but --to is {new.name}")
    return old, new


def _release_of(context: Context, name: str) -> str:
    device = context.open(name)
    release = device.version if isinstance(device, PaddleDevice) else device.paddle_release
    if release is None:
        raise InputError(f"{name} stands for no release; give paddle@PYTHON or ref@RELEASE")
    return release


def _require_format(context: Context, program: Program, request: Request, new: Release) -> None:
    if program.is_pir and request.format == "pdmodel":
        raise InputError(f"{program.path} is PIR, which Paddle cannot turn into a .pdmodel")
    if not program.outputs:
        raise InputError(f"{program.path} names no outputs; save it with save_inference_model")
    if request.format != "json" or program.is_pir:
        return
    if new.major < 3:
        raise InputError(f"Paddle {new.name} cannot read .json, which came with Paddle 3")
    if not (request.proof.new and isinstance(context.open(request.proof.new), PaddleDevice)):
        raise InputError("--format json needs Paddle's own translator; give --device paddle@PYTHON")
    if request.proof.seed_weights:
        raise InputError("--format json needs the model's own weights; drop --seed-weights")


def _weights(program: Program, request: Request) -> Path | None:
    proof = request.proof
    if proof.seed_weights and proof.weights:
        raise InputError("give either --weights or --seed-weights")
    source = proof.weights or weights.find(program)
    if source is None and program.weights and not proof.seed_weights:
        raise InputError(
            f"the weights of {program.path} were not found; name them with --weights, or give "
            "--seed-weights to write the program alone"
        )
    return source if program.weights else None


def _is_cured(run: Run) -> bool:
    """Whether all that failed is a predictor, which Config lines then made right."""
    is_whole = not (run.fails_for_gaps or run.bad_input or run.unavailable)
    return is_whole and all(result.cure for result in run.failures)


def _finish(run: Run, program: Program, request: Request, source: Path | None, draft: Path) -> None:
    if source is not None and not (draft / files.WEIGHTS).exists():
        files.write_weights(program, source, draft / files.WEIGHTS)
    info = Path(f"{source}.info")
    if info.is_file() and (program.is_pir or request.format != "json"):
        shutil.copyfile(info, draft / f"{files.WEIGHTS}.info")
    others = files.beside(program, source, request.proof.model, request.output)
    files.copy(others, draft)
    run.totals["copied"] = list(map(str, others))
    if run.failures:
        run.notes.append(
            "The model was written, but it needs the Config lines above. To prove it with them, "
            "put them in a configure(config) and give its file to --configure."
        )


@dataclass
class _Trials:
    """Writes the planned program into `draft` and replays it, then equivalent ones if need be."""

    context: Context
    request: Request
    criteria: Criteria
    planned: Plan
    old: Release
    new: Release
    source: Path | None
    draft: Path
    for_pir: bool

    def __post_init__(self) -> None:
        self.totals = self.context.run.totals.copy()

    def settle(self) -> list[Result]:
        """Leaves the best attempt in the folder and in the run, and gives its changes."""
        run, taken = self.context.run, [d for d in detours() if self.for_pir and not d.faults]
        best, changes = taken, self._attempt(taken)
        is_cured = _is_cured(run)
        while run.failures and (more := self._next_detours(taken)):
            taken = [*taken, *more]
            changes = self._attempt(taken)
            if not is_cured:
                best, is_cured = taken, _is_cured(run)
        return self._attempt(best) if run.failures and best is not taken else changes

    def _next_detours(self, taken: Sequence[Detour]) -> list[Detour]:
        """Those for a pass that was blamed, or else for a fault that no one pass has."""
        program, failures = self.planned.program, self.context.run.failures
        if program.is_pir or not any(
            r.route and routes.ROUTES[r.route].is_predictor for r in failures
        ):
            return []
        for blamed in ({result.blamed_pass for result in failures}, {None}):
            fitting = [d for d in detours() if d not in taken and not blamed.isdisjoint(d.faults)]
            for detour in fitting:
                if with_detour(program, self.new, detour, for_pir=self.for_pir).changes:
                    return [detour]
        return []

    def _attempt(self, taken: Sequence[Detour]) -> list[Result]:
        run, proof = self.context.run, self.request.proof
        run.results, run.notes, run.unchecked, run.totals = [], [], [], self.totals.copy()
        program, changes = self.planned.program, list(self.planned.changes)
        for detour in () if program.is_pir else taken:
            step = with_detour(program, self.new, detour, for_pir=self.for_pir)
            program, changes = step.program, changes + step.changes
        if self.for_pir and not program.is_pir:
            step = completed_for_pir(program, self.new)
            program, changes = step.program, changes + step.changes
        try:
            path = self._write(program)
        except TranslationError as error:
            reason = f"Paddle's translator to PIR fails on it: {error}"
            run.results.append(Result("translate", "the model", proof.new, "error", reason=reason))
            return changes
        old, new = proof.old or f"ref@{self.old.measured}", proof.new or f"ref@{self.new.measured}"
        asked = replace(proof, old=old, new=new, since=None, new_model=path, against_executor=True)
        replay.replay_model(self.context, asked, self.criteria)
        return changes

    def _write(self, program: Program) -> Path:
        for earlier in self.draft.iterdir():
            earlier.unlink()
        path = self.draft / (files.PIR if program.is_pir else files.DESC)
        path.write_bytes(program.encoded)
        if self.source is not None and not self.request.proof.seed_weights:
            files.write_weights(program, self.source, self.draft / files.WEIGHTS)
        if self.request.format != "json" or program.is_pir:
            return path
        device = self.context.open(self.request.proof.new)
        assert isinstance(device, PaddleDevice)
        return translate(device, program, path)
