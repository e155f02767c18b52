"""Valid calls of the pools and maxout on which a release departs from oprun."""

import numpy as np

from oprun.core.call import Call
from oprun.core.declaration import BEFORE_3, FLUID, RELEASES, SINCE_3, SINCE_PHI, before, between
from oprun.core.tensors import OPEN
from oprun.releases.rows import (
    Behaviour,
    Effect,
    Maybe,
    Row,
    Trigger,
    any_of,
    computes,
    refuses,
    strays,
)

from . import windows
from .windows import Axis, on_some_axis

POOL_GRADS = ("pool2d_grad", "pool3d_grad")
POOL_FORWARDS = ("pool2d", "pool3d", "pool2d_double_grad")
POOLS = POOL_FORWARDS + POOL_GRADS
INDEX_FORWARDS = ("max_pool2d_with_index", "max_pool3d_with_index")
INDEX_GRADS = ("max_pool2d_with_index_grad", "max_pool3d_with_index_grad")
WITH_INDEX = INDEX_FORWARDS + INDEX_GRADS
MAXOUTS = ("maxout", "maxout_grad")

_LOWEST = np.finfo(np.float32).min
_TOO_MANY_TO_LIST = 1 << 24


def is_avg(call: Call) -> bool:
    return bool(call.get("pooling_type") == "avg")


def is_max(call: Call) -> bool:
    return bool(call.get("pooling_type", "max") == "max")


def _adaptive_windows_differ(call: Call) -> Maybe:
    def test(a: Axis) -> bool:
        if a.windows > _TOO_MANY_TO_LIST:
            return True
        starts, ends = a.sliding_edges()
        return not np.array_equal((starts, np.minimum(ends, a.length)), a.adaptive_edges())

    return is_max(call) and call["adaptive"] and on_some_axis(call, test)


def _ceil_mode_adds_a_window(call: Call) -> Maybe:
    def test(a: Axis) -> bool:
        room = a.length + a.before + a.after - a.size
        return a.windows != int(room / a.stride) + 1

    return call["ceil_mode"] and not call["adaptive"] and on_some_axis(call, test)


def _overflows_int32(a: Axis) -> bool:
    return a.length * a.windows >= 1 << 31


def _float32_edges_differ(call: Call) -> Maybe:
    def along(a: Axis) -> Maybe:
        if (windows.LONGEST_OPEN if a.length == OPEN else a.length) * a.windows < 1 << 23:
            return False
        if a.length == OPEN:
            return None
        if a.windows > _TOO_MANY_TO_LIST or _overflows_int32(a):
            return True
        return not np.array_equal(a.adaptive_edges(in_float32=True), a.adaptive_edges())

    uses_edges = call["adaptive"] and (is_avg(call) or "pooling_type" not in call)
    return uses_edges and windows.has_windows(call) and any_of(map(along, windows.axes(call)))


def _at_or_below_lowest(call: Call) -> bool:
    x = call["x"].astype(np.float64)
    return not np.all(x > _LOWEST) if "mask" in call.kernel.outputs else bool(np.any(x < _LOWEST))


