"""Where `assign` aims at a target more than once, any of its values may be the one that stays."""

from collections.abc import Iterator, Mapping

import numpy as np

from oprun.core.tensors import Array

from .reference import by_target, corner, targets


def _same_bits(one: Array, other: Array) -> Array:
    bits = f"u{one.dtype.itemsize}"
    return np.asarray((one.view(bits) == other.view(bits)) | ((one != one) & (other != other)))


def put_along_axis(
    x: Array, index: Array, value: Array, axis: int, reduce: str, actual: Mapping[str, Array]
) -> Iterator[Array]:
    if reduce != "assign":
        return
    out, values = x.flatten(), value[corner(index)].ravel()
    for target, sources in by_target(targets(x.shape, index, axis)):
        stayed = _same_bits(values[sources], actual["out"].ravel()[target, None])
        out[target] = values[sources[np.arange(len(target)), stayed.argmax(axis=1)]]
    yield out.reshape(x.shape)


def put_along_axis_grad(
    x: Array,
    index: Array,
    value: Array | None,
    out: Array | None,
    out_grad: Array,
    axis: int,
    reduce: str,
    actual: Mapping[str, Array],
) -> Iterator[dict[str, Array]]:
    if reduce != "assign":
        return
    x_grad, values_grad = out_grad.flatten(), np.zeros(index.size, x.dtype)
    received = actual["value_grad"][corner(index)].ravel() != 0
    for target, sources in by_target(targets(x.shape, index, axis)):
        stayed = np.ones(sources.shape, bool)
        if value is not None and out is not None:
            stayed = _same_bits(value[corner(index)].ravel()[sources], out.ravel()[target, None])
        if not stayed.any(axis=1).all():
            return
        winner = (stayed * (1 + received[sources])).argmax(axis=1)
        values_grad[sources[np.arange(len(target)), winner]] = out_grad.ravel()[target]
        x_grad[target] = 0
    value_grad = np.zeros_like(actual["value_grad"])
    value_grad[corner(index)] = values_grad.reshape(index.shape)
    yield {"x_grad": x_grad.reshape(x.shape), "value_grad": value_grad}
