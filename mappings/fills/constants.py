"""The ops that fill in given numbers, and shape and assign."""

import math
import re
from typing import Any

import numpy as np

from oprun.core import attributes
from oprun.core.attributes import AttrType
from oprun.core.call import Call
from oprun.core.declaration import BEFORE_3, FLUID, SINCE_3, SINCE_PHI, between
from oprun.core.rule import Rule
from oprun.core.tensors import FLOAT32, FLOAT64, FLOATS, HALVES, INT64, OPEN, DType
from oprun.releases.rewriting import NoRewriteError
from oprun.releases.rows import (
    Behaviour,
    Effect,
    Maybe,
    Row,
    Trigger,
    computes,
    has_empty_input,
    refuses,
)
from oprun.sampling import Draw

from ..building import Builder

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


CONSTANTS = ("full", "full_batch_size_like")


def _text(call: Call) -> str:
    """`str_value`, if it is what counts."""
    return "" if "ValueTensor" in call.inputs else str(call.attrs.get("str_value", ""))


def _spells_no_number(call: Call) -> bool:
    return re.search("inf|nan", _text(call).lower()) is not None


def _leading_digits(call: Call) -> int:
    digits = re.match(r"\s*[-+]?\d+", _text(call))
    return min(max(int(digits[0]), -(2**63)), 2**63 - 1) if digits else 0


def _int64_text_is_ambiguous(call: Call, value: float) -> bool:
    if call.dtype != INT64 or not _text(call) or not math.isfinite(value):
        return False
    return _leading_digits(call) != int(float(value))


def _toward_zero(value: Any, dtype: DType) -> float:
    """A half float made by dropping a float32's last bits."""
    single = np.array(value, FLOAT32)
    half = single.astype(dtype)
    if np.isfinite(half) and abs(float(half)) > abs(single):
        half = (half.view(np.uint16) - np.uint16(1)).view(dtype)
    return float(half)


def _cut(call: Call, value: float) -> dict[str, float]:
    return {"value": _toward_zero(value, call.dtype)}


def _rounds_away(call: Call, value: float) -> Maybe:
    if call.dtype not in HALVES:
        return False
    with np.errstate(over="ignore"):
        nearest = float(np.array(value).astype(call.dtype))
        return None if value is OPEN else abs(_toward_zero(value, call.dtype)) < abs(nearest)


def _overflows(call: Call, value: float) -> bool:
    if not math.isfinite(value) or call.dtype not in (*FLOATS[2:], "bool", "int32", "int64"):
        return False
    if call.dtype.kind == "b":
        return not 0 <= value <= 1
    info: Any = np.iinfo(call.dtype) if call.dtype.kind == "i" else np.finfo(call.dtype)
    return not float(info.min) <= value <= float(info.max)


def _has_empty_output(call: Call) -> Maybe:
    shape = call.outputs["out"].shape
    return True if 0 in shape else None if OPEN in shape else False


def _typed_list(call: Call) -> tuple[Any, ...]:
    return tuple(call.attrs.get(TYPED_LISTS.get(call.dtype.name, ""), ()))


def _lacks_values(call: Call) -> bool:
    """A saved op is spared, since the loader converts it."""
    return bool(call["values"]) and not call.attrs.get("values") and call.writes is None


def _lists_disagree(call: Call, values: tuple[Any, ...]) -> bool:
    dtype = call.dtype if call.dtype.kind in "iu" else FLOAT64
    with np.errstate(over="ignore"):
        ours, theirs = (
            np.array(each, dtype).astype(call.dtype) for each in (values, _typed_list(call))
        )
    return ours.tobytes() != theirs.tobytes() or call.dtype.name not in TYPED_LISTS


