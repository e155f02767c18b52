"""What the catalog holds, as plain data for `list` and `map`."""

from typing import Any

from oprun import catalog
from oprun.core import attributes
from oprun.core.call import Call
from oprun.core.errors import InputError
from oprun.core.rule import FRAMEWORK_ATTRS
from oprun.core.slots import gather
from oprun.core.tensors import shape_text


def kernel_inventory() -> list[dict[str, Any]]:
    return [
        {
            "kernel": name,
            "ops": catalog.ops_of(kernel),
            "dtypes": {
                device: [dtype.name for dtype in catalog.dtypes(kernel, device)]
                for device in ("ref", "cpu", "gpu")
            },
        }
        for name, kernel in catalog.kernels().items()
    ]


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
