"""Ops that make a tensor from attributes or shapes, and those that copy or count."""

from typing import Any

from oprun.core import attributes
from oprun.core.attributes import AttrType
from oprun.core.call import Call
from oprun.core.rule import Rule
from oprun.sampling import Draw

TYPED_LISTS = {
    "bool": "bool_values",
    "int32": "int32_values",
    "int64": "int64_values",
    "float32": "fp32_values",
    "float64": "fp64_values",
}
"""Where assign_value kept its numbers before `values`, by dtype."""


def _fill_value(value: float, str_value: str) -> dict[str, Any]:
    """The text keeps every digit, and overrules the float32."""
    if not str_value:
        return {"value": attributes.convert("value", value, AttrType.FLOAT)}
    written = attributes.parse(str_value, AttrType.SCALAR)
    return {"value": attributes.convert("str_value", written, AttrType.SCALAR)}


def _as_text(draw: Draw, call: Call) -> Call:
    if not draw.flag("str_value"):
        return call
    text = str(call.attrs.get("value", 0.0))
    return call.replace(attrs={**call.attrs, "value": 7.0, "str_value": text})


def _listed_values(
    dtype: Any,
    values: Any,
    bool_values: Any,
    int32_values: Any,
    int64_values: Any,
    fp32_values: Any,
    fp64_values: Any,
) -> dict[str, Any]:
    lists = (bool_values, int32_values, int64_values, fp32_values, fp64_values)
    return {"values": values or dict(zip(TYPED_LISTS, lists, strict=True)).get(str(dtype), ())}


def _in_typed_list(draw: Draw, call: Call) -> Call:
    spelling = draw.pick("spelling", ("values", "typed", "both", "both"))
    name = TYPED_LISTS.get(call.dtype.name)
    if name is None or spelling == "values":
        return call
    numbers = [int(value) if isinstance(value, bool) else value for value in call["values"]]
    kept = {key: each for key, each in call.attrs.items() if key != "values" or spelling == "both"}
    return call.replace(attrs={**kept, name: numbers})


RULES = (
    Rule("shape"),
    Rule("assign"),
    Rule(
        "assign_value",
        derive=_listed_values,
        respell=_in_typed_list,
        ignored_inputs=("ValuesTensor",),
    ),
    Rule(
        "fill_constant",
        "full",
        held={"shape": ("ShapeTensor", "ShapeTensorList"), "value": ("ValueTensor",)},
        derive=_fill_value,
        respell=_as_text,
        ignored_attrs=("force_cpu", "place_type"),
    ),
    Rule("fill_any_like", "full_like", held={"value": ("value",)}),
    Rule(
        "fill_constant_batch_size_like",
        "full_batch_size_like",
        derive=_fill_value,
        respell=_as_text,
        ignored_attrs=("force_cpu",),
    ),
    Rule("range", "arange"),
    Rule("linspace", renames={"Num": "number"}, defaults={"dtype": -1}),
    Rule("increment", renames={"step": "value"}),
)