RULES = (
    Rule("shape"),
    Rule("assign"),
    Rule(
        "assign_value",
        derive=_listed_values,
        respell=_in_typed_list,
        on_load=lambda values: {"values": values},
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
)


def _filling(g: Builder, number: float) -> Any:
    return g.again(value=float(number), str_value=str(number))


def _in_two_parts(g: Builder, call: Call) -> Any:
    """float64 holds each of them exactly."""
    number = _leading_digits(call)
    return _filling(g, number - number % 2**32) + number % 2**32


def _as_cast(g: Builder, call: Call, value: float) -> Any:
    if call.dtype.kind == "i":
        raise NoRewriteError("the old result came from an undefined conversion")
    return _filling(g, 1 if call.dtype.kind == "b" else math.copysign(math.inf, value))


ROWS = (
    Row(
        id="FILL1",
        title="`str_value` came to spell infinity and NaN",
        kernels=CONSTANTS,
        condition="`str_value` is an infinity or NaN",
        when=_spells_no_number,
        behaviours=(
            computes(FLUID, "fills in 0", given=lambda: {"value": 0}),
            computes(
                SINCE_PHI,
                "fills in 0",
                only=lambda call: _text(call) not in ("inf", "-inf", "nan"),
                given=lambda: {"value": 0},
            ),
        ),
        explanation="Later releases read `inf`, `-inf` and `nan`, and no other spelling.",
        size="A mask of -inf was a mask of 0.",
        keep_old="Fill in 0.",
        rewrite=lambda g: _filling(g, 0),
    ),
    Row(
        id="FILL2",
        title="An int64 `str_value` came to pass through float64",
        kernels=CONSTANTS,
        condition="int64, and `str_value` has more than 53 bits or an exponent",
        when=_int64_text_is_ambiguous,
        behaviours=(
            computes(
                FLUID,
                "reads the leading digits exactly",
                given=lambda call: {"value": _leading_digits(call)},
            ),
            computes(
                SINCE_PHI, "rounds it to float64", given=lambda value: {"value": float(value)}
            ),
        ),
        size="The largest int64 becomes the lowest.",
        keep_old="Fill in the upper 32 bits, and add the lower ones.",
        rewrite=_in_two_parts,
    ),
    Row(
        id="FILL3",
        title="A half float came to be rounded, not cut",
        kernels=("full", "full_like"),
        condition="float16 or bfloat16, and the nearest value is further from 0",
        when=_rounds_away,
        trigger=Trigger.ROUNDING,
        behaviours=(
            computes(BEFORE_3, "rounds toward zero", given=_cut),
            computes(
                between("3.0.0", "3.1.1"),
                "rounds toward zero",
                only=lambda call: call.dtype == np.float16,
                given=_cut,
            ),
        ),
        size="One step: 0.3 in float16 is 0.2998, and later 0.30005.",
        keep_old="Fill in the old value itself, which both keep.",
    ),
    Row(
        id="FILL4",
        title="Early fill_constant does not cast its `ValueTensor`",
        kernels=("full",),
        condition="`ValueTensor` has another dtype than the output",
        when=lambda call: (
            "ValueTensor" in call.inputs and call.inputs["ValueTensor"].dtype != call.dtype
        ),
        behaviours=(refuses(FLUID),),
    ),
    Row(
        id="FILL5",
        title="Early fill_any_like takes only finite values",
        kernels=("full_like",),
        condition="`value` is an infinity or NaN",
        when=lambda value: None if value is OPEN else not math.isfinite(value),
        behaviours=(refuses(FLUID),),
    ),
    Row(
        id="FILL6",
        title="A batch's constant must now fit its dtype",
        kernels=("full_batch_size_like",),
        condition="`value` is finite, and beyond the dtype's range",
        when=_overflows,
        behaviours=(refuses(SINCE_PHI),),
        keep_old="Fill in what the cast gave: 1 for bool, and an infinity for a float.",
        rewrite=_as_cast,
    ),
    Row(
        id="FILL7",
        title="A constant for an empty batch takes the batch's whole shape",
        kernels=("full_batch_size_like",),
        condition="the output has no elements",
        when=_has_empty_output,
        trigger=Trigger.EMPTY,
        behaviours=(
            refuses(SINCE_3, only=lambda input: input.size > 0),
            computes(
                SINCE_3,
                "gives the input's shape",
                given=lambda input: {
                    "shape": input.shape,
                    "input_dim_idx": 0,
                    "output_dim_idx": 0,
                    "input_lod": (),
                },
            ),
        ),
        no_rewrite="fill_constant could take the batch size from shape, but not from the input's "
        "lod.",
    ),
    Row(
        id="FILL8",
        title="assign_value's typed lists became `values`",
        kernels=("assign_value",),
        condition="only a typed list such as `fp32_values` is given, in an op that is not loaded "
        "from a saved model",
        when=_lacks_values,
        about=tuple(TYPED_LISTS.values()),
        behaviours=(refuses(SINCE_3),),
        explanation="Paddle's loader converts the op in a saved model.",
        keep_old="Write the numbers in `values`.",
        rewrite=lambda g, values: g.again(values=list(values)),
    ),
    Row(
        id="FILL9",
        title="Early assign_value has no `values`",
        kernels=("assign_value",),
        condition="`values` is given, and the dtype's typed list does not say the same",
        when=_lists_disagree,
        about=("values",),
        behaviours=(
            refuses(BEFORE_3, only=lambda call: not _typed_list(call)),
            computes(
                BEFORE_3,
                "reads the typed list",
                given=lambda call: {"values": _typed_list(call)},
            ),
        ),
        keep_old="Copy the typed list to `values`.",
        rewrite=lambda g, call: g.again(values=list(_typed_list(call))),
    ),
    Row(
        id="FILL10",
        title="Early assign passes over an empty tensor",
        kernels=("assign",),
        condition="the input has no elements",
        when=has_empty_input,
        trigger=Trigger.EMPTY,
        behaviours=(Behaviour(FLUID, Effect.RETURNS_NOTHING, "leaves the output as it was"),),
        no_rewrite="It would take a branch around the op for empty tensors, and a rewrite has no "
        "branches.",
    ),
    Row(
        id="FILL18",
        title="`place_type` can ask for a card",
        kernels=("full",),
        condition="`place_type` is neither -1 nor 0",
        when=lambda call: call.hint("place_type") not in (-1, 0),
        behaviours=(refuses(SINCE_PHI, "raises an error in a CPU build"),),
        keep_old="Set `place_type` to -1.",
        rewrite=lambda g: g.again(place_type=-1),
    ),
)
