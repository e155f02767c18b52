"""Legacy ops that Paddle 3 still runs, but cannot translate to PIR."""

from typing import Any

from oprun.core.tensors import FLOAT64, INT32
from oprun.releases.rewriting import Substitute, Value

from ..building import Builder

_FAR = 2**30


def _as_multiclass_nms3(g: Builder, bboxes: Value) -> Value:
    """That gives neither sequence offsets, nor [[-1]] where nothing is found."""
    found = g.again("multiclass_nms3")
    counts = found["nms_rois_num"]
    rows = g.reshape(g.cast(g.op("reduce_sum", X=counts, dim=[0], keep_dim=True), INT32), [1])
    has_rows = g.binary("min", rows, 1)

    def start(parts: list[Value], length: Value) -> Any:
        whole = g.op("concat", X=parts, axis=0)
        bounds = {"starts": [0], "ends": [-1], "EndsTensorList": [length]}
        return g.op("slice", Input=whole, axes=[0], infer_flags=[-1], **bounds)

    # oneDNN fails on an empty tensor, and leaves float64 alone.
    flat = g.reshape(g.cast(found["out"], FLOAT64), [-1])
    height, width = g.binary("max", rows, 1), has_rows * (g.size(bboxes, 2) + 1) + 1
    boxes = g.reshape(start([flat, g.constant(-1, flat.dtype)], height * width), [height, width])
    ends = g.op("cumsum", X=counts, axis=0) + (1 - has_rows)
    offsets = start([g.constant(0, INT32), ends], has_rows * _FAR + 2)
    return g.with_offsets(g.cast(boxes, found["out"].dtype), offsets)


SUBSTITUTES = (
    Substitute(
        ("multiclass_nms",),
        "Use multiclass_nms3, and restore the sequence offsets and the [[-1]] for no box.",
        _as_multiclass_nms3,
    ),
    Substitute(("top_k",), "Use top_k_v2.", lambda g: g.again("top_k_v2")),
    Substitute(("transpose",), "Use transpose2.", lambda g: g.again("transpose2")),
)
