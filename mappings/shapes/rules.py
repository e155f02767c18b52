"""The legacy names of the shape ops."""

from typing import Any

import numpy as np

from oprun.core.call import Call
from oprun.core.rule import Rule
from oprun.core.slots import by_slot, flatten
from oprun.core.tensors import INT32, Shape
from oprun.sampling import Draw


def _axis_or_dims(axis: Shape | None, dims: Shape | None) -> dict[str, Any]:
    """`dims` is what 1.8 calls `axis`."""
    return {"axis": axis or dims or (dims if axis is None else axis)}


def _with_dims(draw: Draw, call: Call) -> Call:
    spelling = draw.pick("spelling", ("axis", "dims", "both", "both"))
    attrs = {**call.attrs, "dims": call["axis"]}
    attrs.pop({"axis": "dims", "dims": "axis", "both": ""}[spelling], None)
    return call.replace(attrs=attrs)


def _as_exported(draw: Draw, call: Call) -> Call:
    """Paddle's layers leave an attribute that a tensor holds at its default, or fill it with -1."""
    attrs, inputs, slots = dict(call.attrs), dict(call.inputs), by_slot(call.inputs)
    for name, holders in call.signature.held.items():
        holder = next((slot for slot in holders if slot in slots), None)
        if holder is None and name in holders and attrs.get(name) and draw.flag("variable", 6):
            inputs |= flatten({name: list(np.array(attrs.pop(name), INT32)[:, None])})
        elif holder is not None and not draw.flag("keep the attribute", 3):
            attrs.pop(name, None)
            if holder in call.signature.lists and name != "axes":
                attrs[name] = [-1] * len(slots[holder])
    return call.replace(attrs=attrs, inputs=inputs)


RULES = (
    Rule("reshape2", "reshape", held={"shape": ("ShapeTensor", "Shape")}, respell=_as_exported),
    Rule("flatten2"),
    Rule("flatten_contiguous_range", "flatten"),
    Rule("squeeze2", "squeeze", respell=_as_exported),
    Rule(
        "unsqueeze2",
        "unsqueeze",
        held={"axes": ("AxesTensor", "AxesTensorList")},
        respell=_as_exported,
    ),
    Rule("concat", held={"axis": ("AxisTensor",)}, respell=_as_exported),
    Rule(
        "split",
        held={"axis": ("AxisTensor",), "sections": ("SectionsTensorList",)},
        respell=_as_exported,
    ),
    Rule("stack", renames={"Y": "out"}),
    Rule("unstack", renames={"Y": "out"}),
    Rule("unbind"),
    Rule(
        "expand",
        "legacy_expand",
        held={"expand_times": ("ExpandTimes", "expand_times_tensor")},
        respell=_as_exported,
    ),
    Rule(
        "expand_v2",
        "expand",
        held={"shape": ("Shape", "expand_shapes_tensor")},
        respell=_as_exported,
    ),
    Rule("expand_as_v2", "expand_as"),
    Rule(
        "tile", held={"repeat_times": ("RepeatTimes", "repeat_times_tensor")}, respell=_as_exported
    ),
    Rule("flip", derive=_axis_or_dims, respell=_with_dims),
    Rule("roll", held={"shifts": ("ShiftsTensor",)}, derive=_axis_or_dims, respell=_with_dims),
    Rule("tril_triu"),
    Rule("meshgrid"),
)
