"""Ops that make a tensor from attributes or shapes, and those that copy or count."""

import math
from typing import Any

import ml_dtypes
import numpy as np

from oprun.core.attributes import NAMEABLE, Ints, Longs, Scalar, Scalars, has_open
from oprun.core.call import Call
from oprun.core.errors import InputError
from oprun.core.kernel import kernel
from oprun.core.known import moves, per_element
from oprun.core.slots import Lod
from oprun.core.tensors import (
    FLOATS,
    INDICES,
    INT32,
    INT64,
    OPEN,
    Array,
    DType,
    Meta,
    Shape,
    entries,
    is_natural,
)
from oprun.core.tolerance import MOVED, SELECTED, Tolerance, elementwise, rounding_error
from oprun.sampling import Draw, Sample
from oprun.sampling.values import EXTREME

from .validation import require_dtype, require_index_dtype

_NUMBERS = (*FLOATS, *INDICES)


def _any_tensor(draw: Draw, dtype: DType) -> Array:
    return draw.values(draw.shape(draw.rank(least=0)), dtype, EXTREME)


@kernel(
    "shape",
    infer=lambda input: Meta((input.ndim,), INT32),
    follow=lambda input: Meta((input.ndim,), INT32, input.shape, natural=True),
    unread=lambda: ("input",),
    tolerance=SELECTED,
    sample=lambda draw, dtype: Sample({"input": _any_tensor(draw, dtype)}, {}),
)
def shape_of(input: Array) -> Array:
    return np.array(input.shape)


@kernel(
    infer=lambda: Meta((), INT64),
    follow=lambda x: Meta((), INT64, (x.size,), natural=True),
    unread=lambda: ("x",),
    tolerance=SELECTED,
    sample=lambda draw, dtype: Sample({"x": _any_tensor(draw, dtype)}, {}),
)
def numel(x: Array) -> Array:
    return np.array(x.size)


@kernel(
    follow=lambda x: Meta(x.shape, x.dtype, natural=x.dtype.kind != "c"),
    unread=lambda: ("x",),
    tolerance=SELECTED,
    sample=lambda draw, dtype: Sample({"x": _any_tensor(draw, dtype)}, {}),
)
def fill_zeros_like(x: Array) -> Array:
    return np.zeros_like(x)


@kernel(
    follow=moves("x"),
    tolerance=MOVED,
    sample=lambda draw, dtype: Sample({"x": _any_tensor(draw, dtype)}, {}),
)
def assign(x: Array) -> Array:
    return x


def _infer_full(shape: Shape, dtype: DType | None) -> Meta:
    if dtype is None:
        raise InputError("`dtype` must name a dtype, not -1")
    if any(size < 0 for size in shape):
        raise InputError(f"`shape` must hold no size below 0, not {list(shape)}")
    return Meta(shape, dtype)


def _limits(dtype: DType) -> tuple[float, float]:
    if dtype.kind == "b":
        return 0, 1
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return -float(ml_dtypes.finfo(dtype).max), float(ml_dtypes.finfo(dtype).max)


def _filled(shape: Shape, value: float, dtype: DType) -> Array:
    """A whole number that the dtype can hold keeps all its digits."""
    low, high = _limits(dtype)
    is_exact = dtype.kind in "iu" and isinstance(value, int) and low <= value <= high
    return np.full(shape, np.array(value, dtype if is_exact else np.float64).astype(dtype))


def _natural_fill(call: Call, value: float) -> Meta:
    out = call.outputs["out"]
    return out._replace(natural=0 <= value <= _limits(out.dtype)[1])


def _fill_value(draw: Draw, dtype: DType) -> float:
    """One that the dtype can hold, more or less."""
    low, high = _limits(dtype)
    values = [0.0, 1.0, 2.75, 0.1, 0.3, 100.0, -3.5, -1.0, 1e-6, 16777217.0, -1e9, 1e30]
    specials = [math.inf, -math.inf, math.nan] if dtype in FLOATS and not draw.smooth else []
    return draw.choice([value for value in values if low <= value <= high] + specials)


def _sample_full(draw: Draw, dtype: DType) -> Sample:
    shape, value = draw.shape(draw.rank(least=0)), _fill_value(draw, dtype)
    if dtype == INT64 and draw.flag("many digits", 3):
        value = draw.choice([2**53 + 1, 2**63 - 1, -(2**63)])
    return Sample({}, {"shape": shape, "value": value, "dtype": dtype})


_FILL: dict[str, Any] = {"dtypes": NAMEABLE, "dtype_of": "dtype", "tolerance": SELECTED}


@kernel(
    infer=_infer_full, sizes=("shape", "value"), follow=_natural_fill, sample=_sample_full, **_FILL
)
def full(shape: Longs, value: Scalar, dtype: DType) -> Array:
    return _filled(shape, value, dtype)


