"""Simpler forms of a call, knowing nothing of its op. Validation weeds out the invalid ones.

Every form is strictly simpler than its source, so shrinking ends.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from oprun.checks.calls import Recipe, upstream_meta
from oprun.core.errors import InputError
from oprun.core.tensors import FLOATS, INDICES, MAX_RANK, Array, DType, accumulator, widen

Simplification: TypeAlias = Callable[[Recipe], Iterator[Recipe]]

FLOAT32 = np.dtype(np.float32)
FEW = 16
"""A tensor of this size is simplified element by element."""


def steps(recipe: Recipe) -> list[Simplification]:
    """The ways to simplify, those that make the others cheaper first."""
    slots = list(recipe.origin.inputs)
    groups = [slots, *([slot] for slot in slots)] if len(slots) > 1 else [slots]
    return [
        _plain_backward,
        *(partial(_cropped, group, axis) for group in groups for axis in range(MAX_RANK)),
        _without_unit_axes,
        _in_float32,
        *(partial(_simpler_attr, name) for name in recipe.origin.attrs),
        *(partial(_simpler_values, slot) for slot in [None, *slots]),
    ]


def changed(
    recipe: Recipe,
    inputs: Mapping[str, Array] | None = None,
    attrs: Mapping[str, Any] | None = None,
    *,
    keep_end: bool = False,
) -> Iterator[Recipe]:
    """The recipe with these inputs and attributes (None drops one), if that is a valid call.

    The upstream gradient is cut to fit, at its start if `keep_end`.
    """
    origin = recipe.origin.replace(
        inputs={**recipe.origin.inputs, **(inputs or {})},
        attrs={n: v for n, v in {**recipe.origin.attrs, **(attrs or {})}.items() if v is not None},
    )
    upstream = recipe.upstream
    with contextlib.suppress(InputError):
        shape, dtype, *_ = upstream_meta(origin)
        if upstream is not None:
            if upstream.ndim == len(shape):
                kept = (slice(-n, None) if keep_end else slice(n) for n in shape)
                upstream = upstream[(*kept, ...)]
            upstream = _cast(np.resize(upstream, shape), dtype)
        yield recipe._replace(origin=origin, upstream=upstream)


def in_dtype(recipe: Recipe, dtype: DType) -> dict[str, Array]:
    """The inputs that share the call's dtype, in another."""
    old = _first(recipe).dtype
    return {slot: _cast(x, dtype) for slot, x in recipe.origin.inputs.items() if x.dtype == old}


