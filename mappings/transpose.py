"""transpose and transpose2: one kernel under two legacy names."""

from typing import Any

import numpy as np

from oprun.core.call import Call
from oprun.core.declaration import FLUID, RELEASES, SINCE_PHI
from oprun.core.rule import Rule
from oprun.core.tensors import MAX_RANK, Array
from oprun.releases.rows import Behaviour, Effect, Row, Trigger, computes, refuses, strays


def _x(call: Call) -> Array:
    return np.zeros(call.outputs["x_grad"].shape, call.dtype)


TRANSPOSE, TRANSPOSE2 = Rule("transpose"), Rule("transpose2", "transpose")
RULES = (
    TRANSPOSE,
    TRANSPOSE.gradient(ignored_inputs=("X", "Out"), fillers=lambda call: {"X": _x(call)}),
    TRANSPOSE2,
    # XShape has the shape [0, *X.shape], and so no data.
    TRANSPOSE2.gradient(
        ignored_inputs=("XShape",), fillers=lambda call: {"XShape": _x(call)[None][:0]}
    ),
)
KERNELS = ("transpose", "transpose_grad")


def _negative_entry(call: Call) -> bool:
    return bool(min(call["axis"] or (0,)) < 0)


def _beyond_fluid(call: Call) -> bool:
    return _negative_entry(call) or not 1 <= call.x.ndim <= 6


def _layout(call: Call) -> str:
    return str(call.hint("data_format")).upper()


def _unchanged(call: Call) -> dict[str, Any]:
    return {"axis": tuple(range(call.x.ndim))}


def _after_nhwc(call: Call, axis: tuple[int, ...]) -> dict[str, Any]:
    """The two permutations as one."""
    first = (0, 2, 3, 1)
    if call.is_grad:
        return {"axis": tuple(axis[first.index(place)] for place in range(4))}
    return {"axis": tuple(first[entry] for entry in axis)}


ROWS = (
    Row(
        id="T21",
        title="Early transposes take fewer calls",
        kernels=KERNELS,
        condition="a negative entry in `axis`, or a rank of 0 or above 6",
        when=_beyond_fluid,
        covers_invalid=True,
        behaviours=(
            strays(FLUID, "crashes on a negative entry", only=_negative_entry),
            refuses(FLUID, "refuses those ranks"),
        ),
        explanation="1.8.5 also has only float32 and float64, and for transpose2 int32 and int64. "
        "It fetches an output with no elements as `None`.",
    ),
    Row(
        id="T22",
        title="transpose2 fails at rank 9",
        kernels=KERNELS,
        condition="transpose2 or its gradient at rank 9",
        when=lambda call: call.op.startswith("transpose2") and call.x.ndim == MAX_RANK,
        behaviours=(refuses(RELEASES, "raises an error"),),
        explanation="XShape would need rank 10. oprun writes no XShape.",
    ),
    Row(
        id="T23",
        title="An empty `axis` is accepted",
        kernels=KERNELS,
        condition="`axis` is empty, and the rank is not 0",
        when=lambda call: call["axis"] == () and call.x.ndim > 0,
        trigger=Trigger.INVALID,
        behaviours=(computes(SINCE_PHI, "returns the input", given=_unchanged),),
        explanation="It is no permutation, so 1.8.5 and oprun refuse it.",
    ),
    Row(
        id="T24",
        title="`data_format` changes a transpose",
        kernels=KERNELS,
        condition="`data_format` is `NHWC`, or a name that Paddle does not know",
        when=lambda call: _layout(call) not in ("ANYLAYOUT", "NCHW"),
        behaviours=(
            computes(
                SINCE_PHI,
                "first converts an input of rank 4 from NCHW to NHWC",
                only=lambda call: (
                    _layout(call) == "NHWC" and call.x.ndim == 4 and not call.asks_for_onednn
                ),
                given=_after_nhwc,
            ),
            refuses(RELEASES, "otherwise raises an error"),
        ),
        explanation="The attribute is no argument of the kernel, so oprun ignores it.",
        size="The output has another shape.",
    ),
    Row(
        id="T37",
        title="oneDNN's transpose takes fewer calls",
        kernels=KERNELS,
        condition="`use_mkldnn`, with a gradient, a negative entry in `axis`, or a rank of 0 or "
        "above 6",
        when=lambda call: call.asks_for_onednn and (call.is_grad or _beyond_fluid(call)),
        trigger=Trigger.ONEDNN,
        behaviours=(Behaviour(RELEASES, Effect.UNMODELLED, "may fail or give another result"),),
        explanation="A negative entry can crash it. Run by itself, its gradient returns the "
        "elements in another order.",
    ),
)
