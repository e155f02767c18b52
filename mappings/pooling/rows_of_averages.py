"""What an average is divided by, on the plain kernels and on oneDNN."""

import numpy as np

from oprun.core.call import Call
from oprun.core.declaration import FLUID, RELEASES, SINCE_PHI
from oprun.releases.rows import Behaviour, Effect, Maybe, Row, Trigger, computes

from . import windows
from .rewrites import by_whole_windows
from .rows import POOL_FORWARDS, POOL_GRADS, POOLS, is_avg
from .windows import Axis, on_some_axis


def _sliding_avg(call: Call, *, exclusive: bool) -> bool:
    return is_avg(call) and not call["adaptive"] and call["exclusive"] == exclusive


def _overhangs(call: Call) -> Maybe:
    def test(a: Axis) -> bool:
        return a.last_start < a.length + a.after and a.last_end > a.length + max(a.before, a.after)

    return _sliding_avg(call, exclusive=False) and on_some_axis(call, test)


def _reaches_longer_far_padding(call: Call) -> Maybe:
    return _sliding_avg(call, exclusive=False) and on_some_axis(
        call, lambda a: a.after > a.before and a.last_end > a.length + a.before
    )


def _overhangs_shorter_far_padding(call: Call) -> Maybe:
    return _sliding_avg(call, exclusive=False) and on_some_axis(
        call, lambda a: a.before > a.after and a.last_end > a.length + a.after
    )


def _negative_count(call: Call) -> Maybe:
    return _sliding_avg(call, exclusive=True) and on_some_axis(
        call, lambda a: a.before > a.size or a.last_start > a.length
    )


def _starts_past_padding(call: Call) -> Maybe:
    return _sliding_avg(call, exclusive=False) and on_some_axis(
        call, lambda a: a.last_start >= a.length + a.after
    )


def _may_count_no_cells(call: Call) -> bool:
    return on_some_axis(call, lambda a: a.last_start == a.length + a.before) is not False


def _goes_to_onednn(call: Call) -> bool:
    return call.asks_for_onednn and call.x.dtype == np.float32


def _beyond_onednns_model(call: Call) -> bool:
    """All but the forward calls on which oneDNN was found to do as the plain kernel does."""
    return bool(
        call.is_grad
        or windows.channels_last(call)
        or call["adaptive"]
        or on_some_axis(
            call, lambda a: a.before != a.after or a.before >= a.size or a.last_start >= a.length
        )
        or not (call.x.size and np.isfinite(call["x"]).all())
    )


_PAD_FIRST = (
    "Pad the input with zeros up to the end of the last window, by `pad3d` (in 2-D, between "
    "`unsqueeze2` and `squeeze2`), and pool with no paddings and no `ceil_mode`."
)

ROWS = (
    Row(
        id="P1",
        title="An average's divisor counts the overhang of its last window",
        kernels=POOLS,
        condition="`avg` with `exclusive` false, and a last window that ends beyond the padding, "
        "by `ceil_mode` or because the padded input is smaller than the window",
        when=_overhangs,
        behaviours=(computes(FLUID, "always divides by the whole window"),),
        explanation="Later CPU kernels count only the input and its padding, as oprun and PyTorch "
        "do. Going by their source, Paddle's GPU kernels still divide by the whole window.",
        size="The last row and column grow by the window's size over its covered part: 1.5 times "
        "for a window of 3 that overhangs by 1, and 2.25 times in the corner.",
        keep_old=_PAD_FIRST,
        rewrite=by_whole_windows,
    ),
    Row(
        id="P2a",
        title="An average's divisor misses padding on the far side",
        kernels=POOLS,
        condition="`avg` with `exclusive` false, and a window that reaches padding which is longer "
        "after the input than before it (as `SAME` often makes it)",
        when=_reaches_longer_far_padding,
        behaviours=(computes(SINCE_PHI, "takes the near padding's length for both sides"),),
        explanation="The surplus of the far padding is left out of the divisor. 1.8.5 counts it, "
        "and so do the GPU kernels, going by their source.",
        size="The last row and column grow: 2 times for a window of 2 under `SAME`, and 4 times "
        "in the corner.",
        keep_old=_PAD_FIRST,
        rewrite=by_whole_windows,
    ),
    Row(
        id="P2b",
        title="An average's divisor counts far padding that is not there",
        kernels=POOLS,
        condition="`avg` with `exclusive` false, padding that is shorter after the input than "
        "before it, and a last window that ends beyond it",
        when=_overhangs_shorter_far_padding,
        behaviours=(computes(RELEASES, "counts overhang up to the near padding's length"),),
        explanation="oprun counts only the padding that the call asks for.",
        size="The last row and column shrink: to 3/4 for a window of 4 that overhangs by 1.",
    ),
    Row(
        id="P7a",
        title="An exclusive average of an empty window is zero",
        kernels=POOL_FORWARDS,
        condition="`avg` with `exclusive`, and a window that lies clear of the input",
        when=_negative_count,
        behaviours=(computes(RELEASES, "divides 0 by a negative count"),),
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
            computes(
                SINCE_PHI,
                "returns NaN for a window that starts just where the padding ends",
                only=_may_count_no_cells,
            ),
            computes(RELEASES, "otherwise returns 0"),
        ),
        explanation="Such a window covers nothing, so oprun returns 0 / 0, which is NaN.",
        size="0 or NaN in the last row or column.",
        keep_old=_PAD_FIRST,
        rewrite=by_whole_windows,
    ),
    Row(
        id="P8",
        title="A float64 average's gradient has float32 precision",
        kernels=POOL_GRADS,
        condition="the gradient of `avg` in float64",
        when=lambda call: is_avg(call) and call.x.dtype == np.float64,
        trigger=Trigger.ROUNDING,
        behaviours=(computes(RELEASES, "rounds 1 / divisor to float32"),),
        explanation="oprun divides in float64.",
        size="A relative error of up to 6e-8.",
    ),
    Row(
        id="P15",
        title="oneDNN divides an overhanging average by the whole window",
        kernels=("pool2d",),
        condition="as P1, in float32 with `use_mkldnn`",
        when=lambda call: _goes_to_onednn(call) and _overhangs(call),
        trigger=Trigger.ONEDNN,
        behaviours=(computes(SINCE_PHI, "returns what 1.8.5 does"),),
        explanation="So switching oneDNN on or off changes the values. oprun ignores the hint.",
        size="As P1.",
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