def _infer_full_like(x: Meta, value: float, dtype: DType | None) -> Meta:
    out = x if dtype is None else x.astype(dtype)
    low, high = _limits(out.dtype)
    # A float32 attribute rounds the largest integers up.
    is_held = low <= value <= max(high, float(np.float32(min(high, 2**64))))
    if not (is_held or value is OPEN or (out.dtype.kind not in "iub" and not math.isfinite(value))):
        raise InputError(f"`value` is {value}, which {out.dtype} cannot hold")
    return out


def _sample_full_like(draw: Draw, dtype: DType) -> Sample:
    named = dtype if draw.flag("dtype") else None
    x = _any_tensor(draw, dtype if named is None else draw.choice([dtype, *_NUMBERS[2:]]))
    return Sample({"x": x}, {"value": _fill_value(draw, dtype), "dtype": named})


@kernel(
    infer=_infer_full_like,
    sizes=("value",),
    follow=_natural_fill,
    unread=lambda: ("x",),
    sample=_sample_full_like,
    **_FILL,
)
def full_like(x: Array, value: float, dtype: DType) -> Array:
    return _filled(x.shape, value, x.dtype if dtype is None else dtype)


def _with_batch(
    input: Array | Meta, input_lod: Lod, shape: Shape, input_dim_idx: int, output_dim_idx: int
) -> Shape:
    """A batch of sequences counts those, and not its rows."""
    if not 0 <= input_dim_idx < input.ndim:
        raise InputError(f"`input_dim_idx` must lie in [0, {input.ndim}), not {input_dim_idx}")
    if not 0 <= output_dim_idx < len(shape):
        raise InputError(f"`output_dim_idx` must lie in [0, {len(shape)}), not {output_dim_idx}")
    counts_sequences = input_lod and input_dim_idx == 0
    batch = len(input_lod[-1]) - 1 if counts_sequences else input.shape[input_dim_idx]
    return (*shape[:output_dim_idx], batch, *shape[output_dim_idx + 1 :])


def _infer_batch(call: Call, input: Meta, dtype: DType | None) -> Meta:
    return _infer_full(call.invoke(_with_batch, input=input), dtype)


