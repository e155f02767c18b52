"""Ways to follow what is known of small tensors through an op, for a kernel's `follow`.

Each gives the outputs' `Meta` with `values` or `natural` filled in. They run the op's own
reference, so that `shape`, `slice`, `concat` and `reshape` need no second definition.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from oprun.core.attributes import has_open
from oprun.core.call import Call
from oprun.core.slots import flatten, gather
from oprun.core.tensors import MOST_KNOWN, OPEN, Array, Meta, Tensor, entries, is_natural

Follow: TypeAlias = Callable[[Call], Mapping[str, Meta]]


def is_small(tensor: Tensor) -> bool:
    return OPEN not in tensor.shape and tensor.size <= MOST_KNOWN


def as_array(tensor: Tensor) -> Array | None:
    """None unless every entry is known."""
    if not isinstance(tensor, Meta):
        return tensor
    if not is_small(tensor) or has_open(values := entries(tensor)):
        return None
    return np.array(values, tensor.dtype).reshape(tensor.shape)


def as_meta(tensor: Tensor) -> Meta:
    """With its values, if it is small."""
    if isinstance(tensor, Meta):
        return tensor
    return Meta(tensor.shape, tensor.dtype, entries(tensor) if is_small(tensor) else None)


def moves(*names: str) -> Follow:
    """For an op whose outputs are entries of these inputs, in other places."""

    def follow(call: Call) -> Mapping[str, Meta]:
        moved = flatten({name: call[name] for name in names})
        others = {n: as_array(x) for n, x in flatten(call.tensors).items() if n not in moved}
        natural = all(map(is_natural, moved.values()))
        outputs = {name: meta._replace(natural=natural) for name, meta in call.outputs.items()}
        if any(x is None for x in others.values()) or not _can_run(call, moved):
            return outputs
        pool: list[Any] = []
        places = {}
        for name, tensor in moved.items():
            places[name] = np.arange(tensor.size).reshape(tensor.shape) + len(pool)
            pool += entries(tensor)
        if others and call.with_args(**gather(others | _zeros(moved))).refusal:
            return outputs
        landed = call.unrounded(**gather(others | places))
        return {
            name: meta._replace(values=tuple(pool[int(at)] for at in np.ravel(landed[name])))
            for name, meta in outputs.items()
        }

    return follow


def per_element(natural: Callable[..., bool] = lambda: False) -> Follow:
    """For an op that works entry by entry. `natural` says if none can fall below 0 by it."""

    def follow(call: Call) -> Mapping[str, Meta]:
        tensors = flatten(call.tensors)
        ((name, meta),) = call.outputs.items()
        meta = meta._replace(
            natural=all(map(is_natural, tensors.values())) and call.invoke(natural)
        )
        if meta.ndim > 1 or not meta.size or not _can_run(call, tensors):
            return {name: meta}
        unknown, filled = np.zeros(meta.size, bool), {}
        for slot, tensor in tensors.items():
            unknown |= [value is OPEN for value in entries(tensor)]
            values = [1 if value is OPEN else value for value in entries(tensor)]
            filled[slot] = np.array(values, tensor.dtype).reshape(tensor.shape)
        stand_in = call.with_args(**gather(filled))
        if unknown.all() or stand_in.refusal:
            return {name: meta}
        pairs = zip(entries(stand_in.compute()[name]), unknown, strict=True)
        return {name: meta._replace(values=tuple(OPEN if gap else v for v, gap in pairs))}

    return follow


def positions(*names: str) -> Follow:
    """For an op whose outputs of these names are positions or counts."""
    return lambda call: {n: m._replace(natural=n in names) for n, m in call.outputs.items()}


def _can_run(call: Call, inputs: Mapping[str, Tensor]) -> bool:
    return call.knows(*call.settings) and all(
        map(is_small, (*inputs.values(), *call.outputs.values()))
    )


def _zeros(tensors: Mapping[str, Tensor]) -> dict[str, Array]:
    return {name: np.zeros(tensor.shape, tensor.dtype) for name, tensor in tensors.items()}
