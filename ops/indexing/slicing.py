"""Ops that read or write a range of each of some axes. Bounds mean what they do in Python."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from oprun.core.attributes import NAMEABLE, Ints, Longs, Scalars
from oprun.core.call import Call
from oprun.core.errors import InputError
from oprun.core.kernel import kernel
from oprun.core.known import moves
from oprun.core.tensors import OPEN, Array, DType, Meta, Shape, differ, shape_text
from oprun.core.tolerance import MOVED
from oprun.sampling import Draw, Sample
from oprun.sampling.values import EXTREME

from ..validation import require_dtype, wrap_axis

_FAR = 2**31 - 1
"""How Paddle writes a bound that was left out."""


def _ranges(rank: int, axes: Shape, starts: Shape, ends: Shape, **step: Shape) -> tuple[slice, ...]:
    """One for every axis. `step` is the op's steps, if it has any, by its name for them."""
    for name, numbers in {"starts": starts, "ends": ends, **step}.items():
        if len(numbers) != len(axes):
            raise InputError(
                f"`{name}` must hold one number for each of `axes` {list(axes)}, not {len(numbers)}"
            )
        if name in step and 0 in numbers:
            raise InputError(f"`{name}` must not hold 0")
    if not rank:
        raise InputError("`x` has rank 0, and so no axis")
    steps = next(iter(step.values()), (1,) * len(axes))
    wrapped = [wrap_axis(axis, rank, "axes") for axis in axes]
    if len(set(wrapped)) < len(axes):
        raise InputError(f"`axes` names an axis twice: {list(axes)}")
    named = dict(zip(wrapped, map(slice, starts, ends, steps), strict=True))
    return tuple(named.get(axis, slice(None)) for axis in range(rank))


def _read_ranges(
    rank: int,
    axes: Shape,
    starts: Shape,
    ends: Shape,
    infer_flags: Shape,
    decrease_axis: Shape,
    **step: Shape,
) -> tuple[slice, ...]:
    """`x[i]` for an `i` that only a run tells is saved as `i:i+1`, so -1:0 is the last element."""
    ranges = list(_ranges(rank, axes, starts, ends, **step))
    for axis, start, end, flag in zip(axes, starts, ends, infer_flags, strict=False):
        if (start, end, flag) == (-1, 0, -1) and axis in decrease_axis:
            ranges[axis] = slice(-1, None)
    return tuple(ranges)


def _length(size: int, part: slice) -> int:
    is_open = OPEN in (size, part.start, part.stop, part.step)
    return OPEN if is_open else len(range(size)[part])


def _decreased(shape: Shape, ranges: tuple[slice, ...], dropped: Shape, name: str) -> Shape:
    """The shape of the part, without the `dropped` axes."""
    sizes = list(map(_length, shape, ranges))
    for axis in dropped:
        if not 0 <= axis < len(shape):
            raise InputError(f"`{name}` must lie in [0, {len(shape)}), not {axis}")
        if differ(sizes[axis], 1):
            raise InputError(f"`{name}` drops axis {axis}, of which {sizes[axis]} are taken, not 1")
    return tuple(size for axis, size in enumerate(sizes) if axis not in dropped)


def _bound(draw: Draw, place: int, size: int, step: int) -> int:
    """One way to write a place, which is -1 for before the first element."""
    if place == (size if step > 0 else size - 1) and draw.chance(0.5):
        return draw.choice([_FAR, _FAR, size + 2])
    if place == -1 or (place == 0 and step > 0 and draw.chance(0.15)):
        return draw.choice([-size - 1, -size - 3, -_FAR - 1])
    return place - size if place < size and draw.chance(0.3) else place


