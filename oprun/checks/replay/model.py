"""The whole of `oprun replay`: from a model's files to the verdicts."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from oprun import cases
from oprun.checks.context import Context
from oprun.checks.verify import Criteria
from oprun.core.errors import InputError
from oprun.core.tensors import Array, Shape
from oprun.devices.base import Device
from oprun.devices.outside.paddle import PaddleDevice
from oprun.programs import jobs
from oprun.programs.graph import Program
from oprun.programs.loading import load
from oprun.results import Run

from .run import ONLY_ZEROS, Replay
from .start import gather
from .store import TensorStore


@dataclass(frozen=True)
class Request:
    model: Path
    old: str
    new: str
    """The names of two devices."""
    inputs: Mapping[str, Array] = field(default_factory=dict)
    shapes: Mapping[str, Shape] = field(default_factory=dict)
    weights: Path | None = None
    seed_weights: bool = False
    output: Path | None = None
    """Where each failing op is saved as a case."""
    force: bool = False


def replay_model(context: Context, request: Request, criteria: Criteria) -> Run:
    program = load(request.model)
    _require_replayable(program)
    start = gather(
        program, request.inputs, request.shapes, request.weights, seed_weights=request.seed_weights
    )
    old, new = context.open(request.old), context.open(request.new)
    run = context.run
    run.notes += start.notes
    run.totals = {"model": str(program.path), "from": _release_of(old), "to": _release_of(new)}
    with TensorStore() as store:
        replay = Replay(program, start.tensors, old, new, criteria, store)
        for op in context.track(replay.ops, "replaying"):
            result, case = replay.check(op)
            run.results.append(result)
            if case is not None and request.output is not None:
                name = f"{re.sub(r'[^A-Za-z0-9_]', '_', op.type)[:100]}-{op.place}"
                with context.noting_bad_input():
                    cases.save(case, request.output / name, force=request.force)
                    result.rerun = context.rerun_case(request.output / name, request.new)
        outputs = replay.check_outputs(run.results)
    run.unchecked += [f"the model output {r.case}" for r in outputs if r.status == "skipped"]
    if start.seeded:
        # On the user's own values, zeros are what the op really gets.
        blind = [result for result in run.results if result.reason == ONLY_ZEROS]
        run.unchecked += [f"{result.op} {result.case}, which saw only zeros" for result in blind]
        if run.unchecked:
            run.notes.append("What seeded values left unchecked, your own may reach: give -i.")
    run.results += outputs
    return run


def _require_replayable(program: Program) -> None:
    if program.is_pir:
        raise InputError(
            f"{program.path} is PIR JSON, and replay takes a ProgramDesc; use `oprun scan`, or "
            "export the model with FLAGS_enable_pir_api=0"
        )
    jobs.require_self_contained({op.type for op in program.ops})


def _release_of(device: Device) -> str:
    if not isinstance(device, PaddleDevice):
        raise InputError(f"{device.name} cannot run a model; give a paddle@PYTHON device")
    return device.version
