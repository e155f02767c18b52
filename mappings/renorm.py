"""renorm."""

from oprun.kernel import AttrType
from oprun.mapping import Attr, Rule

RENORM = Rule(
    op="renorm",
    kernel="renorm",
    inputs=("X",),
    attrs=(Attr("p", AttrType.FLOAT), Attr("axis", AttrType.INT), Attr("max_norm", AttrType.FLOAT)),
    outputs=("Out",),
    ignored_attrs={"use_cudnn": False, "use_mkldnn": False, "use_onednn": False},
)

RULES = (RENORM, RENORM.gradient(inputs=("X", "Out@GRAD"), outputs=("X@GRAD",)))
