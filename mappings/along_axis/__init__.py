"""take_along_axis and put_along_axis."""

from collections.abc import Mapping

import numpy as np

from oprun.core.call import Call
from oprun.core.rule import Rule
from oprun.core.tensors import Array


def _value_and_result(call: Call) -> Mapping[str, Array]:
    like = {"Value": call.outputs["value_grad"], "Result": call.outputs["x_grad"]}
    return {slot: np.zeros(meta.shape, meta.dtype) for slot, meta in like.items()}


_RENAMES = {"Input": "x", "Result": "out"}
TAKE = Rule("take_along_axis", renames=_RENAMES)
# Arguments of the Python function, which Paddle's tests write on the op. It reads `Include_self`.
PUT = Rule("put_along_axis", renames=_RENAMES, ignored_attrs=("broadcast", "include_self"))
RULES = (TAKE, TAKE.gradient(), PUT, PUT.gradient(fillers=_value_and_result))