def _sample_range(draw: Draw, size: int, step: int, *, single: bool) -> tuple[int, int]:
    if single:
        start = draw.integer(-size, size - 1)
        return start, _FAR if start == -1 else start + 1
    if not size or draw.chance(0.08):
        return draw.integer(-size - 2, size + 2), draw.integer(-size - 2, size + 2)
    first = 0 if draw.chance(0.4) else draw.integer(0, size - 1)
    last = size - 1 if draw.chance(0.4) else draw.integer(first, size - 1)
    if step > 0:
        return _bound(draw, first, size, step), _bound(draw, last + 1, size, step)
    end = -1 if first == 0 and draw.chance(0.4) else _bound(draw, first - 1, size, step)
    return _bound(draw, last, size, step), end


def _sample_ranges(
    draw: Draw, shape: Shape, steps: tuple[int, ...]
) -> tuple[dict[str, list[int]], list[int], list[int]]:
    """The attributes for the bounds, then the steps, then the axes to drop."""
    count = draw.pick("axes", (1, 1, 1, 2, 2, 3))
    axes = draw.rng.permutation(len(shape))[:count].tolist()
    drops = draw.flag("decrease", 3)
    dropped = sorted(axis for axis in axes if drops and shape[axis] and draw.chance(0.7))
    taken = [1 if axis in dropped else draw.choice(steps) for axis in axes]
    bounds = [
        _sample_range(draw, shape[axis], step, single=axis in dropped)
        for axis, step in zip(axes, taken, strict=True)
    ]
    if not dropped and draw.flag("negative axis", 12):
        axes[0] -= len(shape)
    starts, ends = map(list, zip(*bounds, strict=True))
    return {"axes": axes, "starts": starts, "ends": ends}, taken, dropped


def _sample_read(draw: Draw, dtype: DType, steps: tuple[int, ...] = ()) -> Sample:
    x = draw.values(draw.shape(draw.rank()), dtype, EXTREME)
    attrs, strides, dropped = _sample_ranges(draw, x.shape, steps or (1,))
    flag = draw.pick("infer flag", (1, 1, 1, -1))
    for place, axis in enumerate(attrs["axes"]):
        if flag == -1 and axis in dropped and attrs["starts"][place] == -1:
            attrs["ends"][place] = 0
    attrs |= {"infer_flags": [flag] * len(strides), "decrease_axis": dropped}
    return Sample({"x": x}, attrs | ({"strides": strides} if steps else {}))


def _infer_slice(x: Meta, **attrs: Shape) -> Meta:
    ranges = _read_ranges(x.ndim, **attrs)
    return x.reshape(_decreased(x.shape, ranges, attrs["decrease_axis"], "decrease_axis"))


@kernel(
    "slice",
    infer=_infer_slice,
    sizes=("starts", "ends"),
    follow=moves("x"),
    tolerance=MOVED,
    sample=_sample_read,
)
def plain_slice(
    x: Array, axes: Ints, starts: Longs, ends: Longs, infer_flags: Ints, decrease_axis: Ints
) -> Array:
    part = x[_read_ranges(x.ndim, axes, starts, ends, infer_flags, decrease_axis)]
    return part.squeeze(tuple(set(decrease_axis)))


def _infer_strided_slice(x: Meta, **attrs: Shape) -> Meta:
    return x.reshape(_infer_slice(x, **attrs).shape or (1,))


_STEPS = (1, 1, 2, 3, -1, -1, -2, -3)


@kernel(
    infer=_infer_strided_slice,
    sizes=("starts", "ends", "strides"),
    follow=moves("x"),
    tolerance=MOVED,
    sample=lambda draw, dtype: _sample_read(draw, dtype, _STEPS),
)
def strided_slice(
    x: Array,
    axes: Ints,
    starts: Longs,
    ends: Longs,
    strides: Longs,
    infer_flags: Ints,
    decrease_axis: Ints,
) -> Array:
    """Unlike slice, it never gives a scalar."""
    part = x[_read_ranges(x.ndim, axes, starts, ends, infer_flags, decrease_axis, strides=strides)]
    return np.atleast_1d(part.squeeze(tuple(set(decrease_axis))))


