"""The shape ops that PIR does not have, in those that it has."""

import functools
import operator
from typing import Any

from oprun.core.call import Call
from oprun.core.tensors import OPEN
from oprun.releases.rewriting import Substitute, Value

from ..building import Builder


def as_matrix(g: Builder, x: Value, axis: int) -> Value:
    if axis == 1 and OPEN not in x.shape[1:]:
        return g.reshape(x, [0, functools.reduce(operator.mul, x.shape[1:], 1)])
    sizes = [g.size(x, at) for at in range(x.ndim)]
    parts = (sizes[:axis], sizes[axis:])
    return g.reshape(x, [functools.reduce(operator.mul, part, 1) for part in parts])


def _as_tile(g: Builder, call: Call, x: Value) -> Any:
    held = {"RepeatTimes": "ExpandTimes", "repeat_times_tensor": "expand_times_tensor"}
    return g.op(
        "tile",
        X=x,
        repeat_times=[-1 if n is OPEN else n for n in call["expand_times"]],
        **{slot: g.inputs.get(own) for slot, own in held.items() if OPEN in call["expand_times"]},
    )


SUBSTITUTES = (
    Substitute(("flatten2",), "Use reshape2.", as_matrix),
    Substitute(("expand",), "Use tile.", _as_tile),
)
