"""take_along_axis and put_along_axis as they are defined, in terms of targets and their terms."""

from collections.abc import Iterator

import numpy as np

from oprun.core.tensors import Array, Shape, widen

from ..reference_math import divide


def targets(shape: Shape, index: Array, axis: int) -> Array:
    """For each position of `index`, in row-major order, the flat offset of its target."""
    coordinates: list[Array] = list(np.indices(index.shape, sparse=True))
    coordinates[axis] = np.where(index < 0, index.astype(np.int64) + shape[axis], index)
    if not index.size:
        return np.zeros(0, dtype=np.int64)
    return np.ravel(np.ravel_multi_index(coordinates, shape))


def by_target(flat_targets: Array) -> Iterator[tuple[Array, Array]]:
    """Targets, each with a row of the positions that aim at it, in order.

    Targets come in batches whose rows have one length, so that a batch is a matrix.
    """
    order = np.argsort(flat_targets, kind="stable")
    hit, starts, counts = np.unique(flat_targets[order], return_index=True, return_counts=True)
    for count in np.unique(counts):
        batch = counts == count
        yield hit[batch], order[starts[batch, None] + np.arange(count)]


def corner(index: Array) -> tuple[slice, ...]:
    """The part of Value that is read."""
    return tuple(slice(size) for size in index.shape)


def _terms(own: Array, values: Array, include_self: bool) -> Array:
    return np.column_stack([own, values]) if include_self else values


def take_along_axis(x: Array, index: Array, axis: int) -> Array:
    taken: Array = x.ravel()[targets(x.shape, index, axis)]
    return taken.reshape(index.shape)


def take_along_axis_grad(x: Array, index: Array, out_grad: Array, axis: int) -> Array:
    zeros = np.zeros(x.shape, out_grad.dtype)
    return put_along_axis(zeros, index, out_grad, axis, "add", include_self=True)


def put_along_axis(
    x: Array, index: Array, value: Array, axis: int, reduce: str, include_self: bool
) -> Array:
    out, values = x.flatten(), value[corner(index)].ravel()
    for target, sources in by_target(targets(x.shape, index, axis)):
        if reduce == "assign":
            out[target] = values[sources[:, -1]]
            continue
        terms = widen(_terms(out[target], values[sources], include_self))
        if reduce in ("add", "mean"):
            result = terms.sum(axis=1, dtype=terms.dtype)
            if reduce == "mean":
                m = np.int64(terms.shape[1])
                result = result / m if terms.dtype.kind == "f" else result // m
        elif reduce in ("mul", "multiply"):
            result = terms.prod(axis=1, dtype=terms.dtype)
        else:
            result = terms.max(axis=1) if reduce == "amax" else terms.min(axis=1)
        out[target] = result.astype(x.dtype)
    return out.reshape(x.shape)


def put_along_axis_grad(
    x: Array,
    index: Array,
    value: Array | None,
    out: Array | None,
    out_grad: Array,
    axis: int,
    reduce: str,
    include_self: bool,
) -> dict[str, Array]:
    if value is None:
        value = np.zeros(index.shape, x.dtype)
    values = value[corner(index)].ravel()
    x_grad, values_grad = out_grad.flatten(), np.zeros(index.size, x.dtype)
    for target, sources in by_target(targets(x.shape, index, axis)):
        terms = widen(_terms(x.ravel()[target], values[sources], include_self))
        g = widen(out_grad.ravel()[target])[:, None]
        m = terms.shape[1]
        if reduce == "assign":
            grads = np.where(np.arange(m) == m - 1, g, 0)
        elif reduce == "add":
            grads = g.repeat(m, axis=1)
        elif reduce == "mean":
            grads = divide(g, m).repeat(m, axis=1)
        elif reduce in ("mul", "multiply"):
            grads = g * (_products_before(terms) * _products_before(terms[:, ::-1])[:, ::-1])
        else:
            assert out is not None
            winners = terms == widen(out.ravel()[target])[:, None]
            k = np.maximum(winners.sum(axis=1, keepdims=True), 1)
            grads = np.where(winners, divide(g, k), 0)
        grads = grads.astype(x.dtype)
        x_grad[target] = grads[:, 0] if include_self else 0
        values_grad[sources] = grads[:, 1:] if include_self else grads
    value_grad = np.zeros(value.shape, x.dtype)
    value_grad[corner(index)] = values_grad.reshape(index.shape)
    return {"x_grad": x_grad.reshape(x.shape), "value_grad": value_grad}


def _products_before(terms: Array) -> Array:
    """For each term, the product of those to its left."""
    return np.cumulative_prod(terms[:, :-1], axis=1, dtype=terms.dtype, include_initial=True)
