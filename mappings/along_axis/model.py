"""take_along_axis and put_along_axis, on flat addresses."""

import math

import numpy as np

from oprun.core.call import Call
from oprun.core.tensors import FLOATS, Array, Shape, accumulator
from oprun.releases.imitation import Faults, Model, Outputs

from ..c_arithmetic import exact, quotient, require_inside, scatter_sum
from .rows import TRUNCATING


def _addresses(call: Call, shape: Shape, along: Array | None, faults: Faults) -> Array:
    """In a tensor of `shape`, each position of Index, with `along` as its place on the axis."""
    index = call["index"].shape
    axis = call["axis"] % len(index)
    coordinates: list[Array] = list(np.indices(index, sparse=True))
    if along is not None:
        coordinates[axis] = along
    strides = [math.prod(shape[d + 1 :]) for d in range(len(shape))]
    if "T4" in faults:
        # The dimensions on each side of the axis are run through as one.
        line = math.prod(shape[axis:])
        strides[:axis] = [math.prod(index[d + 1 : axis]) * line for d in range(axis)]
        strides[axis + 1 :] = [math.prod(index[d + 1 :]) for d in range(axis + 1, len(index))]
    offsets = sum(c * stride for c, stride in zip(coordinates, strides, strict=True))
    return np.broadcast_to(offsets, index).ravel()


def _targets(call: Call, faults: Faults) -> Array:
    index = call["index"].astype(np.int64)
    if "T2" not in faults:
        index = np.where(index < 0, index + call.x.shape[call["axis"]], index)
    targets = _addresses(call, call.x.shape, index, faults)
    require_inside(targets, call.x.size, "T3" if "T3" in faults else "T2")
    return targets


def _values(call: Call, faults: Faults) -> Array:
    value = call["value"]
    values: Array = value.ravel()[_addresses(call, value.shape, None, faults)]
    return values


def _is_first(targets: Array) -> Array:
    first = np.zeros(targets.size, bool)
    first[np.unique(targets, return_index=True)[1]] = True
    return first


def _is_last(targets: Array) -> Array:
    return _is_first(targets[::-1])[::-1]


def _divided(total: Array, counts: Array, faults: Faults) -> Array:
    return quotient(total, counts.astype(total.dtype) if "T10" in faults else counts, "T10")


def take(call: Call, faults: Faults) -> Outputs:
    taken = call["x"].ravel()[_targets(call, faults)]
    return {"out": taken.reshape(call["index"].shape)}


def take_grad(call: Call, faults: Faults) -> Outputs:
    x = call.x
    summing = x.dtype if "T33" in faults else exact(x.dtype)
    x_grad = scatter_sum(x.size, _targets(call, faults), call["out_grad"], summing)
    return {"x_grad": x_grad.astype(x.dtype).reshape(x.shape)}


def put(call: Call, faults: Faults) -> Outputs:
    x, reduce, include_self = call.x, call["reduce"], call["include_self"]
    if reduce in ("add", "mean"):
        working = x.dtype if "T33" in faults else exact(x.dtype)
    else:
        working = x.dtype if reduce == "assign" else accumulator(x.dtype)
    targets, values = _targets(call, faults), _values(call, faults).astype(working)
    out = call["x"].astype(working).ravel()
    if reduce == "assign":
        last = _is_last(targets)
        out[targets[last]] = values[last]
        return {"out": out.reshape(x.shape)}

    first = _is_first(targets) & (not include_self)
    out[targets[first]] = values[first]
    combined = ~first
    if "T11" in faults:
        combined &= ~np.isnan(values)
    combine = {"amax": np.maximum, "amin": np.minimum, "add": np.add, "mean": np.add}
    combine.get(reduce, np.multiply).at(out, targets[combined], values[combined])
    if reduce == "mean":
        hit, counts = np.unique(targets, return_counts=True)
        out[hit] = _mean(out[hit], counts + include_self, faults)
    return {"out": out.astype(x.dtype).reshape(x.shape)}


