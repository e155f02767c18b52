"""segment_pool."""

from oprun.kernel import AttrType
from oprun.mapping import Attr, Rule

SEGMENT_POOL = Rule(
    op="segment_pool",
    kernel="segment_pool",
    inputs=("X", "SegmentIds"),
    attrs=(Attr("pooltype", AttrType.STRING, "SUM"),),
    outputs=("Out", "SummedIds"),
)

RULES = (
    SEGMENT_POOL,
    SEGMENT_POOL.gradient(
        inputs=("X", "SegmentIds", "Out", "SummedIds", "Out@GRAD"), outputs=("X@GRAD",)
    ),
)
