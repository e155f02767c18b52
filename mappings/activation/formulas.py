"""Where a release's activation follows another formula, or refuses a shape."""

import math
from typing import Any

import numpy as np

from oprun.core.call import Call
from oprun.core.declaration import FLUID, RELEASES, SINCE_PHI
from oprun.core.tensors import FLOAT64, HALVES, OPEN, Array, Tensor, accumulator, widen
from oprun.core.tolerance import Tolerance, rounding_error
from oprun.releases.rewriting import Value
from oprun.releases.rows import (
    Behaviour,
    Effect,
    Maybe,
    Row,
    Trigger,
    any_of,
    computes,
    refuses,
)

from ..building import Builder

_HARD_SWISH = {"threshold": 6.0, "scale": 6.0, "offset": 3.0}
LOWEST_LOGIT = -64


def _bends_early(x: Tensor, threshold: float) -> bool:
    """Whether exp(x) and softplus(x) still differ by more than a rounding at -threshold."""
    return bool(threshold < -math.log(np.finfo(accumulator(x.dtype)).eps) / 2)


def _one_sided_mish(call: Call, x: Array, threshold: float) -> Array:
    unbent = call.with_args(threshold=math.inf).compute()["out"]
    return np.where(x > threshold, x * np.tanh(x), unbent)


def _shifted(x: Array, axis: int) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(x - x.max(axis, keepdims=True, initial=-np.inf))


@np.errstate(all="ignore")
def _has_low_logits(x: Array, axis: int) -> bool:
    return bool((_shifted(x, axis) < LOWEST_LOGIT).any())


def _clipped(x: Array, axis: int) -> dict[str, Array]:
    """A row that has no finite largest value is left as it is."""
    shifted = _shifted(x, axis)
    is_spoilt = np.isnan(shifted).any(axis, keepdims=True)
    return {"x": np.where(is_spoilt, x, np.maximum(shifted, LOWEST_LOGIT))}


def _is_empty(*sizes: int) -> Maybe:
    return any_of(None if size is OPEN else size == 0 for size in sizes)


def _is_long(x: Tensor, axis: int) -> Maybe:
    length = x.shape[axis] if x.ndim else 1
    return None if length is OPEN else length > 128


def _drift(x: Array, axis: int, call: Call) -> Tolerance:
    out = np.abs(call.unrounded()["out"])
    roundings = x.shape[axis] / 2
    if call.kernel.name == "softmax":
        return Tolerance(rounding_error(x.dtype, roundings, out))
    return Tolerance(rounding_error(x.dtype, 1, roundings + out))


def _as_in_complex64(call: Call, x: Array) -> Any:
    assert callable(call.kernel.tolerance)
    return call.with_args(x=x.astype(np.complex64)).invoke(call.kernel.tolerance)


def _two_sided_mish(g: Builder, x: Value, threshold: float) -> Any:
    if threshold <= 0:
        return g.again(threshold=20.0)
    # exp itself never falls to 0 (FUNC5), but the square of exp(x / 2) does.
    root = g.op("exp", X=x / 2)
    return g.where(x < -threshold, x * g.op("tanh", X=root * root), g.again())


