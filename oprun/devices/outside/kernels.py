"""Outside devices that are given the mapped call: kernel files, and every peer but Paddle."""

import difflib
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from oprun import catalog
from oprun.core.call import Call
from oprun.core.errors import (
    DeviceError,
    KernelError,
    MisbehaviourError,
    UnsupportedError,
)
from oprun.core.kernel import Kernel
from oprun.core.slots import flatten, gather
from oprun.core.tensors import BFLOAT16, FLOATS, OPEN, Array, widen
from oprun.devices.base import Settings
from oprun.devices.child import Child
from oprun.devices.outside.base import OutsideDevice

_LARGEST_REHEARSAL = 1 << 24
"""Bytes of input. A stale buffer shows at any size, so large calls are spared the rehearsal."""

_REPEATED = (
    "the call before had other values in the same buffers, and returned the same: "
    "is a stale result handed out?"
)


class KernelDevice(OutsideDevice):
    def worker_call(self, call: Call) -> Mapping[str, Any]:
        return self._arguments(call)

    def _arguments(self, call: Call) -> dict[str, Any]:
        if call.validated().dtype == BFLOAT16 and not self.child.introduction["bfloat16"]:
            raise UnsupportedError(f"bfloat16 needs the ml_dtypes package in {self.python}")
        attrs = {n: x.name if isinstance(x, np.dtype) else x for n, x in call.settings.items()}
        return {"kernel": call.kernel.name, "inputs": _by_tensor(call), "attrs": attrs}


class PeerDevice(KernelDevice):
    """A framework's own op for each kernel."""

    fills = (None,)

    def __init__(
        self, name: str, module: str, python: str, settings: Settings, *, on_card: bool
    ) -> None:
        self.on_card = on_card
        setup = {"on_card": on_card, "threads": settings.thread_count}
        child = Child(f".{module}_ops:Peer", setup, python=python, streams=settings.streams_stderr)
        super().__init__(name, name.partition("@")[0], python, child, settings)

    def offers(self, kernel: Kernel) -> bool:
        return catalog.is_tuned(kernel)

    def run(self, call: Call, fill: int | None = None) -> dict[str, Array]:
        return _by_slot(call, self.request("run", **self._arguments(call)))


class KernelFileDevice(KernelDevice):
    """The functions of a Python file, each named after the kernel that it implements."""

    def __init__(self, name: str, path: Path, python: str, settings: Settings) -> None:
        path = path.expanduser()
        if not path.is_file():
            raise DeviceError(f"there is no file {path}")
        threads = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS") if settings.threads else ()
        child = Child(
            ".kernel_file:KernelFile",
            {"path": str(path.absolute())},
            python=python,
            environment=dict.fromkeys(threads, str(settings.threads)),
            show_prints=True,
            streams=settings.streams_stderr,
        )
        super().__init__(name, str(path.resolve()), python, child, settings)
        self._put_off = False
        """The last run went without its rehearsal, so the next one gets it."""

    def _arguments(self, call: Call) -> dict[str, Any]:
        arguments = super()._arguments(call)
        parameters = self.child.introduction["functions"].get(call.kernel.name)
        if parameters and (asked := _asked_for(call, arguments["attrs"], **parameters)):
            arguments["asked"] = asked
        return arguments

    def run(self, call: Call, fill: int | None = None) -> dict[str, Array]:
        arguments = self._arguments(call)
        sizes = [meta.nbytes for meta in call.outputs.values() if OPEN not in meta.shape]
        arguments |= {"fill": fill, "sizes": sizes}
        input_bytes = sum(x.nbytes for x in flatten(call.tensors).values())
        with self.child.lock:
            put_off, self._put_off = self._put_off, False
            if (fill == self.fills[0] or put_off) and input_bytes <= _LARGEST_REHEARSAL:
                steady = self._rehearse(arguments | {"inputs": _other_values(call)})
                if fill == self.fills[0] and not steady:
                    # Nothing judges a rehearsal, so it would hide a kernel that is wrong only the
                    # first time, as when it tunes itself. Let the real call come first.
                    self.child.stop()
                    self._put_off = True
            reply = self.request("run", **arguments)
        outputs = _by_slot(call, reply["outputs"])
        suspect = reply["repeated_earlier_result"] and any(map(_would_double, outputs.values()))
        self.remarks = (_REPEATED,) if suspect else ()
        found = {}
        if reply["overruns"]:
            places = (f"{how} {_array_text(call, which)}" for how, which in reply["overruns"])
            found["overrun"] = f"the kernel wrote up to {', and '.join(places)}"
        if reply["changed_inputs"]:
            slots = ", ".join(call.signature.to_legacy(dict.fromkeys(reply["changed_inputs"])))
            found["input-modified"] = f"the kernel changed its input {slots}"
        if found:
            error = MisbehaviourError("; ".join(found.values()), *found)
            error.outputs = outputs
            raise error
        if reply["changed_earlier_result"]:
            raise MisbehaviourError(
                "the kernel overwrote the result of the call before; return a new array each time"
            )
        return outputs

    def offers(self, kernel: Kernel) -> bool:
        return kernel.name in (*self.child.introduction["functions"], *self._near_misses)

    def request(self, method: str, **arguments: Any) -> Any:
        try:
            return super().request(method, **arguments)
        except UnsupportedError as error:
            if (kernel := arguments.get("kernel")) in self._near_misses:
                hint = f"it has {self._near_misses[kernel]}: did you mean {kernel}?"
                raise UnsupportedError(f"{error}; {hint}") from None
            raise

    @functools.cached_property
    def _near_misses(self) -> dict[str, str]:
        """For a kernel that the file lacks, the function whose name is nearly that kernel's."""
        functions, kernels = self.child.introduction["functions"], catalog.kernels()
        meanings = {op: rules[0].kernel or op for op, rules in catalog.rules().items()}
        meanings |= {name: name for name in kernels}
        return {
            meanings[nearest]: name
            for name in functions
            if name not in kernels
            for nearest in difflib.get_close_matches(name.lower(), meanings, n=1, cutoff=0.8)
            if meanings[nearest] not in functions
        }

    def _rehearse(self, arguments: Mapping[str, Any]) -> bool:
        """Two calls on other values, so that a stale result shows. Whether they went alike."""
        return bool(self.request("rehearse", **arguments) == self.request("rehearse", **arguments))


