"""Calls of the pools and maxout that oprun refuses, and that a release does not."""

from oprun.core.call import Call
from oprun.core.declaration import FLUID, RELEASES, SINCE_3, SINCE_PHI, before, since
from oprun.releases.rows import (
    Behaviour,
    Effect,
    Maybe,
    Row,
    Trigger,
    computes,
    is_malformed,
    strays,
)

from . import windows
from .rows import INDEX_FORWARDS, INDEX_GRADS, MAXOUTS, POOL_GRADS, POOLS, WITH_INDEX


def _with_index(call: Call) -> bool:
    return call.kernel.name in WITH_INDEX


def _no_window_fits(call: Call) -> Maybe:
    return windows.on_some_axis(call, lambda a: a.windows == 0)


def _odd_maxout(call: Call) -> bool:
    return bool(call["axis"] not in (1, 3) or call.x.ndim != 4)


def _divides_by_stride_zero(call: Call) -> bool:
    divides = not call["adaptive"] or call.get("padding_algorithm") == "SAME"
    return divides and windows.lists_fit(call) and 0 in call["strides"]


def _window_below_one(call: Call) -> bool:
    return windows.lists_fit(call) and not call["global_pooling"] and min(call["kernel_size"]) < 1


def _tolerated_attribute(call: Call) -> Maybe:
    rank = 3 if "3d" in call.kernel.name else 2
    layouts = ("AnyLayout", *(("NCHW", "NHWC") if rank == 2 else ("NCDHW", "NDHWC")))
    return windows.lists_fit(call) and (
        call.x.ndim != rank + 2
        or call.get("data_format", "AnyLayout") not in layouts
        or call.get("padding_algorithm", "VALID") not in ("EXPLICIT", "SAME", "VALID")
        or windows.on_some_axis(
            call, lambda a: min(a.before, a.after, 0 if call["adaptive"] else a.stride) < 0
        )
    )


def _has_other_ranks_channels_last(call: Call) -> bool:
    return windows.channels_last(call) and len(call["data_format"]) != call.x.ndim


ROWS = (
    Row(
        id="P10",
        title="A window that does not fit gives an empty output",
        kernels=POOLS + WITH_INDEX,
        condition="an output length of 0",
        when=_no_window_fits,
        trigger=Trigger.INVALID,
        behaviours=(
            computes(RELEASES, "returns an empty Out and Mask", only=_with_index),
            computes(since("3.1.1"), "returns an empty Out from the other pools too"),
        ),
        explanation="The whole input is dropped, and two empty results would compare as equal.",
    ),
    Row(
        id="P12",
        title="maxout does not check its axis or rank",
        kernels=MAXOUTS,
        condition="`axis` other than 1 or 3, or a rank other than 4",
        when=_odd_maxout,
        covers_invalid=True,
        behaviours=(strays(FLUID, "runs unchecked, and crashes on -1"),),
        explanation="Later releases and oprun take -1 as 3, and refuse the rest.",
    ),
    Row(
        id="P16",
        title="An unknown `pooling_type` is accepted",
        kernels=POOLS,
        condition="`pooling_type` is missing, or neither `max` nor `avg`",
        when=lambda call: call["pooling_type"] not in ("max", "avg"),
        trigger=Trigger.INVALID,
        behaviours=(
            strays(("2.6.2",), "leaves the output unwritten"),
            computes(
                SINCE_3,
                "computes an Lp pool with p = 0 in pool2d",
                only=lambda call: call.x.ndim == 4,
            ),
        ),
        explanation="1.8.5 and oprun refuse it.",
    ),
    Row(
        id="P17",
        title="A stride of 0 crashes",
        kernels=POOLS + WITH_INDEX,
        condition="a stride of 0",
        when=_divides_by_stride_zero,
        trigger=Trigger.INVALID,
        behaviours=(
            Behaviour(FLUID, Effect.CRASHES, "divides by it"),
            Behaviour(
                SINCE_PHI,
                Effect.CRASHES,
                "divides by it under `SAME`, and otherwise refuses",
                only=lambda call: call.get("padding_algorithm") == "SAME",
            ),
        ),
        explanation="The process ends with an arithmetic fault.",
    ),
    Row(
        id="P18",
        title="A window size below 1 is accepted",
        kernels=POOLS + WITH_INDEX,
        condition="a `ksize` entry below 1, without `global_pooling`",
        when=_window_below_one,
        trigger=Trigger.INVALID,
        behaviours=(
            Behaviour(
                SINCE_PHI,
                Effect.CRASHES,
                "crashes in an adaptive pool2d or pool3d",
                only=lambda call: call["adaptive"] and not _with_index(call),
            ),
            computes(RELEASES, "pools over empty windows"),
        ),
        explanation="No window holds a cell, so a max pool returns -3.4e38 throughout.",
    ),
    Row(
        id="P19",
        title="Meaningless attributes are accepted",
        kernels=POOLS + WITH_INDEX,
        condition="a negative padding or stride, an unknown `data_format` or `padding_algorithm`, "
        "or the other pool's rank with lists to match",
        when=_tolerated_attribute,
        trigger=Trigger.INVALID,
        behaviours=(
            strays(
                RELEASES,
                "shapes the output with channels last but pools with them first, if `data_format` "
                "is the other rank's name for channels last",
                only=_has_other_ranks_channels_last,
            ),
            computes(RELEASES, "otherwise goes by the numbers, the default or the rank"),
        ),
        explanation="Each of these hides a mistake in the model.",
    ),
    Row(
        id="P20",
        title="An input with no rows or columns is accepted",
        kernels=POOLS + WITH_INDEX,
        condition="a spatial length of 0",
        when=lambda call: windows.lists_fit(call) and 0 in windows.lengths(call),
        trigger=Trigger.INVALID,
        behaviours=(
            computes(before("3.1.1"), "pools over empty windows"),
            computes(since("3.1.1"), "returns a constant, 0 for a max"),
        ),
        explanation="There is nothing to take a maximum or an average of.",
    ),
    Row(
        id="P21",
        title="A pool's gradient op checks next to nothing",
        kernels=(*POOL_GRADS, *INDEX_GRADS, "maxout_grad"),
        condition="Out, Mask or Out@GRAD does not have the forward output's shape, or the call is "
        "one that the forward op must refuse",
        when=is_malformed,
        trigger=Trigger.INVALID,
        behaviours=(strays(RELEASES, "mostly runs all the same"),),
        explanation="The result is meaningless, and may come from outside the tensors.",
    ),
    Row(
        id="P23",
        title="A global or adaptive pool with an index does not check its lists",
        kernels=INDEX_FORWARDS,
        condition="`global_pooling` or `adaptive`, with a list of the wrong length",
        when=lambda call: (
            (call["global_pooling"] or call["adaptive"])
            and call["kernel_size"] is not None
            and not windows.lists_fit(call)
        ),
        trigger=Trigger.INVALID,
        behaviours=(strays(RELEASES, "may read past the end of a list"),),
        explanation="oprun checks the lengths even where it does not use the values.",
    ),
)
