"""A custom device. Paddle quietly runs on the CPU what its plug-in lacks, so that is skipped."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Callable, Iterable

import paddle

from .paddle_registry import Registry, core, fluid

_FLOATS = ("float16", "bfloat16", "float32", "float64")


class PlugIn:
    def __init__(self, kind: str, number: int, registry: Registry) -> None:
        if not hasattr(core, "get_available_custom_device"):
            raise RuntimeError(f"Paddle {paddle.__version__} has no custom devices")
        # A type with one device is listed without a number.
        found = [x if ":" in x else f"{x}:0" for x in core.get_available_custom_device() or ()]
        self.name = f"{kind}:{number}"
        if self.name not in found:
            has = f"it has {', '.join(found)}" if found else "it has loaded no plug-in"
            raise RuntimeError(
                f"Paddle finds no custom device {self.name}; {has}. CUSTOM_DEVICE_ROOT names the "
                "folder of a plug-in's library"
            )
        self.place = core.CustomPlace(kind, number)
        self._kind, self._registry = kind, registry

    def require_kernel(self, op: str, dtypes: Iterable[str]) -> None:
        """The floats among `dtypes` select the kernel. Where there are none, any of them may."""
        has = self._registry.dtypes(op)
        if not has:
            raise self._fallback(f"no {op} kernel")
        given = ["bfloat16" if dtype == "uint16" else dtype for dtype in dtypes]
        lacking = [dtype for dtype in given if dtype not in has]
        floats = [dtype for dtype in lacking if dtype in _FLOATS]
        if floats or (lacking and lacking == given):
            raise self._fallback(f"no {op} kernel for {(floats or lacking)[0]}")

    def require_kernels(self, encoded: bytes) -> None:
        """For each op of a serialized program that has a kernel at all."""
        for block in fluid.Program.parse_from_string(encoded).blocks:
            for op in block.ops:
                if op.type not in ("feed", "fetch") and op._has_kernel(op.type):
                    variables = map(block._var_recursive, op.input_arg_names or op.output_arg_names)
                    self.require_kernel(op.type, map(_dtype_name, variables))

    def require_model(self, path: str) -> None:
        if path.endswith(".json"):
            raise NotImplementedError("oprun cannot tell which ops of PIR fall back to the CPU")
        self.require_kernels(Path(path).read_bytes())

    def require_written_there(self, op: str, outputs: Iterable[Any]) -> None:
        """An op may pick another kernel than the one that is named after it."""
        places = [x._place() for x in outputs if x._is_initialized() and 0 not in x.shape()]
        if places and not any(place.is_custom_place() for place in places):
            raise self._fallback(f"no kernel for this call of {op}")

    def awaited(self, work: Callable[[], object]) -> Callable[[], None]:
        def to_its_end() -> None:
            work()
            core._synchronize_custom_device(self._kind, self.place.get_device_id())

        return to_its_end

    def _fallback(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"{self._kind} has {what}, so Paddle would fall back to the CPU")


def _dtype_name(variable: Any) -> str:
    return str(fluid.data_feeder.convert_dtype(variable.dtype))
