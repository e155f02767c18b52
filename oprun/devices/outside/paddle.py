"""`paddle`: a real release. It gets the legacy op itself, so a wrong mapping cannot hide."""

import contextlib
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from oprun import attributes, catalog
from oprun.devices.base import Settings
from oprun.devices.child import Child
from oprun.devices.outside.base import OutsideDevice
from oprun.differences import may_stray
from oprun.errors import InputError
from oprun.kernel import Call
from oprun.mapping import FRAMEWORK_ATTRS, LegacyCall, Rule
from oprun.tensors import BFLOAT16, Array, as_tensor

ENVIRONMENT = {
    "FLAGS_enable_pir_api": "0",  # from 3.0 on, legacy ops exist only without it
    "FLAGS_enable_api_kernel_fallback": "0",
}


class PaddleDevice(OutsideDevice):
    fills = (None,)
    judges_bad_calls = True

    def __init__(self, name: str, python: str, settings: Settings, *, on_card: bool) -> None:
        self.on_card = on_card
        self._setup = {"on_card": on_card, "threads": settings.thread_count}
        self.python = python
        child = self.start_child(".paddle_programs:PaddleWithPrograms")
        super().__init__(name, name.partition("@")[0], python, child, settings)
        self.paddle_release = None if on_card else self.version

    def start_child(self, worker: str) -> Child:
        """A process of this release that runs `worker`, which takes `on_card` and `threads`."""
        return Child(
            worker, self._setup, python=self.python, environment=ENVIRONMENT, forks=not self.on_card
        )

    def undefined_outputs(self, legacy: LegacyCall) -> tuple[str, ...]:
        return ("XShape",) if self.on_card else ("XShape", "SummedIds")

    def run(self, legacy: LegacyCall, fill: int | None = None) -> dict[str, Array]:
        rule, call = _translate(legacy)
        arguments = self._arguments(legacy, rule, call)
        # Paddle's name for each output that the call produces.
        slots = {
            slot: theirs
            for slot, theirs in zip(rule.outputs, arguments["outputs"], strict=False)
            if (call is None or rule.kernel_names[slot] in call.outputs)
            and slot not in self.undefined_outputs(legacy)
        }
        with self.child.lock:
            try:
                written = self.request(
                    "run", **arguments, dtype=call and call.dtype.name, wanted=list(slots.values())
                )
            finally:
                if may_stray(legacy, self.version):
                    self.child.stop()
        outputs = {slot: written[theirs] for slot, theirs in slots.items() if theirs in written}
        if call is not None and call.dtype == BFLOAT16:
            return {s: x.view(BFLOAT16) if x.dtype == np.uint16 else x for s, x in outputs.items()}
        return outputs

    def worker_call(self, legacy: LegacyCall) -> Mapping[str, Any]:
        return self._arguments(legacy, *catalog.translate(legacy))

    def _arguments(self, legacy: LegacyCall, rule: Rule, call: Call | None) -> dict[str, Any]:
        op, outputs = rule.op, [*rule.outputs, *rule.ignored_outputs]
        inputs = {slot: as_paddle_keeps_it(array) for slot, array in legacy.inputs.items()}
        if call is not None:
            inputs |= {s: x for s, x in _unread_inputs(rule, call).items() if s not in inputs}
        if rule.kernel == "pool2d_double_grad":
            # Whichever of its names the call uses, Paddle can run it only by these.
            op, outputs = rule.kernel, ["grad_out@GRAD"]
            inputs = dict(zip(["grad_x@GRAD"], inputs.values(), strict=False))
        return {
            "op": op,
            "inputs": inputs,
            "attrs": _typed_attrs(rule, legacy.attrs),
            "outputs": outputs,
            "forward": None if forward_op(op) == op else forward_op(op),
        }


def forward_op(op: str) -> str:
    """The op whose attributes a gradient op has; a forward op itself."""
    return re.sub(r"(_double)?(_grad)+$", "", op)


def _translate(legacy: LegacyCall) -> tuple[Rule, Call | None]:
    """The call is None if it is invalid. Paddle is given it all the same."""
    rule = catalog.rule(legacy.op, legacy.inputs)
    try:
        return catalog.translate(legacy)
    except InputError:
        if not all(isinstance(array, np.ndarray) for array in legacy.inputs.values()):
            raise
        return rule, None


def as_paddle_keeps_it(array: Array) -> Array:
    return as_tensor(array).view(np.uint16) if array.dtype == BFLOAT16 else as_tensor(array)


def _typed_attrs(rule: Rule, given: Mapping[str, Any]) -> dict[str, Any]:
    """Only those that were given, so that the defaults are Paddle's own."""
    attrs = {name: value for name, value in given.items() if name not in FRAMEWORK_ATTRS}
    for name, attr_type, _ in rule.attrs:
        if name in attrs:
            with contextlib.suppress(InputError):
                attrs[name] = attributes.convert(name, attrs[name], attr_type)
    return attrs


def _unread_inputs(rule: Rule, call: Call) -> dict[str, Array]:
    """Inputs whose values no kernel reads, but which some release cannot do without."""
    dtype = np.dtype(np.uint16) if call.dtype == BFLOAT16 else call.dtype
    if rule.kernel == "transpose_grad":
        shape = call.outputs["x_grad"].shape
        if "XShape" in rule.ignored_inputs:
            return {"XShape": np.zeros((0, *shape), dtype)}
        return {"X": np.zeros(shape, dtype)}
    if rule.kernel == "put_along_axis_grad":
        return {
            "Value": np.zeros(call.outputs["value_grad"].shape, dtype),
            "Result": np.zeros(call.outputs["x_grad"].shape, dtype),
        }
    return {}
