"""renorm, which 1.8.5 does not have. A negative axis is T1."""

import math

import numpy as np

from oprun.differences import SINCE_PHI, Behaviour, Effect, Outline, Row, Trigger

FORWARD, GRAD = "renorm", "renorm_grad"


def _meaningless(call: Outline) -> bool:
    p, max_norm = call.attrs["p"], call.attrs["max_norm"]
    return None not in (p, max_norm) and not (p > 0 and max_norm >= 0)


def _has_zero(call: Outline) -> bool:
    return not call.data["x"].all()


ROWS = (
    Row(
        id="T25",
        title="The infinity norm is always 1",
        kernels=(FORWARD, GRAD),
        condition="`p` is infinite",
        when=lambda call: call.attrs["p"] == math.inf,
        behaviours=(Behaviour(SINCE_PHI, Effect.COMPUTES, "raises the sum of powers to the 0th"),),
        explanation="Its gradient is mostly NaN. oprun and PyTorch take the largest magnitude.",
        size="Slices are scaled by `max_norm` if that is below 1, and otherwise not at all.",
    ),
    Row(
        id="T26",
        title="A meaningless `p` or `max_norm` is accepted",
        kernels=(FORWARD, GRAD),
        condition="`p` is not above 0, or `max_norm` is below 0",
        when=_meaningless,
        trigger=Trigger.INVALID,
        behaviours=(Behaviour(SINCE_PHI, Effect.COMPUTES, "applies the formula all the same"),),
        explanation="A negative `max_norm` flips every sign.",
    ),
    Row(
        id="T27",
        title="Below p = 1, a zero has no finite gradient",
        kernels=(GRAD,),
        condition="`p` is below 1, and X holds a zero",
        when=lambda call: 0 < (call.attrs["p"] or 0) < 1,
        when_values=_has_zero,
        trigger=Trigger.VALUES,
        behaviours=(Behaviour(SINCE_PHI, Effect.COMPUTES, "returns NaN or an infinity there"),),
        explanation="It does so even in a slice that is only copied. oprun and PyTorch take the "
        "norm's derivative at a zero to be 0.",
    ),
    Row(
        id="T28",
        title="At p = 1, PyTorch gives a zero another gradient",
        kernels=(GRAD,),
        condition="`p` is 1, and X holds a zero",
        when=lambda call: call.attrs["p"] == 1,
        when_values=_has_zero,
        trigger=Trigger.TORCH,
        explanation="The norm has a corner there: Paddle and oprun take slope 1, PyTorch 0.",
    ),
    Row(
        id="T29",
        title="The sum of powers overflows or underflows",
        kernels=(FORWARD, GRAD),
        condition="a power of an element is outside the dtype's range, such as 400 to the 20th in "
        "float32",
        when=lambda call: 0 < (call.attrs["p"] or 0) < math.inf,
        when_values=lambda call: bool(np.any(call.data["x"])),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(Behaviour(SINCE_PHI, Effect.COMPUTES, "takes the norm as infinite, or as 0"),),
        explanation="The slice becomes zeros, or is not scaled. oprun avoids such powers.",
    ),
    Row(
        id="T30",
        title="The gradient may race on the GPU",
        kernels=(GRAD,),
        condition="more than 256 elements",
        when=lambda call: None if min(call.x.shape, default=0) < 0 else call.x.size > 256,
        trigger=Trigger.GPU,
        explanation="Going by its source, blocks read scales that other blocks are still writing.",
    ),
    Row(
        id="T31",
        title="A slice of zeros passes its gradient at `max_norm` 0",
        kernels=(GRAD,),
        condition="`max_norm` is 0, and a slice is all zeros",
        when=lambda call: call.attrs["max_norm"] == 0,
        when_values=_has_zero,
        trigger=Trigger.VALUES,
        behaviours=(Behaviour(SINCE_PHI, Effect.COMPUTES, "copies Out@GRAD, as PyTorch does"),),
        explanation="The op returns zeros for every input then, so oprun's gradient is 0.",
    ),
    Row(
        id="T34",
        title="One NaN or infinity in Out@GRAD spoils a slice that is only copied",
        kernels=(GRAD,),
        condition="Out@GRAD holds NaN or an infinity, in a slice under the limit",
        when_values=lambda call: not np.isfinite(call.data["out_grad"]).all(),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(Behaviour(SINCE_PHI, Effect.COMPUTES, "returns NaN for the whole slice"),),
        explanation="The norm's part in the gradient is multiplied by 0, not left out. oprun "
        "copies the slice of Out@GRAD.",
    ),
    Row(
        id="T36",
        title="renorm does not check its axis",
        kernels=(FORWARD,),
        condition="`axis` is not below the rank",
        when=lambda call: call.attrs["axis"] is not None and call.attrs["axis"] >= call.x.ndim,
        trigger=Trigger.INVALID,
        behaviours=(Behaviour(SINCE_PHI, Effect.STRAYS, "may crash"),),
        explanation="It takes whatever lies beyond the shape for a size.",
    ),
)
