"""What the catalog holds, as plain data for `list` and `map`."""

from typing import Any

from oprun import attributes, catalog
from oprun.errors import InputError
from oprun.mapping import FRAMEWORK_ATTRS, LegacyCall
from oprun.tensors import Array, Meta, shape_text

_MODULES = {"ref": "reference", "cpu": "cpu", "gpu": "gpu"}


def kernel_inventory() -> list[dict[str, Any]]:
    return [
        {
            "kernel": name,
            "ops": catalog.names_of(name),
            "dtypes": {
                device: [dtype.name for dtype in catalog.dtypes(kernel, module)]
                for device, module in _MODULES.items()
            },
        }
        for name, kernel in catalog.kernels().items()
    ]


def mapped_call(legacy: LegacyCall) -> dict[str, Any]:
    """The kernel's arguments in order. A call with no inputs may leave out any attribute."""
    rule = catalog.rule(legacy.op, legacy.inputs)
    kernel = catalog.kernels()[rule.kernel]
    outputs = catalog.translate(legacy)[1].outputs if legacy.inputs else {}
    try:
        rule.require_known_attrs(legacy.attrs)
        values = {
            name: attributes.convert(name, legacy.attrs[name], attr_type)
            if name in legacy.attrs
            else default
            for name, attr_type, default in rule.attrs
        }
    except InputError as error:
        raise rule.explain(error) from None

    def tensor(slot: str, known: Array | Meta | None) -> dict[str, Any]:
        name = rule.kernel_names[slot]
        value = None if known is None else f"{shape_text(known.shape)} {known.dtype}"
        return {"legacy": slot, "name": name, "optional": name in kernel.optional, "value": value}

    return {
        "op": rule.op,
        "kernel": kernel.name,
        "inputs": [tensor(slot, legacy.inputs.get(slot)) for slot in rule.inputs],
        "attrs": [
            {
                "legacy": attr.name,
                "name": rule.kernel_names[attr.name],
                "type": attr.type.value,
                "default": attr.default,
                "value": values[attr.name],
            }
            for attr in rule.attrs
        ],
        "outputs": [tensor(slot, outputs.get(rule.kernel_names[slot])) for slot in rule.outputs],
        "ignored": [
            *rule.ignored_inputs,
            *rule.ignored_outputs,
            *rule.ignored_attrs,
            *FRAMEWORK_ATTRS,
        ],
    }
