"""Ops that make a tensor from attributes or shapes."""

from typing import Any

from oprun.core import attributes
from oprun.core.attributes import AttrType
from oprun.core.call import Call
from oprun.core.rule import Rule
from oprun.sampling import Draw


def _fill_value(value: float, str_value: str) -> dict[str, Any]:
    """The text keeps every digit, and overrules the float32."""
    if not str_value:
        return {"value": attributes.convert("value", value, AttrType.FLOAT)}
    written = attributes.parse(str_value, AttrType.SCALAR)
    return {"value": attributes.convert("str_value", written, AttrType.SCALAR)}


def _as_text(draw: Draw, call: Call) -> Call:
    if not draw.flag("str_value"):
        return call
    return call.replace(attrs={**call.attrs, "value": 7.0, "str_value": str(call["value"])})


RULES = (
    Rule(
        "fill_constant",
        "full",
        held={"shape": ("ShapeTensor", "ShapeTensorList"), "value": ("ValueTensor",)},
        derive=_fill_value,
        respell=_as_text,
        ignored_attrs=("force_cpu", "place_type"),
    ),
)
