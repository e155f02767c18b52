"""The legacy names of the arithmetic ops."""

from oprun.core import attributes
from oprun.core.attributes import AttrType
from oprun.core.call import Call
from oprun.core.rule import Rule
from oprun.sampling import Draw

KERNELS = {
    "elementwise_add": "add",
    "elementwise_sub": "subtract",
    "elementwise_mul": "multiply",
    "elementwise_div": "divide",
    "elementwise_max": "maximum",
    "elementwise_min": "minimum",
    "elementwise_pow": "elementwise_pow",
    "elementwise_mod": "remainder",
    "elementwise_floordiv": "floor_divide",
}


def _with_in_dtype(_: Draw, call: Call) -> Call:
    """Every release wants it, and none reads it."""
    in_dtype = attributes.stored(call.dtype, AttrType.DTYPE)
    return call.replace(attrs={**call.attrs, "in_dtype": in_dtype})


RULES = (
    *(
        Rule(op, kernel, ignored_attrs=("x_data_format", "y_data_format"))
        for op, kernel in KERNELS.items()
    ),
    Rule("scale", held={"scale": ("ScaleTensor",), "bias": ("BiasTensor",)}),
    Rule("sum", "add_n"),
    Rule("cast", ignored_attrs=("in_dtype",), respell=_with_in_dtype),
    Rule("clip", held={"min": ("Min",), "max": ("Max",)}),
)
