"""range, linspace and increment."""

from typing import Any

import numpy as np

from oprun.core.call import Call
from oprun.core.declaration import BEFORE_3, FLUID, RELEASES, SINCE_PHI
from oprun.core.rule import Rule
from oprun.core.tensors import FLOATS, HALVES, INT64, Array
from oprun.releases.rows import (
    Row,
    Trigger,
    computes,
    refuses,
)


def _has_other_ranks(call: Call) -> bool:
    if call.kernel.name == "increment":
        return not call.x.ndim
    return any(x.ndim != 1 for x in call.tensors.values())


def _points_away(start: Array, end: Array, step: Array) -> bool:
    return bool((end.item() - start.item()) * step.item() < 0)


def _stepped(out: Array, start: Array, step: Any) -> Array:
    steps = np.full(out.shape, step.item(), out.dtype)
    steps[:1] = start.item()
    return np.cumsum(steps, dtype=out.dtype)


def _stepped_linspace(out: Array, start: Array, stop: Array) -> Array:
    return _stepped(out, start, (stop - start) / max(out.size - 1, 1))


RULES = (
    Rule("range", "arange"),
    Rule("linspace", renames={"Num": "number"}, defaults={"dtype": -1}),
    Rule("increment", renames={"step": "value"}),
)
ROWS = (
    Row(
        id="FILL11",
        title="Early range, linspace and increment take no scalars",
        kernels=("arange", "linspace", "increment"),
        condition="an input has rank 0, or in range and linspace a rank above 1",
        when=_has_other_ranks,
        behaviours=(refuses(FLUID),),
    ),
    Row(
        id="FILL12",
        title="A range that steps away from its end became empty",
        kernels=("arange",),
        condition="`Step` points away from `End`",
        when_values=_points_away,
        trigger=Trigger.EMPTY,
        behaviours=(refuses(BEFORE_3),),
    ),
    Row(
        id="FILL13",
        title="A float range drifts",
        kernels=("arange",),
        condition="floats",
        when=lambda start: start.dtype in FLOATS,
        trigger=Trigger.ROUNDING,
        behaviours=(computes(RELEASES, "adds the step again and again", gives=_stepped),),
        size="Up to one rounding for each step, and none if the steps are whole numbers.",
    ),
    Row(
        id="FILL14",
        title="linspace came to need `dtype`",
        kernels=("linspace",),
        condition="`dtype` is left out, or is not that of `Start`",
        when=lambda start, dtype: dtype is None or dtype != start.dtype,
        about=("dtype",),
        behaviours=(
            computes(
                FLUID,
                "gives the dtype of `Start`",
                only=lambda dtype: dtype is not None,
                given=lambda: {"dtype": None},
            ),
            refuses(SINCE_PHI, only=lambda dtype: dtype is None or dtype in HALVES),
        ),
        explanation="A model that 1.8.5 saved has no `dtype`. No CPU kernel gives a half float.",
        keep_old="Set `dtype` to that of `Start`.",
        rewrite=lambda g, start: g.again(dtype=start.dtype),
    ),
    Row(
        id="FILL15",
        title="Early linspace drifts",
        kernels=("linspace",),
        condition="floats",
        when=lambda start: start.dtype in FLOATS,
        trigger=Trigger.ROUNDING,
        behaviours=(computes(FLUID, "adds the step again and again", gives=_stepped_linspace),),
        size="Up to one rounding for each step: 11 values from 0 to 1 end in 1.0000001.",
    ),
    Row(
        id="FILL16",
        title="Early linspace takes fewer calls",
        kernels=("linspace",),
        condition="`Num` is int64, or `Start` and `Stop` differ in dtype",
        when=lambda start, stop, number: number.dtype == INT64 or start.dtype != stop.dtype,
        behaviours=(refuses(FLUID), refuses(("2.6.2",), only=lambda number: number.dtype == INT64)),
    ),
    Row(
        id="FILL17",
        title="A linspace of no values became empty",
        kernels=("linspace",),
        condition="`Num` is 0",
        when_values=lambda number: number.item() == 0,
        trigger=Trigger.EMPTY,
        behaviours=(refuses(BEFORE_3),),
    ),
)
