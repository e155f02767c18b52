"""Ops that pad an image, or move values between its channels and pixels."""

import numpy as np

from oprun.core.declaration import FLUID, RELEASES, SINCE_PHI, before, between
from oprun.core.rule import Rule
from oprun.core.tensors import BFLOAT16, FLOAT64
from oprun.releases.rows import (
    Behaviour,
    Effect,
    Row,
    Trigger,
    computes,
    has_empty_input,
    holds_int64,
    refuses,
    strays,
)

RULES = (
    Rule("pad"),
    Rule("pad2d", held={"paddings": ("Paddings",)}),
    Rule("pad3d", renames={"value": "pad_value"}, held={"paddings": ("Paddings",)}),
    Rule("pixel_shuffle"),
    Rule("shuffle_channel"),
)


def _truncated(value: float) -> float:
    return float((np.array(value, np.float32).view(np.uint32) & 0xFFFF0000).view(np.float32))


ROWS = (
    Row(
        id="IMG17",
        title="pad2d is gone",
        kernels=("pad2d",),
        condition="always",
        behaviours=(Behaviour(SINCE_PHI, Effect.LACKS, "has no plain CPU kernel for it"),),
        keep_old="Use pad3d between unsqueeze2 and squeeze2, with the paddings as left, right, "
        "top, bottom, 0, 0. The mode `edge` is `replicate` there.",
    ),
    Row(
        id="IMG18",
        title="shuffle_channel moves only half of each float64 plane",
        kernels=("shuffle_channel",),
        condition="X is float64",
        when=lambda x: x.dtype == FLOAT64,
        behaviours=(strays(RELEASES, "leaves the other half unwritten"),),
    ),
    Row(
        id="IMG19",
        title="pad takes only ranks 1 to 6",
        kernels=("pad",),
        condition="X has rank 0, or more than 6",
        when=lambda x: not 1 <= x.ndim <= 6,
        behaviours=(
            Behaviour(SINCE_PHI, Effect.CRASHES, "crashes", lambda x: x.ndim == 0),
            refuses(before("3.1.1")),
            refuses(RELEASES, only=lambda x: 0 not in x.shape),
        ),
    ),
    Row(
        id="IMG20",
        title="pad2d refuses Paddings in int64",
        kernels=("pad2d",),
        condition="Paddings is int64",
        when=holds_int64,
        behaviours=(refuses(FLUID),),
    ),
    Row(
        id="IMG21",
        title="pixel_shuffle crashes on an empty tensor",
        kernels=("pixel_shuffle",),
        condition="X has no elements",
        when=has_empty_input,
        trigger=Trigger.EMPTY,
        behaviours=(strays(between("2.6.2", "3.0.0"), "divides by zero for some such shapes"),),
        no_rewrite="It would take a branch around the op for empty tensors.",
    ),
    Row(
        id="IMG22",
        title="pad truncates its value to bfloat16",
        kernels=("pad",),
        condition="X is bfloat16",
        when=lambda x: x.dtype == BFLOAT16,
        when_values=lambda pad_value: _truncated(pad_value) != pad_value,
        trigger=Trigger.ROUNDING,
        behaviours=(
            computes(
                ("2.6.2",),
                "rounds it toward 0",
                given=lambda pad_value: {"pad_value": _truncated(pad_value)},
            ),
        ),
    ),
)
