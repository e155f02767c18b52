"""What the releases' activations make of NaN, infinities and huge values."""

import numpy as np

from oprun.core.call import Call
from oprun.core.declaration import FLUID, RELEASES, SINCE_PHI
from oprun.core.tensors import FLOAT32, FLOAT64, OPEN, Array, Tensor
from oprun.releases.rows import Behaviour, Effect, Maybe, Row, Trigger, computes

from .formulas import LOWEST_LOGIT

_VECTOR_BYTES = 32


def _in_blocks(x: Array, at_once: int = 1) -> Array:
    """Which elements a loop over vectors handles. The last few go one by one."""
    whole = x.size - x.size % (at_once * _VECTOR_BYTES // x.itemsize)
    return (np.arange(x.size) < whole).reshape(x.shape)


def _lost_nans(x: Array) -> Array:
    """The loop that takes four vectors at once keeps them, and the one after it does not."""
    return np.asarray(np.isnan(x) & _in_blocks(x) & ~_in_blocks(x, at_once=4))


def _is_along_rows(x: Tensor, axis: int) -> Maybe:
    if x.dtype != FLOAT32 or x.ndim == 0:
        return False
    length, *after = x.shape[axis:]
    if length < 8 or any(size not in (1, OPEN) for size in after):
        return False
    return None if OPEN in (length, *after) else True


@np.errstate(all="ignore")
def _without_nans_in_blocks(x: Array, axis: int) -> dict[str, Array]:
    """The search for the largest value skips every NaN but a first one."""
    rows = x.reshape(-1, x.shape[axis])
    largest = np.where(np.isnan(rows[:, :1]), np.nan, np.fmax.reduce(rows, 1, keepdims=True))
    shifted = np.maximum(rows - largest, LOWEST_LOGIT)
    is_lost = np.isnan(shifted) & _in_blocks(np.empty(x.shape[axis], x.dtype))
    return {"x": np.where(is_lost, LOWEST_LOGIT, shifted).reshape(x.shape)}


def _overflows(call: Call, x: Array) -> Array:
    """Where the product that is scaled down afterwards is infinite."""
    with np.errstate(all="ignore"):
        if call.kernel.name == "gelu":
            return np.asarray(np.isposinf(2 * x))
        return np.asarray(np.isinf(np.clip(x + call["offset"], 0, call["threshold"]) * x))


def _exp_overflows(x: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(np.isinf(np.exp(x)))


def _old_exp_overflows(x: Array) -> Array:
    """The vector code gives up a little early."""
    return np.asarray(_exp_overflows(x) | (_in_blocks(x) & (x.dtype == FLOAT32) & (x > 88.3762)))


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
        rewrite=lambda g, x: g.op("brelu", X=x, t_min=0.0, t_max=np.inf),
    ),
    Row(
        id="ACT17",
        title="sigmoid and tanh take NaN for -inf",
        kernels=("sigmoid", "tanh"),
        condition="X holds NaN in the last few whole blocks of 8 float32 values, or for sigmoid "
        "of 4 float64 values",
        when=lambda call: (
            call.dtype == FLOAT32 or (call.dtype == FLOAT64 and call.kernel.name == "sigmoid")
        ),
        when_values=lambda x: _lost_nans(x).any(),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(
            computes(
                FLUID,
                "returns 0 for sigmoid, and -1 for tanh",
                given=lambda x: {"x": np.where(_lost_nans(x), -np.inf, x)},
            ),
        ),
        no_rewrite="The old result hangs on the value's place among the processor's vectors.",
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
        no_rewrite="The old result hangs on the value's place among the processor's vectors.",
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
        rewrite=lambda g: g.again(threshold=40.0),
    ),
    Row(
        id="ACT20",
        title="elu with alpha 0 is NaN for large values",
        kernels=("elu",),
        condition="`alpha` is 0 and exp(x) overflows",
        when=lambda alpha: alpha == 0,
        when_values=lambda x: _old_exp_overflows(x).any(),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(
            computes(
                FLUID,
                "returns NaN",
                gives=lambda x, out: np.where(_old_exp_overflows(x), np.nan, out),
            ),
        ),
        no_rewrite="The old result hangs on the value's place among the processor's vectors.",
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
        condition="X is complex, and holds NaN or a value of a size above 40, or `beta` is 0",
        when=lambda x: x.dtype.kind == "c",
        when_values=lambda call, x: call.get("beta") == 0 or not (np.abs(x) <= 40).all(),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(Behaviour(SINCE_PHI, Effect.UNMODELLED, "may return NaN or 0"),),
    ),
    Row(
        id="ACT26",
        title="softmax takes NaN for the lowest logit",
        kernels=("softmax",),
        condition="X is float32, its rows lie along the last axis and have 8 values or more, and "
        "one holds NaN or inf, or only -inf",
        when=_is_along_rows,
        when_values=lambda x, axis: not np.isfinite(x.max(axis)).all(),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(
            computes(
                RELEASES,
                "takes -64 for an X - max(X) that is NaN, within whole blocks of 8",
                given=_without_nans_in_blocks,
            ),
        ),
        size="A row of 8 times -inf gives 0.125 throughout, and one of 9 gives NaN.",
    ),
)
