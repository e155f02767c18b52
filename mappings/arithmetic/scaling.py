"""Where the releases differ on scale, sum, cast and clip, and on rounding to half types."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from oprun.core.call import Call
from oprun.core.declaration import BEFORE_3, FLUID, SINCE_PHI, before, since
from oprun.core.tensors import (
    BFLOAT16,
    FLOAT32,
    HALVES,
    INDICES,
    OPEN,
    Array,
    DType,
    Tensor,
    dtypes,
)
from oprun.releases.rows import (
    Behaviour,
    Row,
    Trigger,
    computes,
    has_empty_input,
    refuses,
)

from ..machine_numbers import truncated

Narrow: TypeAlias = Callable[[Array, DType], Array]

_UNKNOWN_TO_FLUID = dtypes("bfloat16 complex64 complex128")


def _nearest(x: Array, half: DType) -> Array:
    return np.asarray(x, FLOAT32).astype(half)


def _result_dtype(call: Call) -> DType:
    return call.outputs["out"].dtype


def _rounds_to_half(call: Call) -> bool:
    is_copy = call.kernel.name == "cast" and call.dtype == _result_dtype(call)
    return _result_dtype(call) in HALVES and not is_copy


def _truncating(text: str, gives: Callable[..., Any]) -> tuple[Behaviour, ...]:
    """bfloat16 is rounded properly from 3.0 on, and float16 from 3.2."""
    return (
        computes(BEFORE_3, text, gives=gives),
        computes(
            before("3.2.2"), text, only=lambda call: _result_dtype(call) != BFLOAT16, gives=gives
        ),
    )


def _truncated_result(call: Call, out: Array) -> Array:
    if call.kernel.name == "cast":
        return truncated(call.with_args(out_dtype=FLOAT32).compute()["out"], out.dtype)
    return truncated(call.unrounded()["out"], out.dtype)


def _step_by_step(call: Call, narrow: Narrow) -> Array:
    def half(x: Any) -> Array:
        return narrow(x, call.dtype).astype(FLOAT32)

    if call.kernel.name == "add_n":
        total = functools.reduce(
            lambda so_far, x: half(so_far + half(x)), call["x"][1:], half(call.x)
        )
        return total.astype(call.dtype)
    x, scale, bias = half(call.x), half(call["scale"]), half(call["bias"])
    out = half(x * scale) + bias if call["bias_after_scale"] else half(x + bias) * scale
    return narrow(out, call.dtype)


def _in_float32(call: Call, narrow: Narrow) -> Array:
    return narrow(functools.reduce(np.add, (x.astype(FLOAT32) for x in call["x"])), call.dtype)


def _has_holder_of_another_dtype(call: Call) -> bool:
    holders = [x for slot, x in call.inputs.items() if slot in ("ScaleTensor", "Min", "Max")]
    return any(x.dtype != call.dtype for x in holders)


def _without_empty_parts(x: list[Tensor]) -> dict[str, Any]:
    return {"x": [part for part in x if 0 not in part.shape]}


def _has_some_empty_parts(x: list[Tensor]) -> bool:
    return {0 in part.shape for part in x} == {True, False}


def _empty_parts_lead(x: list[Tensor]) -> bool:
    is_full = [0 not in part.shape for part in x]
    return is_full == sorted(is_full)


ROWS = (
    Row(
        id="ARITH17",
        title="Results are cut off to a half type, not rounded",
        kernels=(
            *("cast", "subtract", "multiply", "elementwise_pow", "floor_divide"),
            *("exp", "log", "erf"),
        ),
        condition="the result is float16 or bfloat16, and a cast does not start from that dtype",
        when=_rounds_to_half,
        behaviours=_truncating("rounds toward zero", _truncated_result),
        size="one last place on half of the values: 0.1% in float16, 0.8% in bfloat16",
        no_rewrite="No op rounds toward zero. Accept the last place, or stay in float32.",
    ),
    Row(
        id="ARITH18",
        title="scale and sum round to a half type at every step",
        kernels=("scale", "add_n"),
        condition="X is float16 or bfloat16",
        when=lambda call: call.dtype in HALVES,
        trigger=Trigger.ROUNDING,
        behaviours=(
            computes(
                ("3.1.1",),
                "sums in float32, and rounds a float16 toward zero",
                only=lambda call: call.kernel.name == "add_n" and call.dtype != BFLOAT16,
                gives=lambda call: _in_float32(call, truncated),
            ),
            computes(
                since("3.1.1"),
                "sums in float32",
                only=lambda call: call.kernel.name == "add_n",
                gives=lambda call: _in_float32(call, _nearest),
            ),
            *_truncating(
                "rounds the attributes and each step toward zero",
                lambda call: _step_by_step(call, truncated),
            ),
            computes(
                SINCE_PHI,
                "rounds the attributes and each step",
                gives=lambda call: _step_by_step(call, _nearest),
            ),
        ),
        size="a last place or two of the largest term",
    ),
    Row(
        id="ARITH19",
        title="cast knows neither bfloat16 nor complex numbers",
        kernels=("cast",),
        condition="out_dtype is one of those",
        when=lambda out_dtype: out_dtype in _UNKNOWN_TO_FLUID,
        behaviours=(refuses(FLUID),),
    ),
    Row(
        id="ARITH20",
        title="A scale or a bound in a tensor must have X's dtype",
        kernels=("scale", "clip"),
        condition="ScaleTensor, Min or Max has another dtype than X",
        when=_has_holder_of_another_dtype,
        behaviours=(refuses(FLUID),),
    ),
    Row(
        id="ARITH21",
        title="clip refuses equal bounds",
        kernels=("clip",),
        condition="min equals max",
        when=lambda min, max: None if OPEN in (min, max) else min == max,
        behaviours=(refuses(FLUID),),
    ),
    Row(
        id="ARITH22",
        title="An upper bound that no integer reaches turns into the lowest",
        kernels=("clip",),
        condition="X holds integers, and max is past their range",
        when=lambda x, max: (
            x.dtype in INDICES and (None if max is OPEN else max > np.iinfo(x.dtype).max)
        ),
        behaviours=(
            computes(
                SINCE_PHI,
                "returns the lowest integer",
                only=lambda x, min: abs(min) >= 2 ** (8 * x.dtype.itemsize - 1),
                given=lambda: {"min": -np.inf, "max": -np.inf},
            ),
            refuses(SINCE_PHI),
        ),
    ),
    Row(
        id="ARITH23",
        title="sum passes over empty inputs",
        kernels=("add_n",),
        condition="some inputs have no elements, and others have",
        when=_has_some_empty_parts,
        trigger=Trigger.INVALID,
        behaviours=(
            computes(BEFORE_3, "adds up the others", given=_without_empty_parts),
            computes(
                since("3.0.0"),
                "adds up the others",
                only=_empty_parts_lead,
                given=_without_empty_parts,
            ),
        ),
        explanation="From 3.0 on, it raises an error unless the empty ones come first.",
        keep_old="Leave the empty inputs out.",
        rewrite=lambda g, x: g.again(X=_without_empty_parts(x)["x"]),
    ),
    Row(
        id="ARITH24",
        title="A sum of empty tensors is not empty",
        kernels=("add_n",),
        condition="no input has elements",
        when=has_empty_input,
        trigger=Trigger.EMPTY,
        behaviours=(
            refuses(FLUID),
            computes(
                ("2.6.2",),
                "returns a scalar 0",
                gives=lambda out: np.zeros((), out.dtype),
                shaped=lambda out: out.astype(out.dtype).reshape(()),
            ),
        ),
        no_rewrite="The old result's rank hangs on whether the inputs are empty, and no op's does "
        "now.",
    ),
    Row(
        id="ARITH25",
        title="sum does not take scalars beside tensors of shape [1]",
        kernels=("add_n",),
        condition="the inputs differ in rank",
        when=lambda x: len({part.ndim for part in x}) > 1,
        behaviours=(refuses(FLUID),),
    ),
)
