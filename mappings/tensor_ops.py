"""Differences that the tensor ops of more than one family share."""

import numpy as np

from oprun.core.call import Call
from oprun.core.declaration import RELEASES, SINCE_PHI
from oprun.core.slots import flatten
from oprun.core.tensors import FLOATS
from oprun.releases.rows import Row, Trigger, computes, is_malformed, strays

from .along_axis.rows import KERNELS as ALONG_AXIS
from .along_axis.rows import PUT, PUT_GRAD


def _negative_axis(call: Call) -> bool:
    return bool((call["axis"] or 0) < 0)


def _sums_floats(call: Call) -> bool:
    kind = call.get("reduce", call.get("pooltype", "add"))
    return kind in ("add", "mean", "SUM", "MEAN") and call.x.dtype in (np.float32, np.float64)


ROWS = (
    Row(
        id="T1",
        title="A negative axis is not wrapped",
        kernels=(*ALONG_AXIS, "renorm", "renorm_grad"),
        condition="an axis below 0",
        when=_negative_axis,
        covers_invalid=True,
        behaviours=(strays(SINCE_PHI, "uses it as it is, or fails on it"),),
        explanation="Paddle's Python functions add the rank, but the ops do not. oprun does.",
    ),
    Row(
        id="T11",
        title="Whether an extreme is NaN depends on the order",
        kernels=(PUT, "segment_pool"),
        condition="a maximum or minimum of terms that include NaN",
        when=lambda call: (
            call.x.dtype in FLOATS
            and call.get("reduce", call.get("pooltype")) in ("amax", "amin", "MAX", "MIN")
        ),
        when_values=lambda call: any(
            np.isnan(array.astype(np.float64)).any() for array in flatten(call.tensors).values()
        ),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(computes(SINCE_PHI, "keeps or drops NaN by its position"),),
        explanation="oprun and PyTorch always return NaN.",
    ),
    Row(
        id="T33",
        title="Sums are running sums",
        kernels=("take_along_axis_grad", PUT, "segment_pool", "renorm", "renorm_grad"),
        condition="a sum, mean or norm in float32 or float64",
        when=_sums_floats,
        trigger=Trigger.ROUNDING,
        behaviours=(computes(SINCE_PHI, "adds one term at a time"),),
        explanation="Each partial sum is rounded to the tensor's dtype. The error grows with the "
        "number of terms; oprun's bound grows with its logarithm.",
        size="Beyond the bound from some hundreds of terms.",
        elsewhere="rounding",
    ),
    Row(
        id="T35",
        title="A tensor op's gradient checks next to nothing",
        kernels=(
            "take_along_axis_grad",
            PUT_GRAD,
            "segment_pool_grad",
            "transpose_grad",
            "renorm_grad",
        ),
        condition="a gradient of the wrong shape or dtype, or a call that is invalid forward",
        when=is_malformed,
        trigger=Trigger.INVALID,
        behaviours=(strays(RELEASES, "mostly runs all the same"),),
        explanation="The result is meaningless, and may come from outside the tensors.",
    ),
)