def _by_tensor(call: Call) -> dict[str, Array | None]:
    """A list's tensors go as `x.0` and `x.1`, and an absent input as None."""
    return {
        name: tensor
        for slot, held in call.tensors.items()
        for name, tensor in (flatten({slot: held}) or {slot: None}).items()
    }


def _asked_for(
    call: Call, attrs: Mapping[str, Any], required: list[str], taken: list[str] | None
) -> dict[str, Any] | None:
    """A function asks for its outputs, or for `resolved`, by a parameter that has no default."""
    kernel = call.kernel
    more = {*required} & {*kernel.outputs, "resolved"} - call.args.keys()
    if not more:
        return None
    outputs: dict[str, Any] = {}
    if more != {"resolved"}:
        if lacking := [name for name in kernel.outputs if name not in more]:
            raise KernelError(f"{kernel.name} asks for some outputs, so it must take {lacking[0]}")
        if any(OPEN in meta.shape for meta in call.outputs.values()):
            raise KernelError(f"{kernel.name} must return its outputs: their size is in the data")
        forms = {name: (meta.shape, meta.dtype.name) for name, meta in call.outputs.items()}
        outputs = {name: forms.get(name) for name in _result_names(call)}
    resolved = None
    if "resolved" in more:
        if kernel.resolve is None:
            raise KernelError(f"oprun resolves no attribute of {kernel.name}; drop `resolved`")
        resolved = {**attrs, **call.invoke(kernel.resolve)}
    left_out = [] if taken is None else [name for name in call.args if name not in taken]
    return {"outputs": outputs, "resolved": resolved, "left_out": left_out}


def _array_text(call: Call, which: str | None) -> str:
    """`which` is an input's name, or the place of a result."""
    if which is None:
        return "an array that it allocated"
    name = _result_names(call)[int(which)] if which.isdigit() else which
    return next(iter(call.signature.to_legacy({name: None})))


def _result_names(call: Call) -> list[str]:
    """In the order in which a function returns them. Lists come spread out."""
    return [
        name
        for output in call.kernel.outputs
        for name in [n for n in call.outputs if n.startswith(f"{output}.")] or [output]
    ]


def _by_slot(call: Call, returned: Sequence[Array | None]) -> dict[str, Array]:
    """Those of the signature's outputs that this call produces."""
    kernel, names = call.kernel, _result_names(call)
    count = sum(array is not None for array in returned)
    if len(returned) > len(names) or not count:
        raise KernelError(
            f"{kernel.name} returned {count} arrays, but must return {', '.join(names)}"
        )
    named = zip(names, returned, strict=False)
    return call.signature.to_legacy({n: x for n, x in named if x is not None and n in call.outputs})


def _would_double(array: Array) -> bool:
    """The largest float and its like are where a maximum starts, whatever the values."""
    is_ordinary = np.isfinite(array) & (array != 0)
    if array.dtype in FLOATS:
        is_ordinary &= np.abs(widen(array)) < np.finfo(np.float32).max
    return bool(is_ordinary.any())


def _other_values(call: Call) -> dict[str, Array | None]:
    """Inputs as valid as the call's, with outputs of the same shapes."""
    inputs = _by_tensor(call)
    unread = call.invoke(call.kernel.unread) if call.kernel.unread else ()
    for place, (name, x) in enumerate(flatten(call.tensors).items()):
        if place == 0 or x.dtype in FLOATS or name.endswith("_grad"):
            with np.errstate(all="ignore"):
                other = np.asarray(~x if x.dtype == bool else x + x)
        elif name not in unread:
            # Moved up one place, indices stay in range, and ids stay sorted and end as they did.
            other = np.concatenate([x.ravel()[1:], x.ravel()[-1:]]).reshape(x.shape)
        else:
            continue
        changed = call.with_args(**gather(inputs | {name: other}))
        if changed.refusal is None and changed.outputs == call.outputs:
            inputs[name] = other
    return inputs