def _sample_batch(draw: Draw, dtype: DType) -> Sample:
    side = max(math.isqrt(draw.budget), 1)
    x = draw.values(draw.shape(draw.integer(1, 4), side), draw.choice(_NUMBERS[2:]))
    shape = list(draw.shape(draw.integer(1, 4), side))
    source, target = draw.choice([0, draw.integer(0, x.ndim - 1)]), draw.integer(0, len(shape) - 1)
    shape[target] = draw.choice([-1, 1])
    attrs = {"shape": shape, "input_dim_idx": source, "output_dim_idx": target, "dtype": dtype}
    lod = {"input": [[0, len(x) // 2, len(x)]]} if len(x) > 1 and draw.flag("lod", 5) else {}
    return Sample({"input": x}, attrs | {"value": _fill_value(draw, dtype)}, lod=lod)


@kernel(
    infer=_infer_batch,
    sizes=("shape",),
    follow=_natural_fill,
    unread=lambda: ("input",),
    sample=_sample_batch,
    **_FILL,
)
def full_batch_size_like(
    input: Array,
    input_lod: Lod,
    shape: Ints,
    value: Scalar,
    dtype: DType,
    input_dim_idx: int,
    output_dim_idx: int,
) -> Array:
    sizes = _with_batch(input, input_lod, shape, input_dim_idx, output_dim_idx)
    return _filled(sizes, value, dtype)


def _infer_values(shape: Shape, dtype: DType | None, values: Scalars) -> Meta:
    out = _infer_full(shape, dtype)
    if len(values) != out.size:
        raise InputError(f"`shape` {list(shape)} takes {out.size} values, not {len(values)}")
    if out.dtype.kind in "iu":
        low, high = _limits(out.dtype)
        if not all(low <= value <= high for value in values):
            raise InputError(f"`values` has a number that {out.dtype} cannot hold")
    return out


def _sample_values(draw: Draw, dtype: DType) -> Sample:
    shape = draw.shape(draw.rank(least=0), min(draw.budget, 2000))
    values = entries(draw.values(shape, dtype, EXTREME).real)
    return Sample({}, {"shape": shape, "dtype": dtype, "values": values})


def _natural_values(call: Call, values: Scalars) -> Meta:
    return call.outputs["out"]._replace(natural=all(value >= 0 for value in values))


@kernel(infer=_infer_values, follow=_natural_values, sample=_sample_values, **_FILL)
def assign_value(shape: Ints, dtype: DType, values: Scalars) -> Array:
    return np.array(values, dtype if dtype.kind in "iu" else np.float64).reshape(shape)


def _number(name: str, tensor: Meta) -> Any:
    if tensor.size not in (1, OPEN):
        raise InputError(f"`{name}` must hold one number, not {tensor.size}")
    return OPEN if tensor.values is None else tensor.values[0]


def _infer_arange(start: Meta, end: Meta, step: Meta) -> Meta:
    require_dtype("end", end, start.dtype)
    require_dtype("step", step, start.dtype)
    first, last, stride = _number("start", start), _number("end", end), _number("step", step)
    if stride == 0:
        raise InputError("`step` must not be 0")
    if has_open((first, last, stride)):
        return Meta((OPEN,), start.dtype)
    if start.dtype in INDICES:
        return Meta((max(-((first - last) // stride), 0),), start.dtype)
    # The count is worked out in the tensors' own precision, so the end can be reached.
    rounded = start.dtype.type
    with np.errstate(all="ignore"):
        steps = float((rounded(last) - rounded(first)) / rounded(stride))
    if not math.isfinite(steps):
        raise InputError(f"no finite number of steps of {stride} leads from {first} to {last}")
    return Meta((max(math.ceil(steps), 0),), start.dtype)


def _natural_range(call: Call, start: Meta, end: Meta, step: Meta) -> Meta:
    stays_above = is_natural(step) or (is_natural(end) and start.dtype in INDICES)
    return call.outputs["out"]._replace(natural=is_natural(start) and stays_above)


def _scalars(draw: Draw, dtype: DType, **numbers: float) -> dict[str, Array]:
    shape = () if draw.flag("scalars", 6) else (1,)
    return {name: np.full(shape, float(number)).astype(dtype) for name, number in numbers.items()}


def _sample_arange(draw: Draw, dtype: DType) -> Sample:
    steps = [1, 1, 2, 7, -1, -3] + [0.1, 0.25, -0.3, 1.5] * (dtype in FLOATS)
    start, step = draw.choice([0, 0, 1, -5, 2.6, 100]), draw.choice(steps)
    count = draw.length(min(draw.budget, 200) if dtype.itemsize < 4 else draw.budget)
    length = draw.choice([0, -2, *[count, count - 0.5] * 6])
    return Sample(_scalars(draw, dtype, start=start, end=start + length * step, step=step), {})


@kernel(
    infer=_infer_arange,
    dtypes=_NUMBERS,
    sizes=("start", "end", "step"),
    follow=_natural_range,
    tolerance=elementwise(2, floor=lambda start: 2 * start.item()),
    sample=_sample_arange,
)
def arange(call: Call, start: Array, end: Array, step: Array) -> Array:
    return np.asarray(start.item() + step.item() * np.arange(call.outputs["out"].size))


def _infer_linspace(start: Meta, stop: Meta, number: Meta, dtype: DType | None) -> Meta:
    _number("start", start)
    _number("stop", stop)
    require_index_dtype("number", number)
    if (count := _number("number", number)) < 0:
        raise InputError(f"`number` must be 0 or more, not {count}")
    if stop.dtype not in _NUMBERS or (dtype is not None and dtype not in _NUMBERS):
        raise InputError("`stop` and `dtype` must be floats, int32 or int64")
    return Meta((count,), start.dtype if dtype is None else dtype)


def _linspace_tolerance(call: Call, start: Array, stop: Array) -> Tolerance:
    reach = np.asarray(abs(float(start.item())) + abs(float(stop.item())))
    return Tolerance(rounding_error(call.outputs["out"].dtype, 2, reach))


def _sample_linspace(draw: Draw, dtype: DType) -> Sample:
    start, stop = (draw.choice([0, 1, -1, 0.1, 10, -5.7, 223]) for _ in range(2))
    inputs = _scalars(draw, dtype, start=start, stop=stop)
    count = 0 if draw.flag("empty", 20) else draw.length(draw.budget)
    inputs["number"] = np.full(inputs["start"].shape, count, draw.choice([INT32] * 5 + [INT64]))
    named = draw.pick("named dtype", (dtype, dtype, dtype, None, *_NUMBERS[2:]))
    return Sample(inputs, {"dtype": named})


@kernel(
    infer=_infer_linspace,
    dtypes=_NUMBERS,
    sizes=("number",),
    tolerance=_linspace_tolerance,
    sample=_sample_linspace,
)
def linspace(call: Call, start: Array, stop: Array, number: Array, dtype: DType) -> Array:
    """The ends are cast first. Each half counts from its own end, so that both ends are exact."""
    first, last = (float(end.astype(call.outputs["out"].dtype).item()) for end in (start, stop))
    count = number.item()
    step, at = (last - first) / max(count - 1, 1), np.arange(count)
    return np.where(at < max(count // 2, 1), first + step * at, last - step * (count - 1 - at))


def _infer_increment(x: Meta) -> Meta:
    if x.size not in (1, OPEN):
        raise InputError(f"`x` must hold one number, not {x.size}")
    return x


def _sample_increment(draw: Draw, dtype: DType) -> Sample:
    x = draw.values((1,) * draw.pick("rank", (0, 1, 1, 1, 2, 4)), dtype)
    return Sample({"x": x}, {"value": draw.choice([1.0, 1.0, -1.0, 0.0, 0.1, 2.7, -2.7, 1e6])})


@kernel(
    infer=_infer_increment,
    dtypes=_NUMBERS,
    follow=per_element(lambda value: value >= 0),
    tolerance=elementwise(),
    sample=_sample_increment,
)
def increment(x: Array, value: float) -> Array:
    """An integer's step is truncated first."""
    return np.asarray(x + np.array(value).astype(x.dtype))
