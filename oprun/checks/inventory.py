"""What the catalog holds, as plain data for `list` and `map`."""

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

from oprun import catalog
from oprun.checks.calls import random_calls
from oprun.core import attributes
from oprun.core.call import Call
from oprun.core.errors import InputError, KernelError, UnsupportedError
from oprun.core.kernel import Kernel
from oprun.core.rule import FRAMEWORK_ATTRS
from oprun.core.slots import gather
from oprun.core.tensors import DType, shape_text
from oprun.devices import open_device
from oprun.devices.base import Device
from oprun.sampling import Coverage, Draw

PROBES = 6
"""Calls that a device must skip to lack a dtype. They differ in their modes."""


def kernel_inventory(device_names: Sequence[str] = ()) -> list[dict[str, Any]]:
    """With devices named, only the kernels that one of them has."""
    kernels = catalog.kernels().values()
    found: dict[Kernel, dict[str, list[str]]] = {kernel: {} for kernel in kernels}
    for name in dict.fromkeys(device_names):
        with open_device(name) as device:
            for kernel in kernels:
                found[kernel][name] = [dtype.name for dtype in _dtypes_on(device, kernel)]
    for name in () if device_names else ("ref", "cpu", "gpu"):
        for kernel in kernels:
            found[kernel][name] = [dtype.name for dtype in catalog.dtypes(kernel, name)]
    return [
        {"kernel": kernel.name, "ops": catalog.ops_of(kernel), "dtypes": dtypes}
        for kernel, dtypes in found.items()
        if any(dtypes.values())
    ]


def _dtypes_on(device: Device, kernel: Kernel) -> list[DType]:
    ops = catalog.ops_of(kernel)
    if not ops or not device.offers(kernel):
        return []
    told = [device.dtypes(op) for op in ops]
    if None in told:
        return [dtype for dtype in kernel.dtypes if _takes(device, ops[0], dtype)]
    return [dtype for dtype in kernel.dtypes if any(dtype.name in (x or ()) for x in told)]


def _takes(device: Device, op: str, dtype: DType) -> bool:
    """A kernel that fails is there all the same; whether it is right is for the checks."""
    kernel, coverage = catalog.signature(op).kernel, Coverage()
    draws = (Draw(seed, 24, coverage, smooth=True) for seed in range(4 * PROBES))
    calls = (call for draw in draws for call in random_calls(catalog.forward_op(op), draw, dtype))
    for call in itertools.islice((call for call in calls if call.kernel is kernel), PROBES):
        with contextlib.suppress(UnsupportedError):
            with contextlib.suppress(KernelError):
                device.run(call)
            return True
    return False


def mapped_call(call: Call) -> dict[str, Any]:
    """The kernel's arguments in order. A call with no inputs may leave out any attribute."""
    signature, kernel = call.signature, call.kernel
    if call.inputs or (call.attrs and not kernel.inputs):
        tensors = call.tensors | gather(call.validated().outputs)
        values = call.shown_attrs
    else:
        try:
            signature.require_known_attrs(call.attrs)
            typed = signature.typed_attrs(call.attrs)
        except InputError as error:
            raise signature.explain(error) from None
        tensors = {}
        values = {a.name: attributes.stored(typed[a.name], a.type) for a in signature.attrs}

    def tensor(slot: str) -> dict[str, Any]:
        name = signature.kernel_names[slot]
        held = tensors.get(name)
        listed = held if isinstance(held, list) else [] if held is None else [held]
        value = ", ".join(f"{shape_text(x.shape)} {x.dtype}" for x in listed) or None
        facts = {"optional": name in kernel.optional, "list": name in kernel.lists}
        return {"legacy": slot, "name": name, **facts, "value": value}

    return {
        "op": signature.op,
        "kernel": kernel.name,
        "inputs": list(map(tensor, signature.inputs)),
        "attrs": [
            {
                "legacy": attr.name,
                "name": signature.kernel_names[attr.name],
                "type": attr.type.value,
                "default": attr.default,
                "value": values[attr.name],
                "held_in": list(signature.rule.held.get(attr.name, ())),
            }
            for attr in signature.attrs
        ],
        "outputs": list(map(tensor, signature.outputs)),
        "ignored": [
            *signature.rule.ignored_inputs,
            *signature.ignored_outputs,
            *signature.hints,
            *FRAMEWORK_ATTRS,
        ],
    }
