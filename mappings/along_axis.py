"""take_along_axis and put_along_axis."""

from oprun.kernel import AttrType
from oprun.mapping import Attr, Rule

_RENAMES = {"Input": "x", "Result": "out"}

TAKE = Rule(
    op="take_along_axis",
    kernel="take_along_axis",
    inputs=("Input", "Index"),
    attrs=(Attr("Axis", AttrType.INT),),
    outputs=("Result",),
    renames=_RENAMES,
)
PUT = Rule(
    op="put_along_axis",
    kernel="put_along_axis",
    inputs=("Input", "Index", "Value"),
    attrs=(
        Attr("Axis", AttrType.INT),
        Attr("Reduce", AttrType.STRING, "assign"),
        Attr("Include_self", AttrType.BOOL, True),
    ),
    outputs=("Result",),
    renames=_RENAMES,
)

RULES = (
    TAKE,
    TAKE.gradient(inputs=("Input", "Index", "Result@GRAD"), outputs=("Input@GRAD",)),
    PUT,
    PUT.gradient(
        inputs=("Input", "Index", "Value", "Result", "Result@GRAD"),
        outputs=("Input@GRAD", "Value@GRAD"),
    ),
)
