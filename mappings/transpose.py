"""transpose and transpose2: one kernel under two legacy names."""

from dataclasses import replace

from oprun.kernel import AttrType
from oprun.mapping import Attr, Rule

TRANSPOSE = Rule(
    op="transpose",
    kernel="transpose",
    inputs=("X",),
    attrs=(Attr("axis", AttrType.INTS),),
    outputs=("Out",),
    ignored_attrs={
        "use_mkldnn": False,
        "data_format": "AnyLayout",
        "use_quantizer": False,
        "mkldnn_data_type": "float32",
        "use_onednn": False,
        "onednn_data_type": "",
    },
)
# XShape has the shape [0, *X.shape], and so no data.
TRANSPOSE2 = replace(TRANSPOSE, op="transpose2", ignored_outputs=("XShape",))

RULES = (
    TRANSPOSE,
    TRANSPOSE.gradient(inputs=("Out@GRAD",), outputs=("X@GRAD",), ignored_inputs=("X", "Out")),
    TRANSPOSE2,
    TRANSPOSE2.gradient(inputs=("Out@GRAD",), outputs=("X@GRAD",), ignored_inputs=("XShape",)),
)
