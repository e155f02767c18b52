"""The addresses that earlier releases computed, used on flattened tensors."""

import math
from typing import Any

from oprun.core.call import Call
from oprun.core.declaration import SINCE_3
from oprun.core.tensors import INT64
from oprun.releases.rewriting import NoRewriteError, Value

from ..building import Builder, Size


def by_flat_addresses(g: Builder, call: Call, x: Value, index: Value, axis: int) -> Any:
    if call.is_grad or axis < 0:
        raise NoRewriteError("only the forward op, on an axis from 0 up, is rewritten")
    shape = g.shape(index)
    outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])

    def wide(size: Size) -> Value:
        return g.cast(g.sizes([size], INT64)[0], INT64)

    def places(count: Size) -> Value:
        steps: Value = g.op("range", Start=wide(0), End=wide(count), Step=wide(1))
        return steps

    def addresses(tensor: Value, picks: Value) -> Value:
        length, *after = g.shape(tensor)[axis:]
        lines = g.unsqueeze(places(outer), 1, 2) * wide(length)
        return g.reshape((lines + picks) * wide(math.prod(after)) + places(inner), [-1])

    picks = g.reshape(g.cast(index, INT64), [outer, shape[axis], inner])
    if g.old in SINCE_3:
        picks = g.where(picks < 0, picks + wide(g.size(x, axis)), picks)
    flat, targets = g.reshape(x, [-1]), addresses(x, picks)
    if "Value" not in g.inputs:
        return g.reshape(g.op(call.op, Input=flat, Index=targets, Axis=0), shape)
    value = g.inputs["Value"]
    sources = addresses(value, g.unsqueeze(places(shape[axis]), 1))
    terms = g.op("take_along_axis", Input=g.reshape(value, [-1]), Index=sources, Axis=0)
    out = g.op(call.op, Input=flat, Index=targets, Value=terms, **{**call.attrs, "Axis": 0})
    return g.reshape(out, g.shape(x))
