"""`paddle`: a real release. It gets the legacy op itself, so a wrong mapping cannot hide."""

import contextlib
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from oprun import catalog
from oprun.core import attributes
from oprun.core.attributes import AttrType
from oprun.core.call import Call
from oprun.core.declaration import RELEASES
from oprun.core.errors import InputError, UnsupportedError
from oprun.core.kernel import Kernel
from oprun.core.rule import FRAMEWORK_ATTRS
from oprun.core.slots import by_slot, gradient_name, slot_of
from oprun.core.tensors import BFLOAT16, FLOAT32, Array, as_tensor
from oprun.devices.base import Settings
from oprun.devices.child import Child
from oprun.devices.outside.base import OutsideDevice
from oprun.releases import table
from oprun.releases.rows import Effect

ENVIRONMENT = {
    "FLAGS_enable_pir_api": "0",  # from 3.0 on, legacy ops exist only without it
    "FLAGS_enable_api_kernel_fallback": "0",
}
_WORKER = ".paddle_routes:PaddleWithRoutes"


class PaddleDevice(OutsideDevice):
    fills = (None,)
    judges_bad_calls = True
    validates = False

    def __init__(
        self,
        name: str,
        python: str,
        settings: Settings,
        *,
        on_card: bool,
        custom: tuple[str, int] | None = None,
    ) -> None:
        """`custom` is the type and number of a plug-in's device."""
        self.on_card, self.custom = on_card, custom
        self._on_cpu = not (on_card or custom)
        self._setup: dict[str, Any] = {"on_card": on_card, "threads": settings.thread_count}
        self._setup |= {"custom": custom} if custom else {}
        self.python, self.settings = python, settings
        child = self.start_child(_WORKER)
        self._children = {(False, False): child}
        what = f"paddle:{custom[0]}:{custom[1]}" if custom else name.partition("@")[0]
        super().__init__(name, what, python, child, settings)
        self.paddle_release = self.version if self._on_cpu else None

    def start_child(self, worker: str, *, pir: bool = False) -> Child:
        """A process of this release that runs `worker`, which takes `on_card` and `threads`."""
        environment = ENVIRONMENT | {"FLAGS_enable_pir_api": str(int(pir))}
        return Child(
            worker,
            self._setup,
            python=self.python,
            environment=environment,
            streams=self.settings.streams_stderr,
            forks=self._on_cpu,
        )

    def child_for(self, *, pir: bool, second: bool = False) -> Child:
        """Paddle chooses its IR on import. A `second` child can run beside the first."""
        if pir and self.version.startswith(("1.", "2.")):
            raise InputError(f"Paddle {self.version} cannot read PIR, which came with Paddle 3")
        if (pir, second) not in self._children:
            self._children[pir, second] = self.start_child(_WORKER, pir=pir)
        return self._children[pir, second]

    def close(self) -> None:
        for child in self._children.values():
            child.close()

    def dtypes(self, op: str) -> list[str]:
        rule = catalog.signature(op).rule
        return list(self.request("dtypes", op=(rule.runs_as or rule).op))

    def offers(self, kernel: Kernel) -> bool:
        return self.custom is None or any(map(self.dtypes, catalog.ops_of(kernel)))

    def undefined_outputs(self, call: Call) -> tuple[str, ...]:
        if call.mapping is None:
            return ()
        omitted = table.omitted(call, self.version) if self._on_cpu else ()
        return (*call.signature.ignored_outputs, *omitted)

    def run(self, call: Call, fill: int | None = None) -> dict[str, Array]:
        if self.custom is None:
            return self._run(call)
        if call.refusal is not None:
            raise UnsupportedError("a plug-in's kernels are given only valid calls")
        try:
            return self._run(call)
        except UnsupportedError:
            raise
        except InputError as error:
            # What Paddle refuses before it reaches the kernel says nothing about the plug-in.
            met = table.departures(call, self.version) if self.version in RELEASES else {}
            if rows := [row for row, does in met.items() if does.effect is Effect.REFUSES]:
                raise UnsupportedError(f"Paddle refuses this on the CPU too ({rows[0]})") from None
            if helper := re.search(r"no kernels which are registered in the (\w+)", str(error)):
                raise UnsupportedError(f"{self.custom[0]} has no {helper[1]} kernel") from None
            raise

    def _run(self, call: Call) -> dict[str, Array]:
        if not all(isinstance(array, np.ndarray) for array in call.inputs.values()):
            call.validated()
        arguments = self._arguments(call)
        is_valid, undefined = call.refusal is None, self.undefined_outputs(call)
        ours = _output_names(call)
        # Paddle's name for each output that the call produces.
        names = {
            name: theirs
            for name, theirs in zip(ours, arguments["outputs"], strict=False)
            if slot_of(name) not in undefined
            and (not is_valid or name in call.signature.to_legacy(call.outputs))
        }
        dtype = call.dtype.name if is_valid else None
        with self.child.lock:
            try:
                written = self.request("run", **arguments, dtype=dtype, wanted=list(names.values()))
            finally:
                if self.custom is None and table.may_stray(call, self.version):
                    self.child.stop()
        outputs = {name: written[theirs] for name, theirs in names.items() if theirs in written}
        if is_valid and call.dtype == np.uint16:
            return outputs
        return {s: x.view(BFLOAT16) if x.dtype == np.uint16 else x for s, x in outputs.items()}

    def backward(
        self, call: Call, upstream: Mapping[str, Array], varied: Collection[str]
    ) -> dict[str, Array]:
        """Paddle's own backward pass: the gradients of those `varied` inputs that it gives one."""
        if call.mapping is not None:
            arguments, dtype = self._arguments(call.validated()), call.dtype
        else:
            inputs = {name: as_paddle_keeps_it(array) for name, array in call.inputs.items()}
            arguments = {"op": call.op, "inputs": inputs, "attrs": call.attrs, "lod": call.lod}
            arguments["outputs"] = call.writes
            dtype = next((call.inputs[name].dtype for name in varied if name in inputs), FLOAT32)
        arguments["in_place"] = {
            output: name
            for output, name in arguments.get("in_place", {}).items()
            if output not in upstream
        }
        arriving = {name: as_paddle_keeps_it(array) for name, array in upstream.items()}
        with self.child.lock:
            try:
                found = self.request(
                    "backward", **arguments, dtype=dtype.name, upstream=arriving, varied=[*varied]
                )
            finally:
                if call.mapping is not None and table.may_stray(call, self.version):
                    self.child.stop()
        return {
            gradient_name(name): x.view(BFLOAT16) if x.dtype == np.uint16 else x
            for name, x in found.items()
        }

    def worker_call(self, call: Call) -> Mapping[str, Any]:
        return self._arguments(call.validated())

    def _arguments(self, call: Call) -> dict[str, Any]:
        """An invalid call is given to Paddle all the same."""
        rule, inputs = call.signature.rule, dict(call.inputs)
        if rule.fillers is not None and call.refusal is None:
            inputs = call.invoke(rule.fillers) | inputs
        op, outputs = rule.op, _output_names(call)
        if rule.runs_as is not None:
            theirs = catalog.signature_of(rule.runs_as)
            op, outputs = theirs.op, list(theirs.outputs)
            inputs = dict(zip(theirs.inputs, inputs.values(), strict=False))
        return {
            "op": op,
            "inputs": {name: as_paddle_keeps_it(array) for name, array in inputs.items()},
            "attrs": self._typed_attrs(call),
            "outputs": outputs,
            "forward": rule.forward,
            "lod": call.lod,
            "in_place": {**rule.in_place, **call.in_place},
            "held": {
                slot: call.signature.read_attrs[slot].type.is_list
                for slot in by_slot(inputs)
                if slot in call.signature.read_attrs
            },
        }

    def _typed_attrs(self, call: Call) -> dict[str, Any]:
        """Only those that were given, so that the defaults are Paddle's own."""
        signature = call.signature
        declared = signature.forward.get(self.version)
        attrs = {name: value for name, value in call.attrs.items() if name not in FRAMEWORK_ATTRS}
        if signature.rule.on_load and call.writes is not None and call.refusal is None:
            attrs |= call.invoke(signature.rule.on_load)
        for name in attrs.keys() & signature.read_attrs.keys():
            ours = signature.read_attrs[name].type
            theirs = AttrType(declared.attrs.get(name, ours.value)) if declared else ours
            with contextlib.suppress(InputError):
                for kind in (ours, theirs):
                    value = attributes.convert(name, attrs[name], kind)
                    attrs[name] = attributes.stored(value, kind)
        return attrs


def _output_names(call: Call) -> list[str]:
    """Each tensor of each slot that the op is given, those with a meaning first."""
    signature = call.signature
    produced = {} if call.refusal else signature.to_legacy(call.outputs)
    listed = by_slot(produced or call.writes or ())
    dispensable = {slot for each in signature.declared.values() for slot in each.optional}
    return [
        name
        for slot in (*signature.outputs, *signature.ignored_outputs)
        if call.writes is None or slot not in dispensable or slot in (*listed, *call.writes)
        for name in listed.get(slot, [f"{slot}.0" if slot in signature.lists else slot])
    ]


def as_paddle_keeps_it(array: Array) -> Array:
    return as_tensor(array).view(np.uint16) if array.dtype == BFLOAT16 else as_tensor(array)