def _mean(total: Array, counts: Array, faults: Faults) -> Array:
    truncated = _divided(total, counts, faults)
    if total.dtype.kind == "f" or ("T10" in faults and faults.release in TRUNCATING):
        return truncated
    return np.asarray(total // (counts.astype(total.dtype) if "T10" in faults else counts))


def put_grad(call: Call, faults: Faults) -> Outputs:
    x, reduce, include_self = call.x, call["reduce"], call["include_self"]
    index, targets = call["index"], _targets(call, faults)
    x_grad = call["out_grad"].flatten()
    g = x_grad[targets]
    if reduce == "assign":
        own, values_grad = np.zeros_like(g), np.where(_is_last(targets), g, 0)
    elif reduce == "add":
        own = values_grad = g
    elif reduce == "mean":
        own = values_grad = _divided(g, np.bincount(targets)[targets] + include_self, faults)
    elif reduce in ("amax", "amin"):
        own, values_grad = _extreme_grads(call, targets, g, faults)
    else:
        own, values_grad = _product_grads(call, targets, g, faults)
    x_grad[targets] = own if include_self else 0

    shape = (
        index.shape
        if "T7" in faults
        else (index if call.get("value") is None else call["value"]).shape
    )
    value_grad = np.zeros(shape, x.dtype)
    value_grad[tuple(map(slice, index.shape))] = values_grad.reshape(index.shape)
    return {"x_grad": x_grad.reshape(x.shape), "value_grad": value_grad}


def _values_for_their_grad(call: Call, faults: Faults) -> Array:
    if "T7" in faults:
        return np.ravel(call["value"])[: call["index"].size]
    return _values(call, faults)


def _extreme_grads(call: Call, targets: Array, g: Array, faults: Faults) -> tuple[Array, Array]:
    """For each position of Index, the gradient of its target in Input and of its Value."""
    own, out = (call[name].ravel()[targets] for name in ("x", "out"))
    own_wins = (own == out) & (call["include_self"] or "T9" in faults)

    def share(wins: Array, values: Array) -> Array:
        ties = np.bincount(targets, values == out).astype(np.int64)[targets] + own_wins
        return np.where(wins, _divided(g, np.where(wins, ties, 1), faults), 0)

    values = _values_for_their_grad(call, faults)
    own_grad = share(own_wins & call["include_self"], _values(call, faults))
    return own_grad, share(values == out, values)


def _product_grads(call: Call, targets: Array, g: Array, faults: Faults) -> tuple[Array, Array]:
    """For each position of Index, the gradient of its target in Input and of its Value."""
    own, out = (call[name].ravel()[targets] for name in ("x", "out"))
    values = _values_for_their_grad(call, faults)
    if "T8" not in faults:
        return _by_other_factors(own, values, targets, g, call["include_self"])
    # C multiplies small integers as int.
    promoted = g.dtype if g.dtype in FLOATS else np.promote_types(g.dtype, np.int32)
    own_grad = quotient(g.astype(promoted) * out, own, "T8") if call["include_self"] else g
    return own_grad.astype(g.dtype), g * quotient(out, values, "T8")


def _by_other_factors(
    own: Array, values: Array, targets: Array, g: Array, include_self: bool
) -> tuple[Array, Array]:
    own_grad, values_grad, working = np.empty_like(g), np.empty_like(g), exact(g.dtype)
    order = np.argsort(targets, kind="stable")
    for sources in np.split(order, np.unique(targets[order], return_index=True)[1])[1:]:
        factors = values[sources].astype(working)
        before, after = (
            np.cumulative_prod(each[:-1], dtype=working, include_initial=True)
            for each in (factors, factors[::-1])
        )
        own_grad[sources] = g[sources] * factors.prod(dtype=working)
        values_grad[sources] = g[sources] * before * after[::-1] * own[sources] ** include_self
    return own_grad, values_grad


MODELS: dict[str, Model] = {
    "take_along_axis": take,
    "take_along_axis_grad": take_grad,
    "put_along_axis": put,
    "put_along_axis_grad": put_grad,
}
