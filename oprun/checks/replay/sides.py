"""One side of a replay: a model with its weights on a device, and the ways to run it whole."""

import contextlib
import functools
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from oprun.core.errors import InputError, UnsupportedError
from oprun.core.roles import Role
from oprun.core.tensors import BFLOAT16
from oprun.devices.base import Device, Stopwatch
from oprun.devices.outside.paddle import PaddleDevice, as_paddle_keeps_it
from oprun.programs import ends, jobs, obstacles
from oprun.programs.execute import Watch, execute
from oprun.programs.graph import Op, Program, Variable
from oprun.programs.jobs import Tensor
from oprun.programs.on_paddle import run_job
from oprun.programs.pir_jobs import Cutter
from oprun.programs.roles import role
from oprun.releases import targets
from oprun.releases.routes import EXECUTOR, Route

from .config import Setting, settings_of
from .staging import Files, stage

CALLS_IN_A_RUN = 20
"""A whole program may take this many times the timeout."""
_LOGGED_PASS = re.compile(r"Running P?IR pass \[(\w+)\]")

Tensors: TypeAlias = Mapping[str, Tensor]
Answer: TypeAlias = list[Tensor | None]
"""In the order of `model_outputs`, with None for an output that was left without content."""


class ConfigureError(InputError):
    """The user's --configure file is at fault, which says nothing about the model."""


class Server(NamedTuple):
    """A loaded model. Both raise as `Device.run` does."""

    answer: Callable[[Tensors], Answer]
    stopwatch: Stopwatch | None = None
    """Of the inputs that it answered last."""


def model_outputs(program: Program) -> list[Variable]:
    """A program that fetches nothing is judged by the weights that it updates, or its last op."""
    written = dict.fromkeys(v for op in program.ops for v in op.writes if v.is_weight)
    outputs = program.outputs or list(written) or program.ops[-1].writes
    return [variable for variable in outputs if variable.shape is not None]


def inner_ops(program: Program) -> list[Op]:
    """All but those that hand in an input or a weight, or hand out an output."""
    return [op for op in program.ops if role(op) not in (Role.FEED, Role.FETCH, Role.PARAMETER)]