ROWS = (
    Row(
        id="P3",
        title="An adaptive max pool uses the wrong windows",
        kernels=POOLS,
        condition="`max` with `adaptive`, and without `global_pooling`",
        when=lambda call: not call["global_pooling"] and _adaptive_windows_differ(call),
        behaviours=(computes(RELEASES, "slides a window of `ksize` by `strides`"),),
        explanation="Only the output's shape is adaptive, in the gradient too. "
        "`max_pool2d_with_index` and `max_pool3d_with_index` have the right windows.",
        size="Nearly every output comes from other cells, and much of the input is never read.",
    ),
    Row(
        id="P4",
        title="A maximum forgets what came before a NaN",
        kernels=("pool2d", "pool3d", "maxout"),
        condition="a maximum over cells that include NaN",
        when=is_max,
        when_values=lambda call: bool(np.isnan(call["x"].astype(np.float64)).any()),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(computes(RELEASES, "returns the largest cell after the last NaN"),),
        explanation="NaN comes out only if it is the window's last cell. oprun always returns it.",
    ),
    Row(
        id="P5",
        title="A maximum starts from the lowest float32",
        kernels=("pool2d", "pool3d", "maxout", *INDEX_FORWARDS),
        condition="a window with nothing above -3.4e38; with an index, NaN counts as nothing",
        when=is_max,
        when_values=_at_or_below_lowest,
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(computes(RELEASES, "returns -3.4e38, and -1 in Mask"),),
        explanation="That value is in no cell, so the window passes no gradient either. oprun "
        "returns the true maximum and its position.",
    ),
    Row(
        id="P6",
        title="Mask is used as an address without a check",
        kernels=INDEX_GRADS,
        condition="Mask holds -1 (an empty window, or P5), or an entry outside the plane",
        when_values=lambda call: bool(
            np.any((call["mask"] < 0) | (call["mask"] >= np.prod(call.x.shape[2:])))
        ),
        trigger=Trigger.SPECIAL_VALUES,
        covers_invalid=True,
        behaviours=(
            Behaviour(RELEASES, Effect.MISPLACES, "adds the gradient to a neighbouring plane"),
        ),
        explanation="From the first or last plane that is outside the tensor. oprun skips -1, and "
        "refuses the other entries.",
    ),
    Row(
        id="P9",
        title="`global_pooling` together with `adaptive` gives a max pool the wrong windows",
        kernels=POOLS,
        condition="`max` with both flags",
        when=lambda call: call["global_pooling"] and _adaptive_windows_differ(call),
        behaviours=(computes(RELEASES, "slides a window of the input's size by `strides`"),),
        explanation="The two flags ask for one window for each cell, as an average has.",
    ),
    Row(
        id="P11",
        title="A pool with an index ignores `ceil_mode`",
        kernels=WITH_INDEX,
        condition="`ceil_mode`, where it adds a window; or a saved gradient op without it",
        when=lambda call: (
            call.writes is not None and "ceil_mode" not in call.attrs
            if call.is_grad
            else call.invoke(_ceil_mode_adds_a_window)
        ),
        behaviours=(
            computes(
                BEFORE_3,
                "rounds the output's length down",
                only=lambda call: not call.is_grad,
                given=lambda: {"ceil_mode": False},
            ),
            refuses(
                SINCE_3,
                "fails on a gradient op that was saved without it",
                only=lambda call: call.is_grad,
                spared=True,
            ),
        ),
        explanation="These ops gained the attribute after 2.6.2. Before, it was passed over. "
        "A gradient op gets no defaults on loading.",
        size="The output gains a row or column.",
        keep_old="Set `ceil_mode` to false.",
        rewrite=lambda g: g.again(ceil_mode=False),
        about=("ceil_mode",),
    ),
    Row(
        id="P13",
        title="Adaptive windows are placed in 32 bits",
        kernels=POOLS + INDEX_FORWARDS,
        condition="`adaptive`, where input length times output length passes about 8 million",
        when=_float32_edges_differ,
        behaviours=(
            strays(
                before("3.1.1"),
                "overflows an int32 if that product passes 2 billion",
                only=lambda call: (
                    windows.has_windows(call) and any(map(_overflows_int32, windows.axes(call)))
                ),
            ),
            computes(between("2.6.2", "3.1.1"), "otherwise rounds some window edges wrongly"),
        ),
        explanation="Later releases and oprun place them exactly.",
        size="A few windows gain or lose one cell.",
        no_rewrite="The old edges come from a rounding inside the kernel that no op repeats.",
    ),
    Row(
        id="P14",
        title="The double grad is missing, or crashes when adaptive",
        kernels=("pool2d_double_grad",),
        condition="any double grad on 1.8.5; later, one with `adaptive`",
        covers_invalid=True,
        behaviours=(
            Behaviour(FLUID, Effect.LACKS, "has no such op"),
            Behaviour(
                SINCE_PHI,
                Effect.CRASHES,
                "crashes in a static graph",
                only=lambda call: call["adaptive"],
            ),
        ),
        explanation="Dynamic mode gets the adaptive one right.",
    ),
    Row(
        id="P22",
        title="A pool's sums are running sums",
        kernels=POOLS + INDEX_GRADS,
        condition="an average, or a gradient whose windows overlap",
        when=lambda call: is_avg(call) or call.is_grad,
        trigger=Trigger.ROUNDING,
        behaviours=(computes(RELEASES, "adds one term at a time"),),
        explanation="Each partial sum is rounded to the tensor's dtype, or to float32 in a forward "
        "float16 average. The error grows with the number of terms; oprun's bound grows with its "
        "logarithm.",
        size="Beyond the bound from some hundreds of terms, or from two in a float16 gradient.",
        elsewhere="rounding",
    ),
)
