"""segment_pool, which 1.8.5 does not have."""

import math

import numpy as np

from oprun.core.call import Call
from oprun.core.declaration import SINCE_PHI, between, since
from oprun.core.rule import Rule
from oprun.core.tensors import FLOATS, Array, DType
from oprun.releases.imitation import Faults, Model, Outputs
from oprun.releases.rows import Behaviour, Effect, Row, Trigger, computes

from .c_arithmetic import running_sum

RULES = (Rule("segment_pool"), Rule("segment_pool").gradient())
FORWARD, GRAD = "segment_pool", "segment_pool_grad"
CUTTING = between("2.6.2", "3.1.1")
"""The releases that make a float16 by dropping a float32's last bits."""


def _pools(call: Call, *kinds: str) -> bool:
    return call["pooltype"] in kinds


def _float_extreme(call: Call) -> bool:
    return _pools(call, "MAX", "MIN") and call.x.dtype in FLOATS


def _no_rows(call: Call) -> bool:
    return bool(call.x.shape[:1] == (0,))


def _by_a_mask(x: Array, segment_ids: Array, out: Array, out_grad: Array) -> Array:
    ids = segment_ids.ravel()
    return np.asarray((x == out[ids]).astype(x.dtype) * out_grad[ids])


ROWS = (
    Row(
        id="T14",
        title="SummedIds is never written on the CPU",
        kernels=(FORWARD,),
        condition="`MEAN`",
        when=lambda call: _pools(call, "MEAN"),
        behaviours=(
            Behaviour(
                SINCE_PHI, Effect.OMITS, "leaves SummedIds without content", outputs=("summed_ids",)
            ),
        ),
        explanation="Only Paddle's GPU gradient reads it. oprun writes the counts on every device, "
        "and does not compare them with Paddle's.",
    ),
    Row(
        id="T15",
        title="An empty input gives no output, or crashes",
        kernels=(FORWARD, GRAD),
        condition="X has no elements",
        when=lambda call: 0 in call.x.shape,
        behaviours=(
            Behaviour(
                between("2.6.2", "3.0.0"),
                Effect.RETURNS_NOTHING,
                "returns no Out",
                lambda call: not call.is_grad,
            ),
            Behaviour(
                between("2.6.2", "3.0.0"),
                Effect.CRASHES,
                "crashes in the gradient of no rows",
                _no_rows,
            ),
            Behaviour(
                since("3.1.1"),
                Effect.CRASHES,
                "crashes in the forward op on no rows",
                only=lambda call: _no_rows(call) and not call.is_grad,
            ),
        ),
        explanation="oprun returns an empty tensor with a row for each segment.",
        no_rewrite="It would take a branch around the op for empty tensors, and a rewrite has no "
        "branches.",
    ),
    Row(
        id="T16",
        title="A float16 sum is kept in float16",
        kernels=(FORWARD, GRAD),
        condition="`SUM` or `MEAN` in float16",
        when=lambda call: _pools(call, "SUM", "MEAN") and call.x.dtype == np.float16,
        trigger=Trigger.ROUNDING,
        behaviours=(
            computes(CUTTING, "rounds each partial sum, and cuts the quotient"),
            computes(since("3.2.2"), "rounds each partial sum"),
        ),
        explanation="oprun sums in float32 and rounds once.",
        size="A sum of ones stops at 2048, and a mean of large values overflows.",
    ),
    Row(
        id="T17",
        title="Tied extremes share the gradient in PyTorch",
        kernels=(GRAD,),
        condition="`MAX` or `MIN`, with equal extremes in a segment",
        when=lambda call: _pools(call, "MAX", "MIN"),
        when_values=lambda call: call.x.size > 1,
        trigger=Trigger.TORCH,
        explanation="Paddle and oprun give each the whole gradient. A tie has no derivative.",
    ),
    Row(
        id="T18",
        title="On the GPU an extreme starts from the limits of float32",
        kernels=(FORWARD,),
        condition="`MAX` or `MIN` of values beyond 3.4e38",
        when=_float_extreme,
        trigger=Trigger.GPU,
        explanation="Going by its source, the GPU kernel returns that limit. The CPU one is exact.",
    ),
    Row(
        id="T19",
        title="An infinite gradient turns the losers' into NaN",
        kernels=(GRAD,),
        condition="`MAX` or `MIN`, with NaN or an infinity in Out@GRAD",
        when=_float_extreme,
        when_values=lambda call: not np.isfinite(call["out_grad"]).all(),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(
            computes(SINCE_PHI, "multiplies it by 0 for the other rows", gives=_by_a_mask),
        ),
        explanation="In oprun they get 0, since they have no bearing on the result.",
    ),
    Row(
        id="T20",
        title="On the GPU an integer mean is divided in parts",
        kernels=(FORWARD,),
        condition="`MEAN` of integers, with a segment that crosses a multiple of 8 rows",
        when=lambda call: _pools(call, "MEAN") and call.x.dtype not in FLOATS,
        trigger=Trigger.GPU,
        explanation="Going by its source, the GPU kernel rounds the share of every 8 rows by "
        "itself. The CPU one divides once.",
    ),
)


def _converted(values: Array, dtype: DType, release: str) -> Array:
    rounded = values.astype(dtype)
    if dtype != np.float16 or release not in CUTTING:
        return rounded
    too_large = (np.abs(rounded) > np.abs(values)) & np.isfinite(rounded)
    return np.where(too_large, np.nextafter(rounded, np.float16(0)), rounded)


def _sum(rows: Array, release: str) -> Array:
    if rows.dtype != np.float16:
        return running_sum(rows.T, rows.dtype)
    total = np.zeros(rows.shape[1], np.float16)
    for row in rows:
        total = _converted(total.astype(np.float32) + row, rows.dtype, release)
    return total


def _divided(values: Array, counts: Array, release: str) -> Array:
    working = np.promote_types(values.dtype, np.float32)
    divisors = _converted(counts.astype(working), values.dtype, release)
    return _converted(values.astype(working) / divisors, values.dtype, release)


def _extreme(rows: Array, largest: bool) -> Array:
    """Whatever came before a NaN is forgotten."""
    result = rows[0]
    for row in rows[1:]:
        result = np.where(result > row if largest else result < row, result, row)
    return np.asarray(result)


def segment_pool(call: Call, faults: Faults) -> Outputs:
    outputs, pooltype = call.validated().compute(), call["pooltype"]
    x = call["x"].reshape(call.x.shape[0], math.prod(call.x.shape[1:]))
    out = np.zeros((len(outputs["out"]), x.shape[1]), x.dtype)
    segments = np.unique(call["segment_ids"].ravel(), return_index=True, return_counts=True)
    for segment, start, count in zip(*segments, strict=True):
        rows = x[start : start + count]
        if pooltype in ("MAX", "MIN"):
            out[segment] = _extreme(rows, pooltype == "MAX")
        else:
            out[segment] = _sum(rows, faults.release)
        if pooltype == "MEAN":
            out[segment] = _divided(out[segment], np.asarray(count), faults.release)
    return {**outputs, "out": out.reshape(outputs["out"].shape)}


def segment_pool_grad(call: Call, faults: Faults) -> Outputs:
    ids = call["segment_ids"].ravel()
    g = call["out_grad"][ids]
    if call["pooltype"] == "MEAN":
        counts = np.bincount(ids)[ids].reshape(-1, *[1] * (g.ndim - 1))
        return {"x_grad": _divided(g, counts, faults.release)}
    return call.validated().compute()


MODELS: dict[str, Model] = {"segment_pool": segment_pool, "segment_pool_grad": segment_pool_grad}
