"""Runs the user's own kernels, and watches what they do besides returning a result."""

from __future__ import annotations

import functools
import importlib.util
import sys
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable

import numpy as np

from .base import Worker
from .dirty_memory import dirty_memory
from .wire import bytes_of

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
        self._rehearsal: tuple[Inputs, list[tuple[Array, int]]] | None = None

    def library(self) -> tuple[str, str]:
        return f"{self._path.name} with NumPy", np.__version__

    def introduce(self) -> dict[str, Any]:
        names = [name for name, value in vars(self._module).items() if callable(value)]
        return {**super().introduce(), "functions": names}

    def prepare(self, **call: Any) -> Callable[[], Any]:
        function = getattr(self._module, call["kernel"], None)
        if not callable(function):
            raise NotImplementedError(f"{self._path.name} has no function {call['kernel']}")
        inputs: dict[str, Any] = {}
        for name, array in call["inputs"].items():
            slot, is_listed, _ = name.partition(".")
            inputs[slot] = [*inputs.get(slot, ()), array] if is_listed else array
        return functools.partial(function, **inputs, **call["attrs"])

    def prepare_timed(self, **call: Any) -> Callable[[], Any]:
        """A view of an input is right, but has put off the work; so copying it is timed too."""
        work = self.prepare(**call)
        given = [x for x in call["inputs"].values() if x is not None]
        results = [x for x in _as_list(work()) if isinstance(x, np.ndarray)]
        if not any(np.may_share_memory(result, x) for result in results for x in given):
            return work
        return lambda: [np.array(x, order="C") for x in _as_list(work())]

    def rehearse(
        self, kernel: str, inputs: Inputs, attrs: dict[str, Any], fill: int | None, sizes: list[int]
    ) -> list[int] | None:
        """Make the next `run` the second call on these buffers. Its values differ from these.

        Returns checksums of the inputs and results after the call, or None if it raised.
        """
        self._rehearsal = None
        work = self.prepare(kernel=kernel, inputs=inputs, attrs=attrs)
        given = [x for x in inputs.values() if x is not None]
        forms = list(map(_form, given))
        try:
            with dirty_memory(fill, sizes):
                results = [np.asarray(x) for x in _as_list(work()) if isinstance(x, _RESULTS)]
        except Exception:
            return None  # what matters is how it fares on the real values
        if forms == list(map(_form, given)):
            own = [r for r in results if not any(np.may_share_memory(r, x) for x in given)]
            self._rehearsal = inputs, [(result, _checksum(result)) for result in own]
        return list(map(_checksum, (*given, *results)))

    def run(
        self, kernel: str, inputs: Inputs, attrs: dict[str, Any], fill: int | None, sizes: list[int]
    ) -> dict[str, Any]:
        buffers, earlier_results = self._rehearsal or (inputs, [])
        self._rehearsal = None
        for name, buffer in buffers.items():
            if buffer is not None and buffer is not inputs[name]:
                buffer[...] = inputs[name]
        watched = {name: (x.view(), _checksum(x)) for name, x in buffers.items() if x is not None}
        work = self.prepare(kernel=kernel, inputs=buffers, attrs=attrs)
        with dirty_memory(fill, sizes):
            returned = _as_list(work())
        for result in returned:
            if not (result is None or isinstance(result, _RESULTS)):
                kind = f"{type(result).__module__}.{type(result).__name__}"
                raise TypeError(f"{kernel} returned a {kind}, not a NumPy array")
        arrays = [np.asarray(result) for result in returned if result is not None]
        return {
            "outputs": [None if result is None else np.asarray(result) for result in returned],
            "changed_inputs": [name for name, watch in watched.items() if _changed(*watch)],
            "changed_earlier_result": any(_changed(*watch) for watch in earlier_results),
            "repeated_earlier_result": bool(earlier_results)
            and [checksum for _, checksum in earlier_results] == list(map(_checksum, arrays)),
        }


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
