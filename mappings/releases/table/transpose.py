"""transpose and transpose2."""

from oprun.differences import RELEASES, SINCE_PHI, Behaviour, Effect, Outline, Row, Trigger
from oprun.tensors import MAX_RANK

KERNELS = ("transpose", "transpose_grad")


def _negative_entry(call: Outline) -> bool:
    return bool(min(call.attrs["axis"] or (0,)) < 0)


def _odd_rank(call: Outline) -> bool:
    return not 1 <= call.x.ndim <= 6


def _beyond_fluid(call: Outline) -> bool:
    return _negative_entry(call) or _odd_rank(call) or 0 in call.x.shape


def _layout(call: Outline) -> str:
    return str(call.hints["data_format"]).upper()


ROWS = (
    Row(
        id="T21",
        title="Early transposes take fewer calls",
        kernels=KERNELS,
        condition="a negative entry in `axis`, rank 0 or above 6, or no elements",
        when=_beyond_fluid,
        behaviours=(
            Behaviour(("1.8.5",), Effect.STRAYS, "crashes on a negative entry", _negative_entry),
            Behaviour(("1.8.5",), Effect.REFUSES, "refuses those ranks", _odd_rank),
            Behaviour(("1.8.5",), Effect.RETURNS_NOTHING, "returns no output for no elements"),
        ),
        explanation="1.8.5 also has only float32 and float64, and for transpose2 int32 and int64.",
    ),
    Row(
        id="T22",
        title="transpose2 fails at rank 9",
        kernels=("transpose",),
        condition="transpose2 at rank 9",
        when=lambda call: call.rule.op == "transpose2" and call.x.ndim == MAX_RANK,
        behaviours=(Behaviour(RELEASES, Effect.REFUSES, "raises an error"),),
        explanation="Its XShape output would need rank 10. oprun writes no XShape.",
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
                    _layout(call) == "NHWC" and call.x.ndim == 4 and not call.hints["use_mkldnn"]
                ),
            ),
            Behaviour(RELEASES, Effect.REFUSES, "otherwise raises an error"),
        ),
        explanation="The attribute is no argument of the kernel, so oprun ignores it.",
        size="The output has another shape.",
    ),
)