@dataclass
class Side:
    device: Device
    program: Program
    weights: Tensors
    source: Path | None
    """Where the weights came from, unless they were seeded."""
    folder: Path
    """Where its files may be staged."""
    configure: Path | None = None
    shares_device: bool = False
    """Whether the other side has taken the device's first process."""
    slowest: float = 0.0
    """The seconds of its longest request so far."""

    @property
    def is_real(self) -> bool:
        return isinstance(self.device, PaddleDevice)

    @functools.cached_property
    def can_be_served(self) -> bool:
        """Paddle's loaders need feed and fetch ops."""
        fed = {v for op in ends.marked(self.program, Role.FEED) for v in op.writes}
        return bool(self.program.outputs) and fed.issuperset(self.program.inputs.values())

    @functools.cached_property
    def outputs(self) -> list[Variable]:
        return model_outputs(self.program)

    @functools.cached_property
    def output_names(self) -> list[str]:
        fetches = ends.marked(self.program, Role.FETCH)
        names = [ends.output_name(op) for op in fetches if op.reads[0].shape is not None]
        return names or [variable.name for variable in self.outputs]

    @property
    def meets_obstacle(self) -> bool:
        """Whether its release is known to lack one of the ops, or the file's format."""
        release = self.device.paddle_release
        return release is not None and bool(
            obstacles.format_obstacle(self.program, targets.release(release))
            or any(obstacles.obstacle(op, release) for op in self.program.ops)
        )

    @functools.cached_property
    def cutter(self) -> Cutter:
        return Cutter(self.program)

    def imitate(self, tensors: Tensors, watch: Watch | None = None) -> Answer:
        """On `ref` or `ref@RELEASE`. `tensors` has the inputs and weights."""
        last = {v: tensors[v.name] for v in self.outputs if v.name in tensors}
        outputs = set(self.outputs)

        def keep(op: Op, read: Mapping[Variable, Any], written: Mapping[Variable, Any]) -> None:
            last.update({v: x for v, x in written.items() if v in outputs})
            if watch is not None:
                watch(op, read, written)

        execute(self.program, tensors, self.device.paddle_release, keep)
        return [last.get(variable) for variable in self.outputs]

    def run_pir(self, tensors: Tensors, wanted: Sequence[Variable]) -> Iterator[tuple[int, Tensor]]:
        assert isinstance(self.device, PaddleDevice)
        program = self.program
        given = {v: tensors[v.name] for v in (*program.inputs.values(), *program.weights)}
        ops = [op for op in inner_ops(program) if op.block == 0]
        return self.cutter.run(self.device, ops, given, wanted, CALLS_IN_A_RUN)

    def run(self, tensors: Tensors, *, in_order: bool = True) -> Answer:
        """With no loader, so that `tensors` can have other weights too."""
        if not self.is_real:
            return self.imitate(tensors)
        if self.program.is_pir:
            found = dict(self.run_pir(tensors, self.outputs))
        else:
            end = len(self.program.blocks[0].ops)
            taps = [jobs.Tap(0, end, variable.name) for variable in self.outputs]
            job = jobs.whole(self.program, tensors, taps)._replace(in_order=in_order)
            found = dict(run_job(self.device, job, CALLS_IN_A_RUN))
        return [found.get(column) for column in range(len(self.outputs))]

    @contextlib.contextmanager
    def serving(
        self, route: Route, changes: Sequence[Setting] = (), patience: float | None = None
    ) -> Iterator[Server]:
        """In a new process, which is killed afterwards. `changes` come last in the Config.

        A request may take `patience` seconds beyond the timeout.
        """
        device = self.device
        if not (isinstance(device, PaddleDevice) and self.can_be_served):
            if route is not EXECUTOR:
                lacks = "the program has no feed and fetch ops, so it cannot be served"
                raise UnsupportedError(lacks if self.is_real else "only Paddle has this route")
            yield Server(lambda inputs: self.run({**self.weights, **inputs}, in_order=False))
            return
        child = device.child_for(pir=self.program.is_pir, second=self.shares_device)
        longest = device.settings.timeout * CALLS_IN_A_RUN
        limit = longest if patience is None else min(device.settings.timeout + patience, longest)
        model, weights, log = (path and str(path) for path in self._files)

        def ask(method: str, **arguments: Any) -> Any:
            started = time.perf_counter()
            reply = child.request(method, arguments, round(limit, 1) or limit)
            self.slowest = max(self.slowest, time.perf_counter() - started)
            return reply

        def answer(inputs: Tensors) -> Answer:
            sent = {name: (as_paddle_keeps_it(x), lod) for name, (x, lod) in inputs.items()}
            found = ask("serve", inputs=sent)
            if len(found) != len(self.program.outputs):
                raise InputError(f"it gives {len(found)} outputs for {len(self.program.outputs)}")
            pairs = zip(self.program.outputs, found, strict=True)
            return [_received(x, v) for v, x in pairs if v.shape is not None]

        child.stop()
        try:
            ask("log_to", log=log)
            if not route.is_predictor:
                ask(f"load_{route.name}", model=model, weights=weights)
            else:
                own = self.configure and str(self.configure.resolve())
                if fault := ask(
                    "make_config",
                    model=model,
                    weights=weights,
                    settings=settings_of(route),
                    configure=own,
                ):
                    raise ConfigureError(f"{self.configure} fails on {device.name}: {fault}")
                names = list(map(ends.output_name, ends.marked(self.program, Role.FETCH)))
                ask("load_predictor", changes=changes, outputs=names)
            yield Server(answer, lambda repeats: float(ask("time_serving", repeats=repeats)))
        finally:
            child.stop()

    def logged_passes(self) -> list[str]:
        """Those that the last predictor began, in order. Paddle's own list is not to be trusted."""
        text = self._files.log.read_text(errors="replace")
        return list(dict.fromkeys(_LOGGED_PASS.findall(text)))

    @functools.cached_property
    def _files(self) -> Files:
        return stage(self.program, self.weights, self.source, self.folder)


def _received(pair: Sequence[Any] | None, variable: Variable) -> Tensor | None:
    if pair is None:
        return None
    array, lod = pair
    if array.dtype == np.uint16:
        return Tensor(array.view(BFLOAT16), lod)
    # Paddle may not know the dtype of a tensor that has no memory.
    return Tensor(array if array.size else array.astype(variable.dtype), lod)
