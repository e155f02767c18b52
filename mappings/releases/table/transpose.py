"""transpose and transpose2."""

from oprun.differences import RELEASES, SINCE_PHI, Behaviour, Effect, Outline, Row, Trigger
from oprun.tensors import MAX_RANK

KERNELS = ("transpose", "transpose_grad")


def _negative_entry(call: Outline) -> bool:
    return bool(min(call.attrs["axis"] or (0,)) < 0)


def _beyond_fluid(call: Outline) -> bool:
    return _negative_entry(call) or not 1 <= call.x.ndim <= 6


def _layout(call: Outline) -> str:
    return str(call.hints["data_format"]).upper()


ROWS = (
    Row(
        id="T21",
        title="Early transposes take fewer calls",
        kernels=KERNELS,
        condition="a negative entry in `axis`, or a rank of 0 or above 6",
        when=_beyond_fluid,
        covers_invalid=True,
        behaviours=(
            Behaviour(("1.8.5",), Effect.STRAYS, "crashes on a negative entry", _negative_entry),
            Behaviour(("1.8.5",), Effect.REFUSES, "refuses those ranks"),
        ),
        explanation="1.8.5 also has only float32 and float64, and for transpose2 int32 and int64. "
        "It fetches an output with no elements as `None`.",
    ),
    Row(
        id="T22",
        title="transpose2 fails at rank 9",
        kernels=KERNELS,
        condition="transpose2 or its gradient at rank 9",
        when=lambda call: call.rule.op.startswith("transpose2") and call.x.ndim == MAX_RANK,
        behaviours=(Behaviour(RELEASES, Effect.REFUSES, "raises an error"),),
        explanation="XShape would need rank 10. oprun writes no XShape.",
    ),
    Row(
        id="T23",
        title="An empty `axis` is accepted",
        kernels=KERNELS,
        condition="`axis` is empty, and the rank is not 0",
        when=lambda call: call.attrs["axis"] == () and call.x.ndim > 0,
        trigger=Trigger.INVALID,
        behaviours=(Behaviour(SINCE_PHI, Effect.COMPUTES, "returns the input"),),
        explanation="It is no permutation, so 1.8.5 and oprun refuse it.",
    ),
    Row(
        id="T24",
        title="`data_format` changes a transpose",
        kernels=KERNELS,
        condition="`data_format` is `NHWC`, or a name that Paddle does not know",
        when=lambda call: _layout(call) not in ("ANYLAYOUT", "NCHW"),
        behaviours=(
            Behaviour(
                SINCE_PHI,
                Effect.COMPUTES,
                "first converts an input of rank 4 from NCHW to NHWC",
                only=lambda call: (
                    _layout(call) == "NHWC" and call.x.ndim == 4 and not call.asks_for_onednn
                ),
            ),
            Behaviour(RELEASES, Effect.REFUSES, "otherwise raises an error"),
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
