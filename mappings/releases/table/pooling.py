"""Valid calls of the pools and maxout on which a release departs from oprun."""

import numpy as np

from oprun.differences import (
    BEFORE_3,
    RELEASES,
    SINCE_PHI,
    Behaviour,
    Effect,
    Maybe,
    Outline,
    Row,
    Trigger,
    any_of,
)
from oprun.tensors import OPEN

from .. import windows
from ..windows import Axis, on_some_axis

POOL_GRADS = ("pool2d_grad", "pool3d_grad")
POOL_FORWARDS = ("pool2d", "pool3d", "pool2d_double_grad")
POOLS = POOL_FORWARDS + POOL_GRADS
INDEX_FORWARDS = ("max_pool2d_with_index", "max_pool3d_with_index")
INDEX_GRADS = ("max_pool2d_with_index_grad", "max_pool3d_with_index_grad")
WITH_INDEX = INDEX_FORWARDS + INDEX_GRADS
MAXOUTS = ("maxout", "maxout_grad")

_LOWEST = np.finfo(np.float32).min
_TOO_MANY_TO_LIST = 1 << 24


def is_avg(call: Outline) -> bool:
    return call.attrs.get("pooling_type") == "avg"


def is_max(call: Outline) -> bool:
    return bool(call.attrs.get("pooling_type", "max") == "max")


def _sliding_avg(call: Outline, *, exclusive: bool) -> bool:
    return is_avg(call) and not call.attrs["adaptive"] and call.attrs["exclusive"] == exclusive


def _overhangs(call: Outline) -> Maybe:
    def test(a: Axis) -> bool:
        return a.last_start < a.length + a.after and a.last_end > a.length + max(a.before, a.after)

    return _sliding_avg(call, exclusive=False) and on_some_axis(call, test)


def _reaches_longer_far_padding(call: Outline) -> Maybe:
    return _sliding_avg(call, exclusive=False) and on_some_axis(
        call, lambda a: a.after > a.before and a.last_end > a.length + a.before
    )


def _overhangs_shorter_far_padding(call: Outline) -> Maybe:
    return _sliding_avg(call, exclusive=False) and on_some_axis(
        call, lambda a: a.before > a.after and a.last_end > a.length + a.after
    )


def _adaptive_windows_differ(call: Outline) -> Maybe:
    def test(a: Axis) -> bool:
        if a.windows > _TOO_MANY_TO_LIST:
            return True
        starts, ends = a.sliding_edges()
        return not np.array_equal((starts, np.minimum(ends, a.length)), a.adaptive_edges())

    return is_max(call) and call.attrs["adaptive"] and on_some_axis(call, test)


def _negative_count(call: Outline) -> Maybe:
    return _sliding_avg(call, exclusive=True) and on_some_axis(
        call, lambda a: a.before > a.size or a.last_start > a.length
    )


def _starts_past_padding(call: Outline) -> Maybe:
    return _sliding_avg(call, exclusive=False) and on_some_axis(
        call, lambda a: a.last_start >= a.length + a.after
    )


def _may_count_no_cells(call: Outline) -> bool:
    return on_some_axis(call, lambda a: a.last_start == a.length + a.before) is not False


def _ceil_mode_adds_a_window(call: Outline) -> Maybe:
    def test(a: Axis) -> bool:
        room = a.length + a.before + a.after - a.size
        return a.windows != int(room / a.stride) + 1

    return call.attrs["ceil_mode"] and not call.attrs["adaptive"] and on_some_axis(call, test)


def _overflows_int32(a: Axis) -> bool:
    return a.length * a.windows >= 1 << 31


def _float32_edges_differ(call: Outline) -> Maybe:
    def along(a: Axis) -> Maybe:
        if (windows.LONGEST_OPEN if a.length == OPEN else a.length) * a.windows < 1 << 23:
            return False
        if a.length == OPEN:
            return None
        if a.windows > _TOO_MANY_TO_LIST or _overflows_int32(a):
            return True
        return not np.array_equal(a.adaptive_edges(in_float32=True), a.adaptive_edges())

    uses_edges = call.attrs["adaptive"] and (is_avg(call) or "pooling_type" not in call.attrs)
    return uses_edges and windows.has_windows(call) and any_of(map(along, windows.axes(call)))


def _at_or_below_lowest(call: Outline) -> bool:
    x = call.data["x"].astype(np.float64)
    return (
        not np.all(x > _LOWEST) if "mask" in call.rule.legacy_names else bool(np.any(x < _LOWEST))
    )


def _goes_to_onednn(call: Outline) -> bool:
    return call.asks_for_onednn and call.x.dtype == np.float32


