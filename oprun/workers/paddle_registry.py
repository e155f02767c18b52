"""What a Paddle release says of its own ops. Every call here is private to Paddle."""

from __future__ import annotations

import importlib
import re
from typing import Any

import paddle

fluid: Any = importlib.import_module("paddle.base" if hasattr(paddle, "base") else "paddle.fluid")
core: Any = fluid.core

_ATTR_TYPES = {0: "int", 1: "float32", 2: "string", 3: "ints", 6: "bool"}
_DTYPE_NAMES = {"float": "float32", "double": "float64", "int": "int32", "long": "int64"}


class Registry:
    def __init__(self, on_card: bool, threads: int) -> None:
        self._place = r"gpu|CUDAPlace" if on_card else r"cpu|CPUPlace"
        self._has_phi = hasattr(core, "_get_phi_kernel_name")
        if self._has_phi:
            self._kernels = core._get_registered_phi_kernels("function")
            self._ops = set(core.get_all_op_names())
        else:
            self._kernels = core._get_all_register_op_kernels()
            self._ops = set(self._kernels)

    def introduce(self) -> None:
        return None

    def has_op(self, op: str) -> bool:
        return op in self._ops

    def kernel(self, op: str) -> str:
        return str(core._get_phi_kernel_name(op)) if self._has_phi else op

    def dtypes(self, op: str) -> list[str]:
        """Those of the op's plain kernels."""
        keys = [
            key
            for key in self._kernels.get(self.kernel(op), [])
            if re.search(self._place, key, re.I)
        ]
        return sorted({_dtype_name(key) for key in keys if not re.search("DNN|STRIDED", key)})

    def describe(self, op: str, forward: str, slots: list[str]) -> dict[str, Any] | None:
        """None if there is no such op. A gradient op has the attributes of its `forward` op.

        Only dynamic mode can tell a signature, so this needs a process that runs no program.
        """
        if not self.has_op(op):
            return None
        protos = fluid.framework.OpProtoHolder.instance().op_proto_map
        extra = core.get_op_extra_attrs(forward) if self._has_phi else {}
        declared = protos.get(op)
        return {
            "kernel": self.kernel(op),
            "signature": _signature(op, slots) if self._has_phi else None,
            "slots": declared
            and [[slot.name for slot in side] for side in (declared.inputs, declared.outputs)],
            "attr_types": {
                attr.name: _ATTR_TYPES.get(attr.type, "other") for attr in protos[forward].attrs
            },
            "defaults": {**extra, **core.get_op_attrs_default_value(forward.encode())},
            "dtypes": self.dtypes(op),
        }


def _signature(op: str, slots: list[str]) -> Any:
    """Inputs, attributes and outputs by legacy name, in the kernel's order."""
    given = {slot: [paddle.zeros([1])] for slot in slots}
    return fluid.framework._dygraph_tracer()._get_kernel_signature(op, given, given, {})


def _dtype_name(key: str) -> str:
    """From `data_type[int64_t]:...` or `(CPU, Undefined(AnyLayout), int64)`."""
    name = re.findall(r"data_type\[(.+?)\]|(\w+)\)$", key)[0]
    bare = re.sub(r"^.*::|_t$", "", name[0] or name[1])
    return _DTYPE_NAMES.get(bare, bare)
