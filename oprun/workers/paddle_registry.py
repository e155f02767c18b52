"""What a Paddle release says of its own ops. Every call here is private to Paddle."""

from __future__ import annotations

import re
from typing import Any

import paddle

from .paddle_ops import core, fluid, has_op

_ATTR_TYPES = {0: "int", 1: "float32", 2: "string", 3: "ints", 6: "bool"}
_DTYPE_NAMES = {"float": "float32", "double": "float64", "int": "int32", "long": "int64"}


class Registry:
    """Stays in dynamic mode, which alone can tell a kernel's signature."""

    def __init__(self, on_card: bool, threads: int) -> None:
        self._place = r"gpu|CUDAPlace" if on_card else r"cpu|CPUPlace"

    def introduce(self) -> None:
        return None

    def describe(self, op: str, forward: str, slots: list[str]) -> dict[str, Any] | None:
        """None if there is no such op. A gradient op has the attributes of its `forward` op."""
        if not has_op(op):
            return None
        protos = fluid.framework.OpProtoHolder.instance().op_proto_map
        has_phi = hasattr(core, "_get_phi_kernel_name")
        extra = core.get_op_extra_attrs(forward) if has_phi else {}
        kernel = core._get_phi_kernel_name(op) if has_phi else None
        declared = protos.get(op)
        return {
            "kernel": kernel,
            "signature": _signature(op, slots) if has_phi else None,
            "slots": declared
            and [[slot.name for slot in side] for side in (declared.inputs, declared.outputs)],
            "attr_types": {
                attr.name: _ATTR_TYPES.get(attr.type, "other") for attr in protos[forward].attrs
            },
            "defaults": {**extra, **core.get_op_attrs_default_value(forward.encode())},
            "dtypes": self._dtypes(op, kernel),
        }

    def _dtypes(self, op: str, kernel: str | None) -> list[str]:
        if kernel is None:
            keys = core._get_all_register_op_kernels()[op]
        else:
            keys = core._get_registered_phi_kernels("function").get(kernel, [])
        return sorted(
            {
                _dtype_name(key)
                for key in keys
                if re.search(self._place, key, re.I) and not re.search("DNN|STRIDED", key)
            }
        )


def _signature(op: str, slots: list[str]) -> Any:
    """Inputs, attributes and outputs by legacy name, in the kernel's order."""
    given = {slot: [paddle.zeros([1])] for slot in slots}
    return fluid.framework._dygraph_tracer()._get_kernel_signature(op, given, given, {})


def _dtype_name(key: str) -> str:
    """From `data_type[int64_t]:...` or `(CPU, Undefined(AnyLayout), int64)`."""
    name = re.findall(r"data_type\[(.+?)\]|(\w+)\)$", key)[0]
    bare = re.sub(r"^.*::|_t$", "", name[0] or name[1])
    return _DTYPE_NAMES.get(bare, bare)
