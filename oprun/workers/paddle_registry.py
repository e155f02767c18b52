"""What a Paddle release says of its own ops. Every call here is private to Paddle."""

from __future__ import annotations

import importlib
import re
from typing import Any

import paddle

fluid: Any = importlib.import_module("paddle.base" if hasattr(paddle, "base") else "paddle.fluid")
core: Any = fluid.core

_ATTR_TYPES = dict(enumerate(("int", "float32", "string", "ints", "float32s", "strings", "bool")))
_ATTR_TYPES.update({7: "bools", 9: "int64", 11: "int64s", 12: "float64s", 15: "float64"})
_ATTR_TYPES.update({16: "scalar", 17: "scalars"})
_DTYPE_NAMES = {"float": "float32", "double": "float64", "int": "int32", "long": "int64"}
_DTYPE_NAMES.update({"complex<float>": "complex64", "complex<double>": "complex128"})


class Registry:
    def __init__(self, on_card: bool, threads: int, custom: tuple[str, int] | None = None) -> None:
        self._place = r"gpu|CUDAPlace" if on_card else r"cpu|CPUPlace"
        if custom:
            self._place = rf"^\({custom[0]},|Place\({custom[0]}:"
        self._is_custom = bool(custom)
        self._has_phi = hasattr(core, "_get_phi_kernel_name")
        if self._has_phi:
            self._phi = core._get_registered_phi_kernels("all")
            self._fluid = core._get_all_register_op_kernels("fluid")
            self._ops = set(core.get_all_op_names())
        else:
            self._phi, self._fluid = {}, core._get_all_register_op_kernels()
            self._ops = set(self._fluid)

    def introduce(self) -> None:
        return None

    def has_op(self, op: str) -> bool:
        return op in self._ops

    def kernel(self, op: str) -> str:
        """The name of the op's phi kernel, or "" if it has none."""
        name = str(core._get_phi_kernel_name(op)) if self._has_phi else ""
        return name if name in self._phi else ""

    def dtypes(self, op: str) -> list[str]:
        """Those of the op's plain kernels."""
        keys = [*self._phi.get(self.kernel(op), []), *self._fluid.get(op, [])]
        if self._is_custom:
            # The op picks between the two, and a plug-in need not have both.
            keys += self._phi.get(f"{self.kernel(op)}_raw", [])
        here = [key for key in keys if re.search(self._place, key, re.I)]
        return sorted({_dtype_name(key) for key in here if not re.search("DNN|STRIDED", key)})

    def declaration(self, op: str) -> dict[str, Any] | None:
        """The fields of oprun's `Declaration`, or None if there is no such op."""
        if not self.has_op(op):
            return None
        found: dict[str, Any] = {"kernel": self.kernel(op), "dtypes": self.dtypes(op)}
        proto = fluid.framework.OpProtoHolder.instance().op_proto_map.get(op)
        if proto is not None:
            slots = [*proto.inputs, *proto.outputs]
            found.update(
                inputs=[slot.name for slot in proto.inputs],
                outputs=[slot.name for slot in proto.outputs],
                optional=[slot.name for slot in slots if slot.dispensable],
                lists=[slot.name for slot in slots if slot.duplicable],
                attrs={attr.name: _ATTR_TYPES.get(attr.type, "other") for attr in proto.attrs},
                held=[attr.name for attr in proto.attrs if getattr(attr, "support_tensor", False)],
                defaults=_plain(core.get_op_attrs_default_value(op.encode())),
                extra=_plain(core.get_op_extra_attrs(op) if self._has_phi else {}),
            )
        return found

    def runnable(self) -> tuple[list[str], list[str]]:
        """All the ops that are registered, and those that have a kernel."""
        with_kernel = {op for op, kernels in core._get_all_register_op_kernels().items() if kernels}
        if self._has_phi:
            with_kernel.update(core.get_all_op_names("phi"), core.get_all_op_names("fluid"))
            return sorted(self._ops), sorted(with_kernel)
        # Paddle 1 lists only its forward ops, but can be asked about any name.
        forward = [proto.type for proto in fluid.framework.get_all_op_protos()]
        names = {op + suffix for op in forward for suffix in ("", "_grad", "_grad2", "_grad_grad")}
        return sorted(filter(_is_registered, names | with_kernel)), sorted(with_kernel)

    def describe(self, op: str, forward: str, slots: list[str]) -> dict[str, Any] | None:
        """None if there is no such op. A gradient op has the attributes of its `forward` op.

        Only dynamic mode can tell a signature, so this needs a process that runs no program.
        """
        own, attrs = self.declaration(op), self.declaration(forward)
        if own is None or attrs is None:
            return None
        return {
            "kernel": own["kernel"],
            "signature": _signature(op, slots) if own["kernel"] else None,
            "slots": [own["inputs"], own["outputs"]] if "inputs" in own else None,
            "attr_types": attrs["attrs"],
            "defaults": {**attrs["extra"], **attrs["defaults"]},
            "dtypes": own["dtypes"],
        }


def _is_registered(op: str) -> bool:
    try:
        core.has_grad_op_maker(op)
    except core.EnforceNotMet:
        return False
    return True


def _plain(attrs: dict[str, Any]) -> dict[str, Any]:
    return {name: x.value() if hasattr(x, "value") else x for name, x in sorted(attrs.items())}


def _signature(op: str, slots: list[str]) -> Any:
    """Inputs, attributes and outputs by legacy name, in the kernel's order.

    None where Paddle cannot give one that is the same for all the op's calls.
    """
    given = {slot: [paddle.zeros([1])] for slot in slots}
    defaults = _plain(core.get_op_attrs_default_value(op.encode())) if "_grad" not in op else {}
    try:
        found = fluid.framework._dygraph_tracer()._get_kernel_signature(op, given, given, defaults)
    except Exception:
        return None
    return found if any(found) else None


def _dtype_name(key: str) -> str:
    """From `data_type[int64_t]:...` or `(CPU, Undefined(AnyLayout), int64)`."""
    name = re.findall(r"data_type\[(.+?)\]|(\w+)\)$", key)[0]
    bare = re.sub(r"^.*::|_t$", "", name[0] or name[1])
    return _DTYPE_NAMES.get(bare, bare)
