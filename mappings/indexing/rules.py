"""The legacy names of the indexing ops."""

from oprun.core import attributes
from oprun.core.attributes import AttrType
from oprun.core.call import Call
from oprun.core.rule import Rule
from oprun.core.slots import by_slot
from oprun.sampling import Draw

_VALUE_KINDS = ("bool", "int32", "int64", "fp16", "fp32", "fp64")


def _as_exported(draw: Draw, call: Call) -> Call:
    """Paddle's layers leave out bounds that one tensor holds, and put -1 for each of a list."""
    attrs, slots = dict(call.attrs), by_slot(call.inputs)
    for name, holders in call.signature.held.items():
        holder = next((slot for slot in holders if slot in slots), None)
        if holder is not None and not draw.flag("keep the attribute", 4):
            attrs[name] = [-1] * len(slots[holder]) * (holder in call.signature.lists)
            if "infer_flags" in attrs:
                attrs["infer_flags"] = [-1] * len(call["axes"])
    return call.replace(attrs=attrs)


def _with_dtype(draw: Draw, call: Call) -> Call:
    code = attributes.stored(call.dtype, AttrType.DTYPE)
    return _as_exported(draw, call.replace(attrs={**call.attrs, "dtype": code}))


def _held(*names: str) -> dict[str, tuple[str, ...]]:
    return {name: (f"{name.title()}Tensor", f"{name.title()}TensorList") for name in names}


RULES = (
    Rule("slice", renames={"Input": "x"}, held=_held("starts", "ends"), respell=_as_exported),
    Rule(
        "strided_slice",
        renames={"Input": "x"},
        held=_held("starts", "ends", "strides"),
        respell=_as_exported,
    ),
    Rule(
        "set_value",
        renames={"Input": "x", "ValueTensor": "value"},
        held={name: (f"{name.title()}TensorList",) for name in ("starts", "ends", "steps")},
        ignored_attrs=("dtype",),
        respell=_with_dtype,
        formerly={"values": tuple(f"{kind}_values" for kind in _VALUE_KINDS)},
    ),
    Rule("gather", held={"axis": ("Axis",)}, ignored_attrs=("overwrite",)),
    Rule("gather_nd"),
    Rule("scatter", renames={"Ids": "index"}),
    Rule("index_select"),
)