def _beyond_onednns_model(call: Outline) -> bool:
    """All but the forward calls on which oneDNN was found to do as the plain kernel does."""
    return bool(
        call.is_grad
        or windows.channels_last(call)
        or call.attrs["adaptive"]
        or on_some_axis(
            call, lambda a: a.before != a.after or a.before >= a.size or a.last_start >= a.length
        )
        or not (call.x.size and np.isfinite(call.data["x"]).all())
    )


_PAD_FIRST = (
    "Pad the input with zeros (`pad` or `pad3d`) up to the end of the last window, and pool "
    "with no paddings and no `ceil_mode`."
)

ROWS = (
    Row(
        id="P1",
        title="An average's divisor counts the overhang of its last window",
        kernels=POOLS,
        condition="`avg` with `exclusive` false, and a last window that ends beyond the padding",
        when=_overhangs,
        behaviours=(Behaviour(("1.8.5",), Effect.COMPUTES, "always divides by the whole window"),),
        explanation="Later CPU kernels count only the input and its padding, as oprun and PyTorch "
        "do. Going by their source, Paddle's GPU kernels still divide by the whole window.",
        size="The last row and column grow by the window's size over its covered part: 1.5 times "
        "for a window of 3 that overhangs by 1, and 2.25 times in the corner.",
        keep_old=_PAD_FIRST,
    ),
    Row(
        id="P2a",
        title="An average's divisor misses padding on the far side",
        kernels=POOLS,
        condition="`avg` with `exclusive` false, and a window that reaches padding which is longer "
        "after the input than before it (as `SAME` often makes it)",
        when=_reaches_longer_far_padding,
        behaviours=(
            Behaviour(SINCE_PHI, Effect.COMPUTES, "takes the near padding's length for both sides"),
        ),
        explanation="The surplus of the far padding is left out of the divisor. 1.8.5 counts it, "
        "and so do the GPU kernels, going by their source.",
        size="The last row and column grow: 2 times for a window of 2 under `SAME`, and 4 times "
        "in the corner.",
        keep_old=_PAD_FIRST,
    ),
    Row(
        id="P2b",
        title="An average's divisor counts far padding that is not there",
        kernels=POOLS,
        condition="`avg` with `exclusive` false, padding that is shorter after the input than "
        "before it, and a last window that ends beyond it",
        when=_overhangs_shorter_far_padding,
        behaviours=(
            Behaviour(RELEASES, Effect.COMPUTES, "counts overhang up to the near padding's length"),
        ),
        explanation="oprun counts only the padding that the call asks for.",
        size="The last row and column shrink: to 3/4 for a window of 4 that overhangs by 1.",
    ),
    Row(
        id="P3",
        title="An adaptive max pool uses the wrong windows",
        kernels=POOLS,
        condition="`max` with `adaptive`",
        when=_adaptive_windows_differ,
        behaviours=(
            Behaviour(RELEASES, Effect.COMPUTES, "slides a window of `ksize` by `strides`"),
        ),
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
        when_values=lambda call: bool(np.isnan(call.data["x"].astype(np.float64)).any()),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(
            Behaviour(RELEASES, Effect.COMPUTES, "returns the largest cell after the last NaN"),
        ),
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
        behaviours=(Behaviour(RELEASES, Effect.COMPUTES, "returns -3.4e38, and -1 in Mask"),),
        explanation="That value is in no cell, so the window passes no gradient either. oprun "
        "returns the true maximum and its position.",
    ),
    Row(
        id="P6",
        title="Mask is used as an address without a check",
        kernels=INDEX_GRADS,
        condition="Mask holds -1 (an empty window, or P5), or an entry outside the plane",
        when_values=lambda call: bool(
            np.any((call.data["mask"] < 0) | (call.data["mask"] >= np.prod(call.x.shape[2:])))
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
        id="P7a",
        title="An exclusive average of an empty window is zero",
        kernels=POOL_FORWARDS,
        condition="`avg` with `exclusive`, and a window that lies clear of the input",
        when=_negative_count,
        behaviours=(Behaviour(RELEASES, Effect.COMPUTES, "divides 0 by a negative count"),),
        explanation="An empty window that touches the input gives NaN. In oprun they all do.",
        size="0 in place of NaN.",
    ),
    Row(
        id="P7b",
        title="An average of a window beyond the padding is zero or NaN",
        kernels=POOL_FORWARDS,
        condition="`avg` with `exclusive` false, and a `ceil_mode` window that starts beyond the "
        "padding",
        when=_starts_past_padding,
        behaviours=(
            Behaviour(
                SINCE_PHI,
                Effect.COMPUTES,
                "returns NaN for a window that starts just where the padding ends",
                only=_may_count_no_cells,
            ),
            Behaviour(RELEASES, Effect.COMPUTES, "otherwise returns 0"),
        ),
        explanation="Such a window covers nothing, so oprun returns 0 / 0, which is NaN.",
        size="0 or NaN in the last row or column.",
        keep_old=_PAD_FIRST,
    ),
    Row(
        id="P8",
        title="A float64 average's gradient has float32 precision",
        kernels=POOL_GRADS,
        condition="the gradient of `avg` in float64",
        when=lambda call: is_avg(call) and call.x.dtype == np.float64,
        trigger=Trigger.ROUNDING,
        behaviours=(Behaviour(RELEASES, Effect.COMPUTES, "rounds 1 / divisor to float32"),),
        explanation="oprun divides in float64.",
        size="A relative error of up to 6e-8.",
    ),
    Row(
        id="P11",
        title="A pool with an index ignores `ceil_mode`",
        kernels=INDEX_FORWARDS,
        condition="`ceil_mode`, where it adds a window",
        when=_ceil_mode_adds_a_window,
        behaviours=(Behaviour(BEFORE_3, Effect.COMPUTES, "rounds the output's length down"),),
        explanation="These ops gained the attribute after 2.6.2. Before, it was passed over. "
        "A gradient op that was saved without it fails to run on 3.3.1, since those get no "
        "defaults on loading.",
        size="The output gains a row or column.",
        keep_old="Set `ceil_mode` to false.",
    ),
    Row(
        id="P13",
        title="Adaptive windows are placed in 32 bits",
        kernels=POOLS + INDEX_FORWARDS,
        condition="`adaptive`, where input length times output length passes about 8 million",
        when=_float32_edges_differ,
        behaviours=(
            Behaviour(
                BEFORE_3,
                Effect.STRAYS,
                "overflows an int32 if that product passes 2 billion",
                only=lambda call: (
                    windows.has_windows(call) and any(map(_overflows_int32, windows.axes(call)))
                ),
            ),
            Behaviour(("2.6.2",), Effect.COMPUTES, "otherwise rounds some window edges wrongly"),
        ),
        explanation="3.3.1 and oprun place them exactly.",
        size="A few windows gain or lose one cell.",
    ),
    Row(
        id="P14",
        title="The double grad is missing, or crashes when adaptive",
        kernels=("pool2d_double_grad",),
        condition="any double grad on 1.8.5; later, one with `adaptive`",
        covers_invalid=True,
        behaviours=(
            Behaviour(("1.8.5",), Effect.LACKS, "has no such op"),
            Behaviour(
                SINCE_PHI,
                Effect.CRASHES,
                "crashes in a static graph",
                only=lambda call: call.attrs["adaptive"],
            ),
        ),
        explanation="Dynamic mode gets the adaptive one right.",
    ),
    Row(
        id="P15",
        title="oneDNN divides an overhanging average by the whole window",
        kernels=("pool2d",),
        condition="as P1, in float32 with `use_mkldnn`",
        when=lambda call: _goes_to_onednn(call) and _overhangs(call),
        trigger=Trigger.ONEDNN,
        behaviours=(Behaviour(SINCE_PHI, Effect.COMPUTES, "returns what 1.8.5 does"),),
        explanation="So switching oneDNN on or off changes the values. oprun ignores the hint.",
        size="As P1.",
    ),
    Row(
        id="P22",
        title="A pool's sums are running sums",
        kernels=POOLS + INDEX_GRADS,
        condition="an average, or a gradient whose windows overlap",
        when=lambda call: is_avg(call) or call.is_grad,
        trigger=Trigger.ROUNDING,
        behaviours=(Behaviour(RELEASES, Effect.COMPUTES, "adds one term at a time"),),
        explanation="Each partial sum is rounded to the tensor's dtype, or to float32 in a forward "
        "float16 average. The error grows with the number of terms; oprun's bound grows with its "
        "logarithm.",
        size="Beyond the bound from some hundreds of terms, or from two in a float16 gradient.",
        elsewhere="rounding",
    ),
    Row(
        id="P24",
        title="oneDNN's pool departs in many more ways",
        kernels=("pool2d", "pool2d_grad"),
        condition="`use_mkldnn` in float32, with a gradient, `NHWC`, `adaptive`, uneven padding, "
        "an empty window or values that are not finite",
        when=_goes_to_onednn,
        when_values=_beyond_onednns_model,
        trigger=Trigger.ONEDNN,
        behaviours=(Behaviour(RELEASES, Effect.UNMODELLED, "may fail or give another result"),),
        explanation="Run by itself, it returns an `NHWC` result with channels first, has the right "
        "windows for P3, and fails on windows that its library cannot describe.",
    ),
)
