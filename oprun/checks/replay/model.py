"""The whole of `oprun replay`: from a model's files to the verdicts."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from oprun import cases
from oprun.checks.context import Context
from oprun.checks.verify import Criteria
from oprun.core.errors import InputError
from oprun.core.slots import Lod
from oprun.core.tensors import Array, Shape
from oprun.programs import jobs
from oprun.programs.formats import weights
from oprun.programs.graph import Program, Variable
from oprun.programs.jobs import Tensor
from oprun.programs.loading import load
from oprun.releases.routes import DEFAULT, EXECUTOR, Route, chosen
from oprun.results import FAILED, Result, Run, tally

from . import releases
from .run import ONLY_ZEROS, Replay, withdraw_passes
from .samples import find_samples, read_sample
from .served import ALL_OUTPUTS, Served
from .sides import Side, Tensors
from .start import Start, checked_inputs, gather
from .store import TensorStore


@dataclass(frozen=True)
class Request:
    model: Path
    old: str | None
    """The name of a device. None is `ref@` the release `since`, or else that of the writer."""
    new: str
    inputs: Mapping[str, Array] = field(default_factory=dict)
    shapes: Mapping[str, Shape] = field(default_factory=dict)
    weights: Path | None = None
    seed_weights: bool = False
    output: Path | None = None
    """Where each failing op is saved as a case."""
    force: bool = False
    routes: Sequence[str] = ()
    """Names, or `all`. By default `executor`, and `inference` where the new side has it."""
    lods: Mapping[str, Lod] = field(default_factory=dict)
    samples: Path | None = None
    configure: Path | None = None
    since: str | None = None
    new_model: Path | None = None
    """What the new device runs in place of `model`, with the weights beside it or else the same."""
    against_executor: bool = False
    """Whether the old side's executor stands for all its routes."""


def replay_model(context: Context, request: Request, criteria: Criteria) -> Run:
    run, program = context.run, _loaded(request.model)
    routes = chosen(request.routes, default=())
    start, samples = _start(program, request)
    old_name = releases.old_device(program, request.old, request.since, run)
    devices = context.open(old_name), context.open(request.new)
    releases.describe_move(program, *devices, run)
    run.notes += start.notes
    with TensorStore() as store:
        held = {weight.name: start.tensors[weight.name] for weight in program.weights}
        old = Side(devices[0], program, held, start.source, store.folder / "old", request.configure)
        new = _new_side(replace(old, device=devices[1], folder=store.folder / "new"), old, request)
        routes = routes or (DEFAULT if new.is_real and new.can_be_served else (EXECUTOR,))
        _require_configurable(request.configure, routes)
        _Comparison(context, request, criteria, old, new, samples, start).make(routes, store)
    run.notes += releases.limits(old, new)
    return run


def _loaded(path: Path) -> Program:
    program = load(path)
    jobs.require_self_contained({op.type for op in program.ops})
    return program


def _require_configurable(file: Path | None, routes: Sequence[Route]) -> None:
    if file is not None and not file.is_file():
        raise InputError(f"--configure {file} is no file; give one that defines configure(config)")
    if file is not None and not any(route.is_predictor for route in routes):
        raise InputError("--configure is for a predictor; add --route inference, on a real Paddle")


def _start(program: Program, request: Request) -> tuple[Start, dict[str, Callable[[], Tensors]]]:
    """The weights with the first inputs, and a reader for each sample."""

    def read(path: Path) -> Tensors:
        arrays, lods = read_sample(path)
        try:
            return checked_inputs(program, {**request.inputs, **arrays}, {**request.lods, **lods})
        except InputError as error:
            raise InputError(f"the sample {path}: {error}") from None

    given, lods = request.inputs, request.lods
    paths = [] if request.samples is None else find_samples(request.samples)
    for path in reversed(paths):  # a slip in any of them shows before anything runs
        first = read(path)
        given = {name: tensor.array for name, tensor in first.items()}
        lods = {name: tensor.lod for name, tensor in first.items() if tensor.lod}
    seeded = request.seed_weights
    start = gather(program, given, request.shapes, request.weights, seed_weights=seeded, lods=lods)
    if not paths:
        return start, {"": lambda: {name: start.tensors[name] for name in program.inputs}}
    start.notes.append(f"Samples: {len(paths):,}, from {request.samples}.")
    return start, {path.name: functools.partial(read, path) for path in paths}


