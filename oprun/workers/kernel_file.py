"""Runs the user's own kernels, and watches what they do besides returning a result."""

from __future__ import annotations

import functools
import importlib.util
import inspect
import sys
import zlib
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Callable

import numpy as np

from .base import Worker
from .dirty_memory import dirty_memory
from .guards import GuardedHeap, GuardedInputs
from .wire import bytes_of, dtype_named

if TYPE_CHECKING:
    from .wire import Array

    Inputs = dict[str, Array | None]

_RESULTS = (np.ndarray, np.generic)


class KernelFile(Worker):
    def __init__(self, path: str) -> None:
        self._path = Path(path)
        # As for a script, the modules beside it can be imported. They come last, so that a
        # file called torch.py can still import torch.
        sys.path.append(str(self._path.parent))
        spec = importlib.util.spec_from_file_location("oprun_kernel_file", path)
        assert spec is not None and spec.loader is not None
        self._module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        # Not the loader: its cache misses an edit of the same length within the same second.
        exec(compile(self._path.read_bytes(), path, "exec", dont_inherit=True), vars(self._module))
        self._rehearsal: tuple[GuardedInputs, list[tuple[Array, int]]] | None = None

    def library(self) -> tuple[str, str]:
        return f"{self._path.name} with NumPy", np.__version__

    def introduce(self) -> dict[str, Any]:
        functions = {name: x for name, x in vars(self._module).items() if callable(x)}
        asks = {name: _parameters(function) for name, function in functions.items()}
        return {**super().introduce(), "functions": asks}

    def prepare(self, **call: Any) -> Callable[[], Any]:
        """`asked` is for a function that asks for more than the call: see `KernelFileDevice`."""
        function = getattr(self._module, call["kernel"], None)
        if not callable(function):
            raise NotImplementedError(f"{self._path.name} has no function {call['kernel']}")
        arguments = {**_gathered(call["inputs"]), **call["attrs"]}
        asked = call.get("asked")
        if asked is None:
            return functools.partial(function, **arguments)
        arguments = {name: x for name, x in arguments.items() if name not in asked["left_out"]}
        if asked["resolved"] is not None:
            arguments["resolved"] = SimpleNamespace(**asked["resolved"])
        if not asked["outputs"]:
            return functools.partial(function, **arguments)

        def work() -> list[Any]:
            outputs = {
                name: form and np.empty(form[0], dtype_named(form[1]))
                for name, form in asked["outputs"].items()
            }
            function(**arguments, **_gathered(outputs))
            return list(outputs.values())

        return work

    def prepare_timed(self, **call: Any) -> Callable[[], Any]:
        """A view of an input is right, but has put off the work; so copying it is timed too."""
        work = self.prepare(**call)
        given = [x for x in call["inputs"].values() if x is not None]
        results = [x for x in _as_list(work()) if isinstance(x, np.ndarray)]
        if not any(np.may_share_memory(result, x) for result in results for x in given):
            return work
        return lambda: [np.array(x, order="C") for x in _as_list(work())]

    def rehearse(
        self, inputs: Inputs, fill: int | None, sizes: list[int], **call: Any
    ) -> list[int] | None:
        """Make the next `run` the second call on these buffers. Its values differ from these.

        Returns checksums of the inputs and results after the call, or None if it raised.
        """
        self._rehearsal = None
        buffers = GuardedInputs(inputs)
        work = self.prepare(inputs=buffers.arrays, **call)
        given = [x for x in buffers.arrays.values() if x is not None]
        forms = list(map(_form, given))
        try:
            with dirty_memory(fill, sizes), GuardedHeap(fill, sum(sizes)).serving():
                returned = _as_list(work())
        except Exception:
            return None  # what matters is how it fares on the real values
        results = [np.asarray(x) for x in returned if isinstance(x, _RESULTS)]
        if forms == list(map(_form, given)):
            own = [r for r in results if not any(np.may_share_memory(r, x) for x in given)]
            self._rehearsal = buffers, [(result, _checksum(result)) for result in own]
        return list(map(_checksum, (*given, *results)))

    def run(
        self, inputs: Inputs, fill: int | None, sizes: list[int], **call: Any
    ) -> dict[str, Any]:
        buffers, earlier_results = self._rehearsal or (GuardedInputs(inputs), [])
        given = {name: x for name, x in buffers.arrays.items() if x is not None}
        for name, buffer in given.items() if self._rehearsal else ():
            buffer[...] = inputs[name]
        self._rehearsal = None
        watched = {name: (x.view(), _checksum(x)) for name, x in given.items()}
        work, heap = self.prepare(inputs=buffers.arrays, **call), GuardedHeap(fill, sum(sizes))
        with dirty_memory(fill, sizes), heap.serving():
            returned = _as_list(work())
        for result in returned:
            if not (result is None or isinstance(result, _RESULTS)):
                kind = f"{type(result).__module__}.{type(result).__name__}"
                raise TypeError(f"{call['kernel']} returned a {kind}, not a NumPy array")
        arrays = {str(at): np.asarray(x) for at, x in enumerate(returned) if x is not None}
        return {
            "outputs": [arrays.get(str(at)) for at in range(len(returned))],
            # Each with an input's name, a result's place, or None for another array.
            "overruns": [*buffers.overruns(), *heap.overruns(arrays)],
            "changed_inputs": [name for name, watch in watched.items() if _changed(*watch)],
            "changed_earlier_result": any(_changed(*watch) for watch in earlier_results),
            "repeated_earlier_result": bool(earlier_results)
            and [total for _, total in earlier_results] == list(map(_checksum, arrays.values())),
        }


def _parameters(function: Callable[..., Any]) -> dict[str, Any]:
    """Those that must be given, and all that may be: None if it takes any keyword."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # a function in C need not tell
        return {"required": [], "taken": None}
    named = [p for p in found if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    return {
        "required": [p.name for p in named if p.default is p.empty],
        "taken": None if any(p.kind is p.VAR_KEYWORD for p in found) else [p.name for p in named],
    }


def _gathered(tensors: dict[str, Any]) -> dict[str, Any]:
    """With `x.0` and `x.1` as the list `x`."""
    slots: dict[str, Any] = {}
    for name, array in tensors.items():
        slot, is_listed, _ = name.partition(".")
        slots[slot] = [*slots.get(slot, ()), array] if is_listed else array
    return slots


def _as_list(returned: Any) -> list[Any]:
    """With the tensors of an output that is a list spread out."""
    if not isinstance(returned, (tuple, list)):
        return [returned]
    is_listed = [isinstance(x, list) and all(isinstance(y, _RESULTS) for y in x) for x in returned]
    return [y for x, listed in zip(returned, is_listed) for y in (x if listed else [x])]


def _form(array: Array) -> object:
    """What a kernel can change about an input, so that its buffer cannot be filled again."""
    return array.shape, array.dtype, array.flags.writeable


def _changed(array: Array, checksum: int) -> bool:
    return _checksum(array) != checksum


def _checksum(array: Array) -> int:
    if array.dtype.hasobject:
        return 0
    return zlib.crc32(bytes_of(np.ascontiguousarray(array)).data)
