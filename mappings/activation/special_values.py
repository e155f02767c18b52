"""What the releases' activations make of NaN, infinities and huge values."""

import numpy as np

from oprun.core.call import Call
from oprun.core.declaration import FLUID, RELEASES, SINCE_PHI
from oprun.core.tensors import FLOAT32, FLOAT64, Array
from oprun.releases.rows import Behaviour, Effect, Row, Trigger, computes

_VECTOR_BYTES = 32


def _in_blocks(x: Array) -> Array:
    """Which elements vector code handles. The last few go one by one."""
    whole = x.size - x.size % (_VECTOR_BYTES // x.itemsize)
    return (np.arange(x.size) < whole).reshape(x.shape)


def _overflows(call: Call, x: Array) -> Array:
    """Where the product that is scaled down afterwards is infinite."""
    with np.errstate(all="ignore"):
        if call.kernel.name == "gelu":
            return np.asarray(np.isposinf(2 * x))
        return np.asarray(np.isinf(np.clip(x + call["offset"], 0, call["threshold"]) * x))


def _exp_overflows(x: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(np.isinf(np.exp(x)))


def _softplus_overflows(x: Array, beta: float, threshold: float) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(_exp_overflows(beta * x) & (beta * x <= threshold))


ROWS = (
    Row(
        id="ACT1",
        title="relu turns NaN into 0",
        kernels=("relu",),
        condition="X holds NaN",
        when_values=lambda x: np.isnan(x).any(),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(computes(SINCE_PHI, "returns 0", gives=lambda x: np.fmax(x, 0)),),
        keep_old="Use `brelu` with `t_min` 0 and `t_max` inf.",
    ),
    Row(
        id="ACT17",
        title="sigmoid and tanh take NaN for -inf",
        kernels=("sigmoid", "tanh"),
        condition="X holds NaN in a whole block of 8 float32 values (for sigmoid, or 4 float64)",
        when=lambda call: (
            call.dtype == FLOAT32 or (call.dtype == FLOAT64 and call.kernel.name == "sigmoid")
        ),
        when_values=lambda x: (np.isnan(x) & _in_blocks(x)).any(),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(
            computes(
                FLUID,
                "returns 0 for sigmoid, and -1 for tanh",
                given=lambda x: {"x": np.where(np.isnan(x) & _in_blocks(x), -np.inf, x)},
            ),
        ),
        keep_old="Replace NaN by -inf first: where(x == x, x, -inf).",
    ),
    Row(
        id="ACT18",
        title="softplus of inf is NaN",
        kernels=("softplus",),
        condition="X holds inf, outside a whole block of 8 float32 values",
        when=lambda x: x.dtype.kind != "c",
        when_values=lambda x: (x == np.inf).any(),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(
            computes(
                FLUID,
                "returns NaN",
                gives=lambda x, out: np.where(
                    (x == np.inf) & ~(_in_blocks(x) & (x.dtype == FLOAT32)), np.nan, out
                ),
            ),
        ),
        keep_old="Add 0 * relu(x) to the result.",
    ),
    Row(
        id="ACT19",
        title="softplus overflows below a high threshold",
        kernels=("softplus",),
        condition="exp(beta * x) overflows for an x that is not beyond `threshold`",
        when=lambda x, threshold: (
            x.dtype.kind != "c" and threshold > (709 if x.dtype == FLOAT64 else 88)
        ),
        when_values=lambda x, beta, threshold: _softplus_overflows(x, beta, threshold).any(),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(
            computes(
                SINCE_PHI,
                "returns an infinity",
                gives=lambda x, beta, threshold, out: np.where(
                    _softplus_overflows(x, beta, threshold), out * np.inf, out
                ),
            ),
        ),
        keep_old="Set `threshold` to 40.",
    ),
    Row(
        id="ACT20",
        title="elu with alpha 0 is NaN for large values",
        kernels=("elu",),
        condition="`alpha` is 0 and exp(x) overflows",
        when=lambda alpha: alpha == 0,
        when_values=lambda x: _exp_overflows(x).any(),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(
            computes(
                FLUID, "returns NaN", gives=lambda x, out: np.where(_exp_overflows(x), np.nan, out)
            ),
        ),
        keep_old="Add 0 * exp(x) to the result.",
    ),
    Row(
        id="ACT21",
        title="leaky_relu with alpha 0 lets -inf through",
        kernels=("leaky_relu",),
        condition="`alpha` is 0 and X holds -inf",
        when=lambda alpha: alpha == 0,
        when_values=lambda x: (x == -np.inf).any(),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(
            computes(RELEASES, "returns -inf", gives=lambda x, out: np.where(x == -np.inf, x, out)),
        ),
    ),
    Row(
        id="ACT22",
        title="thresholded_relu of -inf is NaN",
        kernels=("thresholded_relu",),
        condition="X holds -inf",
        when_values=lambda x: (x == -np.inf).any(),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(
            computes(
                RELEASES,
                "multiplies it by 0",
                gives=lambda x, out: np.where(x == -np.inf, np.nan, out),
            ),
        ),
    ),
    Row(
        id="ACT23",
        title="gelu and hard_swish overflow before they scale down",
        kernels=("gelu", "hardswish"),
        condition="X is within a factor of 6 of its dtype's largest value; not with `approximate`",
        when=lambda call: call.dtype.kind != "c" and not call.get("approximate"),
        when_values=lambda call, x: _overflows(call, x).any(),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(
            computes(
                RELEASES,
                "returns an infinity",
                gives=lambda call, x, out: np.where(_overflows(call, x), out * np.inf, out),
            ),
        ),
    ),
    Row(
        id="ACT24",
        title="Complex division loses results far from 0",
        kernels=("sigmoid", "silu", "tanh", "softplus", "hardswish"),
        condition="X is complex, and holds NaN or a value of a size above 40",
        when=lambda x: x.dtype.kind == "c",
        when_values=lambda x: not (np.abs(x) <= 40).all(),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(Behaviour(SINCE_PHI, Effect.UNMODELLED, "may return NaN or 0"),),
    ),
)