def _cast(array: Array, dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        return (array if dtype.kind == "c" else array.real).astype(dtype)


def _first(recipe: Recipe) -> Array:
    return next(iter(recipe.origin.inputs.values()), np.zeros((), recipe.origin.dtype))


def _plain_backward(recipe: Recipe) -> Iterator[Recipe]:
    if recipe.alter is not None:
        yield recipe._replace(alter=None)
    if recipe.omitted:
        yield recipe._replace(omitted=frozenset())


def _cropped(slots: list[str], axis: int, recipe: Recipe) -> Iterator[Recipe]:
    tensors = {slot: x for slot in slots if (x := recipe.origin.inputs[slot]).ndim > axis}
    length = max((x.shape[axis] for x in tensors.values()), default=0)
    powers = [1 << power for power in range(length.bit_length())]
    # A size may have to stay just past an edge, or stay a multiple of an attribute.
    factors = [value for value in recipe.origin.attrs.values() if type(value) is int]
    sizes = {*powers, *(n + 1 for n in powers), *(length - n for n in powers), *factors}
    for size in sorted(size for size in sizes if 0 < size < length):
        for start in (0, length - size):
            kept = (*[slice(None)] * axis, slice(start, start + size))
            inputs = {slot: x[kept].copy() for slot, x in tensors.items()}
            if recipe.origin.replace(inputs={**recipe.origin.inputs, **inputs}).refusal:
                _, *others = {**recipe.origin.inputs, **inputs}.items()
                for slot, x in others:
                    if x.dtype in INDICES:
                        inputs[slot] = np.where(x < 0, x, (x - start).clip(0)).clip(-size, size - 1)
            yield from changed(recipe, inputs, keep_end=start > 0)


def _without_unit_axes(recipe: Recipe) -> Iterator[Recipe]:
    rank = _first(recipe).ndim
    tensors = {slot: x for slot, x in recipe.origin.inputs.items() if x.ndim == rank}
    name = recipe.origin.signature.legacy_names.get("axis", "")
    named = recipe.origin.attrs.get(name)
    for axis in range(rank):
        if any(x.shape[axis] != 1 for x in tensors.values()):
            continue
        attrs: dict[str, Any] = {}
        if named is not None:
            others = [a for a in np.ravel(named).tolist() if a % rank != axis]
            renumbered = [a - (0 <= axis < a) + (a < axis - rank) for a in others]
            attrs[name] = renumbered if np.ndim(named) else (renumbered or [0])[0]
        yield from changed(recipe, {slot: x.squeeze(axis) for slot, x in tensors.items()}, attrs)


def _in_float32(recipe: Recipe) -> Iterator[Recipe]:
    dtype = _first(recipe).dtype
    if recipe.origin.inputs and dtype in FLOATS and dtype != FLOAT32:
        yield from changed(recipe, in_dtype(recipe, FLOAT32))


def _simpler_attr(name: str, recipe: Recipe) -> Iterator[Recipe]:
    value = recipe.origin.attrs.get(name)
    # Another mode may add up values that this one only compares.
    if value is None or (isinstance(value, str) and _near_overflow(recipe)):
        return
    yield from changed(recipe, attrs={name: None})
    if value in ("NHWC", "NDHWC"):
        upstream = None if recipe.upstream is None else np.moveaxis(recipe.upstream, -1, 1)
        inputs = {
            slot: np.moveaxis(x, -1, 1).copy()
            for slot, x in recipe.origin.inputs.items()
            if x.ndim > 2
        }
        yield from changed(recipe._replace(upstream=upstream), inputs, {name: None})
    for simpler in _simpler_numbers(value, _first(recipe).ndim):
        yield from changed(recipe, attrs={name: simpler})
        if type(value) is int and value > simpler > 0:
            # A length that is a multiple of the attribute may have to stay one.
            slot, x = next(iter(recipe.origin.inputs), ""), _first(recipe)
            for axis in (axis for axis, length in enumerate(x.shape) if length % value == 0):
                cut = x.take(range(x.shape[axis] // value * simpler), axis)
                yield from changed(recipe, {slot: cut}, {name: simpler})


def _near_overflow(recipe: Recipe) -> bool:
    tensors = [x for x in recipe.origin.inputs.values() if x.dtype in FLOATS]
    return any(
        np.abs(widen(x[np.isfinite(x)])).max(initial=0)
        > float(ml_dtypes.finfo(accumulator(x.dtype)).max) ** 0.75
        for x in tensors
    )


def _simpler_numbers(value: Any, rank: int) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        if len(value) > 1:
            yield list(value[::2])
        for at, entry in enumerate(value):
            for simpler in _simpler_numbers(entry, rank):
                yield [*value[:at], simpler, *value[at + 1 :]]
    elif type(value) is int:
        smaller = {0, 1, 2, value // 2, value - 1} if value >= 0 else {value % max(rank, 1), 1}
        yield from sorted(n for n in smaller if n >= 0 and (n < value or value < 0))
    elif isinstance(value, float):
        for simpler in (1.0, 2.0, float(f"{value:.1g}")):
            if simpler == value:
                break
            yield simpler


def _simpler_values(slot: str | None, recipe: Recipe) -> Iterator[Recipe]:
    """Of an input, or of the upstream gradient if `slot` is None."""
    array = recipe.upstream if slot is None else recipe.origin.inputs[slot]
    if array is None:
        return
    cost = _reading_cost(array)
    for values in _other_values(array):
        simpler = _cast(np.asarray(values), array.dtype).reshape(array.shape)
        if _reading_cost(simpler) >= cost:
            continue
        if slot is None:
            yield recipe._replace(upstream=simpler)
        else:
            yield from changed(recipe, {slot: simpler})


def _other_values(array: Array) -> Iterator[Array]:
    yield np.zeros_like(array)
    yield np.ones_like(array)
    if array.size <= FEW:
        yield np.arange(1, array.size + 1)
    if array.dtype in FLOATS:
        yield np.nan_to_num(widen(array), nan=1, posinf=1, neginf=-1)
        yield np.round(widen(array), 0)
    for at in range(array.size if array.size <= FEW else 0):
        for value in (0, 1, 2, -1):
            simpler = array.flatten()
            simpler[at] = _cast(np.array(value), array.dtype)
            yield simpler


def _reading_cost(array: Array) -> float:
    """Small whole numbers read best, and NaN and infinity worst."""
    values = widen(array).astype(np.complex128)
    finite = values[np.isfinite(values)]
    fractions = np.count_nonzero(finite.real != np.floor(finite.real))
    digits = np.log2(1 + np.abs(finite / 2)).sum() + np.count_nonzero(finite.real < 0) * 2
    return float(digits + 8 * fractions + 2000 * (values.size - finite.size))