def _new_side(new: Side, old: Side, request: Request) -> Side:
    new.shares_device = new.device is old.device
    if request.new_model is None:
        return new
    program = _loaded(request.new_model)
    source = weights.find(program)
    held = {v.name: Tensor(x) for v, x in weights.load(program, source).items()} if source else {}
    new = replace(new, program=program, weights=held or old.weights, source=source)
    if program.inputs.keys() != old.program.inputs.keys() or len(new.outputs) != len(old.outputs):
        raise InputError(f"{program.path} has other inputs or outputs than {old.program.path}")
    if missing := [weight.name for weight in program.weights if weight.name not in new.weights]:
        raise InputError(f"the weight {missing[0]} of {program.path} was not found")
    return new


@dataclass
class _Comparison:
    context: Context
    request: Request
    criteria: Criteria
    old: Side
    new: Side
    samples: Mapping[str, Callable[[], Tensors]]
    start: Start

    def make(self, routes: Sequence[Route], store: TensorStore) -> None:
        """The ops can fail only `executor`. Without it, they run only to explain a failure."""
        run, first = self.context.run, next(iter(self.samples))
        has_same_ops = self.old.program is self.new.program
        ops_count = has_same_ops and EXECUTOR in routes
        replay = self._replay(first, store)
        ops = self._check_ops(replay) if ops_count else []

        def why_no_proof(output: Variable, array: Array) -> str | None:
            # Classes and counts are often all alike, where scores that are have saturated.
            is_real = not self.start.seeded and (ops_count or array.dtype.kind in "biu")
            return replay.evidence.why_no_proof(output, array, real=is_real)

        served = Served(
            *(self.old, self.new, self.samples, self.criteria.override),
            *(replay.affected_by_chance(), why_no_proof, self.context.track),
            against_executor=self.request.against_executor,
        )
        run.totals["routes"], failed_on = [], []
        for route in self.context.track(routes, "routes"):
            verdict, results = served.check(route)
            run.totals["routes"].append(verdict)
            run.results += results
            run.unchecked += [_gap(r, routes) for r in results if r.status == "skipped"]
            failed_on += [served.sample] * (verdict.status in FAILED)
        is_unexplained = not any(result.status in FAILED for result in ops)
        if has_same_ops and failed_on and is_unexplained and (not ops or failed_on[0] != first):
            with TensorStore() as other:
                del run.results[: len(ops)]
                is_traced = failed_on[0] == first
                ops = self._check_ops(replay if is_traced else self._replay(failed_on[0], other))
                first = failed_on[0]
        if ops and len(self.samples) > 1:
            run.notes.append(f"The ops were compared on the sample {first}.")
        if ops_count:
            self._count_ops(ops)
        if run.unchecked and self.start.seeded:
            run.notes.append("What seeded values left unchecked, your own may reach: give -i.")

    def _replay(self, sample: str, store: TensorStore) -> Replay:
        return Replay(self.old, self.samples[sample](), self.new.device, self.criteria, store)

    def _check_ops(self, replay: Replay) -> list[Result]:
        """Their results go before those of the routes."""
        context, request = self.context, self.request
        found: list[Result] = []
        for op in context.track(replay.ops, "replaying"):
            result, case = replay.check(op)
            context.run.results.insert(len(found), result)
            found.append(result)
            if request.output is None or result.status not in FAILED:
                continue
            if case is None:
                result.notes.append("It was not saved, since no case can show this failure.")
                continue
            name = f"{re.sub(r'[^A-Za-z0-9_]', '_', op.type)[:100]}-{op.place}"
            with context.noting_bad_input():
                cases.save(case, request.output / name, force=request.force)
                result.rerun = context.rerun_case(request.output / name, request.new)
        return found

    def _count_ops(self, ops: Sequence[Result]) -> None:
        run = self.context.run
        whole = [result for result in run.results if result.route == EXECUTOR.name]
        for result in whole:
            if result.case == ALL_OUTPUTS and result.status in FAILED:
                withdraw_passes(ops, (result.reason or "").split(": ")[1])
        failed = [result for result in ops if result.status in FAILED]
        run.routes[0].status = next(iter(tally([*whole, *failed])), "skipped")
        if self.start.seeded:
            # On the user's own values, zeros are what the op really gets.
            blind = [result for result in ops if result.reason == ONLY_ZEROS]
            run.unchecked += [
                f"{result.op} {result.case}, which saw only zeros" for result in blind
            ]


def _gap(result: Result, routes: Sequence[Route]) -> str:
    if result.case == ALL_OUTPUTS:
        return f"the route {result.route}"
    return f"the model output {result.case}" + (f" on {result.route}" if len(routes) > 1 else "")