def _assigned_shape(
    shape: Shape, ranges: tuple[slice, ...], decrease_axes: Shape, none_axes: Shape
) -> Shape:
    """The shape that the value is broadcast to. Each of `none_axes` adds a 1 before that axis."""
    _decreased(shape, ranges, decrease_axes, "decrease_axes")
    sizes: list[int] = []
    for axis, size in enumerate(map(_length, shape, ranges)):
        sizes += [1] * none_axes.count(axis) + [size] * (axis not in decrease_axes)
    return (*sizes, *(1 for axis in none_axes if axis >= len(shape)))


def _written_value(shape: Shape, values: tuple[float, ...], dtype: DType) -> Array:
    if any(size < 0 for size in shape) or len(values) != math.prod(shape):
        raise InputError(
            f"without `value`, `values` must fill `shape` {list(shape)}, but holds {len(values)}"
        )
    return np.array(values).astype(dtype).reshape(shape)


def _infer_set_value(x: Meta, value: Meta | None, **attrs: Any) -> Meta:
    ranges = _ranges(x.ndim, attrs["axes"], attrs["starts"], attrs["ends"], steps=attrs["steps"])
    target = _assigned_shape(x.shape, ranges, attrs["decrease_axes"], attrs["none_axes"])
    if value is None:
        value = Meta.of(_written_value(attrs["shape"], attrs["values"], np.dtype(float)))
    else:
        require_dtype("value", value, x.dtype)
    pairs = zip(value.shape[::-1], (*target[::-1], *[1] * value.ndim), strict=False)
    if any(own != 1 and differ(own, size) for own, size in pairs):
        raise InputError(
            f"a value that is {shape_text(value.shape)} does not broadcast to the part of `x`, "
            f"which is {shape_text(target)}"
        )
    return x


def _follow_set_value(call: Call) -> Mapping[str, Meta]:
    if "value" not in call:
        call = call.with_args(value=_written_value(call["shape"], call["values"], call.dtype))
    return moves("x", "value")(call)


def _sample_set_value(draw: Draw, dtype: DType) -> Sample:
    x = draw.values(draw.shape(draw.rank()), dtype, EXTREME)
    bounds, steps, dropped = _sample_ranges(draw, x.shape, _STEPS)
    added = [draw.integer(0, x.ndim)] if x.ndim < 6 and draw.flag("none axis", 5) else []
    ranges = _ranges(x.ndim, **{n: tuple(v) for n, v in (bounds | {"steps": steps}).items()})
    target = _assigned_shape(x.shape, ranges, tuple(dropped), tuple(added))
    form = draw.pick("value", ("whole", "broadcast", "one", "written"))
    if form != "whole":
        target = tuple(1 if draw.chance(0.3) else n for n in target[draw.integer(0, len(target)) :])
    attrs = bounds | {"steps": steps, "decrease_axes": dropped, "none_axes": added}
    if form in ("whole", "broadcast"):
        return Sample({"x": x, "value": draw.values(target, dtype, EXTREME)}, attrs)
    shape = target if form == "written" and 0 < math.prod(target) <= 64 else (1,)
    values = draw.rng.integers(0, 99, math.prod(shape)) / (1 if dtype.kind in "iu" else 8)
    return Sample({"x": x}, attrs | {"shape": shape, "values": values.tolist()})


@kernel(
    infer=_infer_set_value,
    dtypes=NAMEABLE,
    sizes=("starts", "ends", "steps"),
    follow=_follow_set_value,
    tolerance=MOVED,
    sample=_sample_set_value,
)
def set_value(
    x: Array,
    value: Array | None,
    starts: Longs,
    ends: Longs,
    steps: Longs,
    axes: Longs,
    decrease_axes: Longs,
    none_axes: Longs,
    shape: Longs,
    values: Scalars,
) -> Array:
    out, ranges = x.copy(), _ranges(x.ndim, axes, starts, ends, steps=steps)
    # Axes of length 1 come and go without a copy, so this writes to `out`.
    part = out[ranges].reshape(_assigned_shape(x.shape, ranges, decrease_axes, none_axes))
    part[...] = _written_value(shape, values, x.dtype) if value is None else value
    return out