ROWS = (
    Row(
        id="ACT2",
        title="relu6 ignores its threshold",
        kernels=("relu6",),
        condition="`threshold` is not 6",
        when=lambda threshold: threshold != 6,
        trigger=Trigger.VALUES,
        behaviours=(computes(SINCE_PHI, "clips at 6", given=lambda: {"threshold": 6.0}),),
        size="With `threshold` 2, an input of 3 gives 3 in place of 2.",
        keep_old="Use `brelu` with `t_min` 0 and `t_max` the threshold.",
        rewrite=lambda g, x, threshold: g.op("brelu", X=x, t_min=0.0, t_max=threshold),
        about=("threshold",),
    ),
    Row(
        id="ACT3",
        title="hard_swish ignores its attributes",
        kernels=("hardswish",),
        condition="`threshold`, `scale` and `offset` are not 6, 6 and 3",
        when=lambda **attrs: attrs != _HARD_SWISH,
        behaviours=(computes(SINCE_PHI, "takes 6, 6 and 3", given=lambda: _HARD_SWISH),),
        size="With 4, 4 and 2, an input of 1 gives 0.667 in place of 0.75.",
        keep_old="Spell it out: x * brelu(x + offset, 0, threshold) / scale.",
        rewrite=lambda g, x, threshold, scale, offset: (
            x * g.op("brelu", X=x + offset, t_min=0.0, t_max=threshold) / scale
        ),
    ),
    Row(
        id="ACT4",
        title="swish ignores beta",
        kernels=("swish",),
        condition="`beta` is not 1",
        when=lambda beta: beta != 1,
        behaviours=(computes(SINCE_PHI, "takes it to be 1", given=lambda: {"beta": 1.0}),),
        size="With `beta` 2, an input of 1 gives 0.731 in place of 0.881.",
        keep_old="Spell it out: x * sigmoid(beta * x).",
        about=("beta",),
        rewrite=lambda g, x, beta: x * g.op("sigmoid", X=x * beta),
    ),
    Row(
        id="ACT5",
        title="leaky_relu with a slope above 1 scales the wrong side",
        kernels=("leaky_relu",),
        condition="`alpha` is above 1",
        when=lambda alpha: alpha > 1,
        behaviours=(
            computes(
                FLUID, "returns max(x, alpha * x)", gives=lambda x, alpha: np.maximum(x, alpha * x)
            ),
        ),
        size="With `alpha` 1.5, [-2, 2] gives [-2, 3] in place of [-3, 2].",
        keep_old="Use `elementwise_max` of x and alpha * x.",
        rewrite=lambda g, x, alpha: g.binary("max", x, x * alpha),
    ),
    Row(
        id="ACT6",
        title="elu with a negative alpha bends the wrong side",
        kernels=("elu",),
        condition="`alpha` is below 0",
        when=lambda alpha: alpha < 0,
        behaviours=(
            computes(
                FLUID,
                "returns max(x, 0) + min(alpha * (exp(x) - 1), 0)",
                gives=lambda x, alpha: np.maximum(x, 0) + np.minimum(alpha * (np.exp(x) - 1), 0),
                tolerance=lambda x, alpha: Tolerance(
                    rounding_error(x.dtype, 4, np.abs(alpha * np.exp(widen(x))))
                ),
            ),
        ),
        size="With `alpha` -1, [-1, 1] gives [0, -0.718] in place of [0.632, 1].",
        keep_old="Spell it out: 0 `where` x is negative, and else x + alpha * (exp(x) - 1).",
        rewrite=lambda g, x, alpha: g.where(x < 0, 0, x + (g.op("exp", X=x) - 1) * alpha),
    ),
    Row(
        id="ACT7",
        title="mish applies its threshold on one side only, and 0 does not turn it off",
        kernels=("mish",),
        condition="`threshold` is below 8 (in float64, 18)",
        when=_bends_early,
        trigger=Trigger.VALUES,
        behaviours=(
            computes(
                SINCE_PHI,
                "returns x * tanh(x) above the threshold, and the plain formula elsewhere",
                gives=_one_sided_mish,
            ),
        ),
        size="With `threshold` 0, an input of 2 gives 1.928 in place of 1.944.",
        keep_old="For a threshold of 0 or less, use 20. Otherwise take x * tanh(exp(x)) `where` x "
        "is below -threshold.",
        rewrite=_two_sided_mish,
    ),
    Row(
        id="ACT8",
        title="softplus has no threshold",
        kernels=("softplus",),
        condition="X is float64 and holds values above 20",
        when=lambda x: x.dtype == FLOAT64,
        when_values=lambda x: (x > 20).any(),
        trigger=Trigger.ROUNDING,
        behaviours=(computes(FLUID, "keeps to the curve", given=lambda: {"threshold": math.inf}),),
        size="At most 2.1e-9.",
        keep_old="Set `threshold` to 40.",
    ),
    Row(
        id="ACT9",
        title="Logits more than 64 below the largest are clipped",
        kernels=("log_softmax", "softmax"),
        condition="X - max(X) along the axis falls below -64",
        when_values=_has_low_logits,
        trigger=Trigger.VALUES,
        behaviours=(
            computes(
                RELEASES,
                "raises them to -64",
                given=_clipped,
            ),
        ),
        size="log_softmax of [0, -70, -inf] is [0, -64, -64]. softmax gives 1.6e-28 in place of 0.",
    ),
    Row(
        id="ACT10",
        title="The sum of a long softmax drifts",
        kernels=("softmax", "log_softmax"),
        condition="the axis is longer than 128",
        when=_is_long,
        trigger=Trigger.ROUNDING,
        behaviours=(computes(RELEASES, "keeps a running sum", tolerance=_drift),),
    ),
    Row(
        id="ACT11",
        title="A tensor of rank 0 is refused",
        kernels=("softmax", "prelu"),
        condition="softmax's X or prelu's Alpha has rank 0",
        when=lambda call: call.get("alpha", call.x).ndim == 0,
        behaviours=(refuses(FLUID),),
    ),
    Row(
        id="ACT12",
        title="The softmax of a scalar is a constant",
        kernels=("softmax", "log_softmax"),
        condition="X has rank 0 and is NaN or infinite",
        when=lambda x: x.ndim == 0,
        when_values=lambda x: not np.isfinite(x),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(
            computes(SINCE_PHI, "does not read X", given=lambda x: {"x": np.zeros_like(x)}),
        ),
    ),
    Row(
        id="ACT13",
        title="softmax along an empty axis divides by zero",
        kernels=("softmax",),
        condition="the axis has length 0",
        when=lambda x, axis: x.ndim > 0 and _is_empty(x.shape[axis]),
        trigger=Trigger.EMPTY,
        behaviours=(Behaviour(FLUID, Effect.CRASHES, "crashes"),),
    ),
    Row(
        id="ACT14",
        title="prelu of an empty batch divides by zero",
        kernels=("prelu",),
        condition="X has no samples and `mode` is not all, or no channels and `mode` is channel",
        when=lambda x, mode: mode != "all" and _is_empty(*x.shape[: 2 if mode == "channel" else 1]),
        trigger=Trigger.EMPTY,
        behaviours=(Behaviour(FLUID, Effect.CRASHES, "crashes"),),
    ),
    Row(
        id="ACT15",
        title="dropout cannot scale a vector or a scalar",
        kernels=("dropout",),
        condition="X has rank 0 or 1, and `dropout_implementation` is downgrade_in_infer",
        when=lambda x, mode, is_test: is_test and x.ndim < 2 and mode == "downgrade_in_infer",
        behaviours=(refuses(RELEASES),),
    ),
    Row(
        id="ACT16",
        title="dropout scales in the half type itself",
        kernels=("dropout",),
        condition="X is of a half type, and `dropout_implementation` is downgrade_in_infer",
        when=lambda x, mode, is_test: (
            is_test and x.dtype in HALVES and mode == "downgrade_in_infer"
        ),
        trigger=Trigger.ROUNDING,
        behaviours=(
            computes(
                SINCE_PHI,
                "rounds 1 - p to that type first",
                tolerance=lambda x: Tolerance(np.nan_to_num(2 * np.abs(widen(np.spacing(x))))),
            ),
        ),
    ),
    Row(
        id="ACT25",
        title="complex128 has the precision of complex64",
        kernels=("sigmoid", "silu", "softplus"),
        condition="X is complex128",
        when=lambda x: x.dtype == np.complex128,
        trigger=Trigger.ROUNDING,
        behaviours=(computes(SINCE_PHI, "keeps about 7 digits", tolerance=_as_in_complex64),),
    ),
)
