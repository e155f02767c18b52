"""segment_pool, which 1.8.5 does not have."""

import numpy as np

from oprun.differences import SINCE_PHI, Behaviour, Effect, Outline, Row, Trigger
from oprun.tensors import FLOATS

FORWARD, GRAD = "segment_pool", "segment_pool_grad"


def _pools(call: Outline, *kinds: str) -> bool:
    return call.attrs["pooltype"] in kinds


def _float_extreme(call: Outline) -> bool:
    return _pools(call, "MAX", "MIN") and call.x.dtype in FLOATS


def _no_rows(call: Outline) -> bool:
    return call.x.shape[:1] == (0,)


ROWS = (
    Row(
        id="T14",
        title="SummedIds is never written on the CPU",
        kernels=(FORWARD,),
        condition="`MEAN`",
        when=lambda call: _pools(call, "MEAN"),
        behaviours=(Behaviour(SINCE_PHI, Effect.OMITS, "leaves SummedIds without content"),),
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
                ("2.6.2",), Effect.RETURNS_NOTHING, "returns no Out", lambda call: not call.is_grad
            ),
            Behaviour(("2.6.2",), Effect.CRASHES, "crashes in the gradient of no rows", _no_rows),
            Behaviour(
                ("3.3.1",),
                Effect.CRASHES,
                "crashes in the forward op on no rows",
                only=lambda call: _no_rows(call) and not call.is_grad,
            ),
        ),
        explanation="oprun returns an empty tensor with a row for each segment.",
    ),
    Row(
        id="T16",
        title="A float16 sum is kept in float16",
        kernels=(FORWARD, GRAD),
        condition="`SUM` or `MEAN` in float16",
        when=lambda call: _pools(call, "SUM", "MEAN") and call.x.dtype == np.float16,
        trigger=Trigger.ROUNDING,
        behaviours=(
            Behaviour(
                ("2.6.2",), Effect.COMPUTES, "rounds each partial sum, and cuts the quotient"
            ),
            Behaviour(("3.3.1",), Effect.COMPUTES, "rounds each partial sum"),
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
        when_values=lambda call: not np.isfinite(call.data["out_grad"]).all(),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(
            Behaviour(SINCE_PHI, Effect.COMPUTES, "multiplies it by 0 for the other rows"),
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
