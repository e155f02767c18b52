"""PIR ops that no legacy op matches name for name. measured/pir_forms.json has the others."""

from typing import Any

from oprun.core.attributes import AttrType, stored
from oprun.core.roles import Counterpart
from oprun.core.tensors import OPEN


def _all_digits(value: float) -> dict[str, Any]:
    """The legacy attribute is a float32, and its text is not."""
    if value is OPEN:
        return {}
    return {"str_value": str(int(value) if float(value).is_integer() else value)}


def _dtype_of(tensor: Any) -> Any:
    return stored(tensor.dtype, AttrType.DTYPE)


def _reduces_all(dim: tuple[int, ...], reduce_all: bool = False) -> dict[str, Any]:
    return {"reduce_all": reduce_all or not dim}


_PLACE = ("place",)

COUNTERPARTS = (
    Counterpart("full", derive=_all_digits, ignored=("output", "place")),
    Counterpart("full_with_tensor", "fill_constant", derive=_all_digits),
    Counterpart("full_batch_size_like", derive=_all_digits, ignored=_PLACE),
    *(Counterpart(name, ignored=_PLACE) for name in ("full_like", "linspace")),
    Counterpart("assign_value", ignored=("output", "place")),
    Counterpart("strided_slice", derive=lambda axes: {"infer_flags": (1,) * len(axes)}),
    Counterpart("arange", ignored=("dtype", "place"), converts=True),
    Counterpart("shape64", "shape", converts=True),
    Counterpart(
        "cast", renames={"dtype": "out_dtype"}, derive=lambda X: {"in_dtype": _dtype_of(X)}
    ),
    Counterpart("increment", renames={"value": "step"}),
    Counterpart("one_hot", renames={"num_classes": "depth"}),
    Counterpart("split_with_num", "split"),
    Counterpart("tril", "tril_triu", derive=lambda: {"lower": True}),
    Counterpart("triu", "tril_triu", derive=lambda: {"lower": False}),
    Counterpart("set_value", derive=lambda Input: {"dtype": _dtype_of(Input)}),
    Counterpart(
        "set_value_with_tensor",
        "set_value",
        renames={"x": "Input", "values": "ValueTensor"},
        derive=lambda Input: {"dtype": _dtype_of(Input)},
    ),
    Counterpart(
        "put_along_axis_grad", renames={"arr_grad": "Input@GRAD", "values_grad": "Value@GRAD"}
    ),
    Counterpart("rnn", ignored=("dropout_state_in",)),
    *(
        Counterpart(name, derive=_reduces_all)
        for name in ("sum", "mean", "max", "min", "prod", "all", "any")
    ),
)
