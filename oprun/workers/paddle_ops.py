"""Runs a legacy op itself, by its own names, on any Paddle release from 1.8 on."""

from __future__ import annotations

import contextlib
import functools
import re
import signal
from typing import TYPE_CHECKING, Any, Callable, Iterator

import numpy as np
import paddle

from . import paddle_backward
from .base import L2_SWEEP_BYTES, CardClock, Worker
from .paddle_plug_in import PlugIn
from .paddle_registry import Registry, core, fluid
from .serving import RefusedError

if TYPE_CHECKING:
    from .wire import Array


def summary(error: Exception) -> str:
    """Paddle's message without the two call stacks around it."""
    text = re.split(r"Error Message Summary:\s*-*|\n\s*(?=\w+Error: )", str(error))[-1]
    return " ".join(re.split(r"\[Hint|\s*(?:\(at |at \()/|\[operator <", text)[0].split())


@contextlib.contextmanager
def refusals() -> Iterator[None]:
    """Whatever Paddle raises is its refusal of the call."""
    try:
        yield
    except Exception as error:
        raise RefusedError(summary(error) or type(error).__name__) from None


class PaddleClock(CardClock):
    def __init__(self) -> None:
        if not core.is_compiled_with_cuda():
            raise RuntimeError("this Paddle was built without CUDA; install paddlepaddle-gpu")
        if not core.get_cuda_device_count():
            raise RuntimeError("Paddle finds no CUDA card")
        self.name = paddle.device.cuda.get_device_name(0) if hasattr(paddle, "device") else "a GPU"

    def cache_sweep(self) -> Callable[[], object]:
        if not hasattr(getattr(core, "CUDAEvent", None), "elapsed_time"):
            raise NotImplementedError("this release has no CUDA events to time a call with")
        attrs = {"shape": [L2_SWEEP_BYTES // 4], "value": 0.0}
        return _resident(
            fluid.CUDAPlace(0), op="fill_constant", inputs={}, attrs=attrs, outputs=["Out"]
        )

    def mark(self) -> Any:
        event = core.CUDAEvent(enable_timing=True)
        event.record()
        return event

    def seconds_between(self, start: Any, end: Any) -> float:
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3


class Paddle(Worker):
    def __init__(
        self, on_card: bool = False, threads: int = 1, custom: tuple[str, int] | None = None
    ) -> None:
        if hasattr(paddle, "enable_static"):
            paddle.enable_static()
        # Paddle's own handlers can hang on a damaged heap, and turn one signal into another.
        for fatal in (signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE, signal.SIGBUS, signal.SIGILL):
            signal.signal(fatal, signal.SIG_DFL)
        self.card = PaddleClock() if on_card else None
        self.place = fluid.CUDAPlace(0) if on_card else fluid.CPUPlace()
        self._registry = Registry(on_card, threads, custom)
        self.plug_in = PlugIn(*custom, self._registry) if custom else None
        if self.plug_in:
            self.place = self.plug_in.place
        core.set_num_threads(threads)

    def library(self) -> tuple[str, str]:
        return "Paddle", paddle.__version__

    def introduce(self) -> dict[str, Any]:
        facts = super().introduce()
        facts["description"] += f" on {self.plug_in.name}" if self.plug_in else ""
        return facts

    def dtypes(self, op: str) -> list[str]:
        return self._registry.dtypes(op) if self._registry.has_op(op) else []

    def run(self, dtype: str | None, wanted: list[str], **call: Any) -> dict[str, Array]:
        """The `wanted` outputs that the op wrote. `call` holds the arguments of `build`.

        `dtype` is the call's, or None for an invalid call, which is Paddle's to refuse.
        """
        op, lacks = call["op"], f"Paddle {paddle.__version__} has no"
        if not self._registry.has_op(op):
            raise NotImplementedError(f"{lacks} op {op}")
        # Asked all the same, it might take a oneDNN kernel that computes something else.
        as_read = "bfloat16" if dtype == "uint16" else dtype
        if self.plug_in and dtype is not None:
            self.plug_in.require_kernel(op, [dtype])
        if dtype is not None and as_read not in self._registry.dtypes(op):
            raise NotImplementedError(f"{lacks} {op} kernel for {dtype}")
        scope = core.Scope()
        try:
            with refusals():
                program = build(**call)
                _load(scope, self.place, call["inputs"], call["lod"])
                fluid.Executor(self.place).run(program, scope=scope)
        except RefusedError as error:
            if dtype is not None and "Not supported numpy dtype" in str(error):
                raise NotImplementedError(f"{lacks} way to take {dtype} from NumPy") from None
            raise
        tensors = {
            name: scope.var(_written(name, call["in_place"])).get_tensor() for name in wanted
        }
        if self.plug_in:
            self.plug_in.require_written_there(op, tensors.values())
        # Paddle may notice only now that an output's shape is not that of its memory.
        with refusals():
            return {slot: np.array(x) for slot, x in tensors.items() if x._is_initialized()}

    def backward(
        self, dtype: str, upstream: dict[str, Array], varied: list[str], **call: Any
    ) -> dict[str, Array]:
        """The gradient of each of the `varied` inputs that has one. `upstream` is by output."""
        self._require_kernel(call["op"], dtype)
        arriving = {_written(name, {}): array for name, array in upstream.items()}
        outputs = paddle_backward.declared_outputs(call["op"], call["outputs"])
        with refusals():
            program = build(**{**call, "outputs": outputs})
        gradients = paddle_backward.append(program, arriving, varied, refusals)
        for op in program.global_block().ops if self.plug_in else ():
            self._require_kernel(op.type, dtype)
        scope = core.Scope()
        try:
            with refusals():
                _load(scope, self.place, call["inputs"], call["lod"])
                _load(scope, self.place, {f"arriving_{n}": x for n, x in arriving.items()}, {})
                fluid.Executor(self.place).run(program, scope=scope)
        except RefusedError as error:
            if paddle_backward.NO_KERNEL.search(str(error)):
                raise NotImplementedError(f"{call['op']} has no gradient for {dtype}") from None
            raise
        tensors = {name: scope.var(variable).get_tensor() for name, variable in gradients.items()}
        if self.plug_in:
            self.plug_in.require_written_there(f"{call['op']}_grad", tensors.values())
        with refusals():
            return {name: np.array(x) for name, x in tensors.items() if x._is_initialized()}

    def _require_kernel(self, op: str, dtype: str) -> None:
        if self.plug_in:
            self.plug_in.require_kernel(op, [dtype])
        if dtype not in self.dtypes(op):
            raise NotImplementedError(f"Paddle {paddle.__version__} has no {op} kernel for {dtype}")

    def prepare(self, **call: Any) -> Callable[[], Any]:
        with refusals():
            work = _resident(self.place, **call)
        return self.plug_in.awaited(work) if self.plug_in else work


def build(
    op: str,
    inputs: dict[str, Array],
    attrs: dict[str, Any],
    outputs: list[str],
    forward: str | None = None,
    lod: dict[str, Any] | None = None,
    in_place: dict[str, str] | None = None,
    held: dict[str, bool] | None = None,
) -> Any:
    """A program of one op. A gradient op takes its attributes' defaults from its `forward` op.

    `held` has the inputs that are attributes, each with whether it is a list.
    """
    program = fluid.Program()
    block = program.global_block()
    reads: dict[str, list[Any]] = {}
    for name in sorted(inputs, key=lambda name: (len(name), name)):
        variable = block.create_var(
            name=f"in_{name}",
            shape=inputs[name].shape,
            dtype=inputs[name].dtype,
            lod_level=len((lod or {}).get(name, ())),
            persistable=True,
        )
        reads.setdefault(name.partition(".")[0], []).append(variable)
    for name, is_list in (held or {}).items():
        variables = reads.pop(name)
        is_spread = is_list and name not in inputs
        attrs = {**attrs, name: variables if is_spread else variables[0]}
    writes: dict[str, list[Any]] = {}
    for name in outputs:
        target = _written(name, in_place or {})
        if not block.has_var(target):
            block.create_var(name=target, persistable=True)
        writes.setdefault(name.partition(".")[0], []).append(block.var(target))
    if forward is None:
        block.append_op(type=op, inputs=reads, outputs=writes, attrs=attrs)
        return program
    template = core.OpDesc()
    template.set_type(forward)
    for name, value in attrs.items():
        if isinstance(value, bool) and hasattr(template, "_set_bool_attr"):
            template._set_bool_attr(name, value)
        else:
            template._set_attr(name, value)
    template.check_attrs()
    desc = block.desc.append_op()
    desc.copy_from(template)
    desc.set_type(op)
    for slot, variables in reads.items():
        desc.set_input(slot, [variable.name for variable in variables])
    for slot, variables in writes.items():
        desc.set_output(slot, [variable.name for variable in variables])
    block._sync_with_cpp()
    return program


def _written(name: str, in_place: dict[str, str]) -> str:
    return f"in_{in_place[name]}" if name in in_place else f"out_{name}"


def _load(scope: Any, place: Any, inputs: dict[str, Array], lod: dict[str, Any]) -> None:
    for name, array in inputs.items():
        tensor = scope.var(f"in_{name}").get_tensor()
        tensor.set(array, place)
        tensor.set_lod(lod.get(name, []))


def _resident(place: Any, **call: Any) -> Callable[[], object]:
    """The bare operator on tensors that stay in place: no executor, feed or fetch is timed."""
    program = build(**call)
    operator = core.Operator.create(program.global_block().desc.op(0).serialize_to_string())
    scope = core.Scope()
    _load(scope, place, call["inputs"], call.get("lod", {}))
    for name in call["outputs"]:
        scope.var(f"out_{name}").get_tensor()
    return functools.partial(operator.run, scope, place)
