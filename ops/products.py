"""Matrix products."""

import math

import numpy as np

from oprun.core.errors import InputError
from oprun.core.kernel import kernel
from oprun.core.tensors import (
    FLOATS,
    INDICES,
    OPEN,
    Array,
    DType,
    Meta,
    Shape,
    UnknownError,
    differ,
    dtypes,
    shape_text,
)
from oprun.core.tolerance import sums
from oprun.sampling import Draw, Sample
from oprun.sampling.values import MODERATE

from .validation import require_dtype, require_rank


def _require_operands(x: Meta, y: Meta) -> None:
    require_dtype("y", y, x.dtype)
    if not (x.ndim and y.ndim):
        raise InputError("`x` and `y` must have rank 1 or more")


def _require_inner(columns: int, rows: int) -> None:
    if differ(columns, rows):
        raise InputError(f"`x` has {columns} columns, but `y` has {rows} rows")


def _batch_error(x: Shape, y: Shape) -> InputError:
    return InputError(f"the batches of `x` and `y` do not fit: {shape_text(x)}, {shape_text(y)}")


def _swapped(shape: Shape, transpose: bool) -> Shape:
    return (*shape[:-2], *shape[-2:][::-1]) if transpose else shape


def _sides(draw: Draw, room: int) -> Shape:
    """The rows, the inner length and the columns of a product."""
    rows, inner = draw.shape(2, max(room, 2))
    columns = draw.length(room // max(rows, inner, 1))
    return (columns, inner, rows) if draw.chance(0.5) else (rows, inner, columns)


def _operands(draw: Draw, dtype: DType, x: Shape, y: Shape) -> dict[str, Array]:
    operands = {"x": draw.values(x, dtype, MODERATE), "y": draw.values(y, dtype, MODERATE)}
    if dtype.kind == "c":  # libraries do not agree on a complex product with an infinite part
        return {name: np.nan_to_num(z, posinf=1, neginf=-1) for name, z in operands.items()}
    return operands


def _batch(draw: Draw) -> Shape:
    rank = draw.pick("batch rank", (0, 0, 1, 1, 2, 2, 3, 5))
    sizes = [draw.integer(1, 3) if at < 2 + (draw.budget > 100) else 1 for at in range(rank)]
    if sizes and not draw.fills_budget and draw.flag("empty batch", 25):
        sizes[0] = 0
    return tuple(draw.rng.permutation(sizes).tolist())


def _infer_matmul(x: Meta, y: Meta, transpose_x: bool, transpose_y: bool) -> Meta:
    _require_operands(x, y)
    left, right = _swapped(x.shape, transpose_x), _swapped(y.shape, transpose_y)
    _require_inner(left[-1], right[-2:][0])
    rank = max(x.ndim, y.ndim)
    batch: list[int] = []
    for one, other in zip(*((1,) * (rank - len(s)) + s for s in (left, right)), strict=True):
        if len(batch) < rank - 2:
            if differ(one, other) and 1 not in (one, other):
                raise _batch_error(left[:-2], right[:-2])
            batch.append(other if one == 1 or (one is OPEN and other != 1) else one)
    return x.reshape((*batch, *left[-2:-1], *right[1:][-1:]))


def _sample_matmul(draw: Draw, dtype: DType) -> Sample:
    vectors = draw.pick("vectors", ("", "", "", "x", "y", "xy"))
    attrs = {name: draw.flag(name) for name in ("transpose_x", "transpose_y")}
    batch = _batch(draw)
    rows, inner, columns = _sides(draw, draw.budget // max(math.prod(batch), 1))

    def operand(name: str, matrix: Shape) -> Shape:
        if name in vectors:
            return (inner,)
        own = batch
        if draw.flag(f"broadcast {name}", 3):
            own = tuple(draw.choice((1, n)) for n in batch[draw.integer(0, len(batch)) :])
        return _swapped((*own, *matrix), attrs[f"transpose_{name}"])

    shapes = operand("x", (rows, inner)), operand("y", (inner, columns))
    return Sample(_operands(draw, dtype, *shapes), attrs)


@kernel(
    infer=_infer_matmul,
    dtypes=(*FLOATS, *INDICES, *dtypes("complex64 complex128")),
    tolerance=sums(lambda x, transpose_x: _swapped(x.shape, transpose_x)[-1], extra=2),
    sample=_sample_matmul,
)
def matmul(x: Array, y: Array, transpose_x: bool, transpose_y: bool) -> Array:
    """A vector is not transposed."""
    if x.dtype.kind == "c":
        x = x.astype(np.complex128)
    left = x.swapaxes(-1, -2) if transpose_x and x.ndim > 1 else x
    right = y.swapaxes(-1, -2) if transpose_y and y.ndim > 1 else y
    return np.asarray(left @ right)


def _matrices(x: Shape, y: Shape) -> tuple[Shape, Shape]:
    """A vector `x` is a row, and a vector `y` a column, before either is transposed."""
    return (1, *x) if len(x) == 1 else x, (*y, 1) if len(y) == 1 else y


def _infer_legacy(x: Meta, y: Meta, transpose_x: bool, transpose_y: bool, head_number: int) -> Meta:
    _require_operands(x, y)
    left, right = map(_swapped, _matrices(x.shape, y.shape), (transpose_x, transpose_y))
    if left[:-2] and right[:-2] and differ(math.prod(left[:-2]), math.prod(right[:-2])):
        raise _batch_error(left[:-2], right[:-2])
    (rows, inner), (depth, columns) = left[-2:], right[-2:]
    if inner == 0:
        raise InputError("`x` must have at least one column")
    if head_number < 1 or inner % head_number > 0:
        raise InputError(f"`head_number` {head_number} does not divide {inner} columns of `x`")
    if head_number == 1:
        _require_inner(inner, depth)
    elif OPEN in (inner, depth):
        columns = OPEN
    elif inner == depth:
        columns *= head_number
    elif inner != depth * head_number or columns % head_number > 0:
        raise InputError(f"`y`, which is {shape_text(y.shape)}, has no {head_number} heads for `x`")
    sides = ((rows, x.ndim == 1), (columns, y.ndim == 1))
    if (OPEN, True) in sides:
        raise UnknownError("the rank depends on the length of a vector")
    kept = (size for size, is_vector in sides if not (is_vector and size == 1))
    return x.reshape((*(left[:-2] or right[:-2]), *kept))


def _sample_legacy(draw: Draw, dtype: DType) -> Sample:
    vectors = draw.pick("vectors", ("", "", "", "", "x", "y", "xy"))
    flip_x, flip_y = draw.flag("transpose_x"), draw.flag("transpose_y")
    batch = _batch(draw)
    batches = draw.pick("batches", ("same", "same", "x", "y", "regrouped"))
    other = draw.choice((batch[::-1], (1, *batch), (math.prod(batch),)))
    x_batch = () if batches == "y" else batch
    y_batch = () if batches == "x" else other if batches == "regrouped" else batch
    heads = 1 if vectors else draw.pick("heads", (*[1] * 8, 2, 3))
    rows, inner, columns = _sides(draw, draw.budget // max(math.prod(batch) * heads, 1))
    if not inner or ("x" in vectors and flip_x) or ("y" in vectors and flip_y):
        inner = 1
    right = (inner, columns * heads) if draw.chance(0.5) else (inner * heads, columns)
    x = _swapped((*x_batch, rows, inner * heads), flip_x)
    y = _swapped((*y_batch, *right), flip_y)
    x, y = x[-1:] if "x" in vectors else x, y[-2:-1] if "y" in vectors else y
    alpha = draw.pick("alpha", (1.0, 1.0, 1.0, 0.125, 0.1, -2.5, 0.0, 1 + 2**-20))
    attrs = {"transpose_x": flip_x, "transpose_y": flip_y, "alpha": alpha, "head_number": heads}
    return Sample(_operands(draw, dtype, x, y), attrs)


@kernel(
    infer=_infer_legacy,
    dtypes=FLOATS,
    tolerance=sums(lambda x, transpose_x: _swapped(x.shape, transpose_x)[-1], extra=2),
    sample=_sample_legacy,
)
def legacy_matmul(
    x: Array, y: Array, transpose_x: bool, transpose_y: bool, alpha: float, head_number: int
) -> Array:
    """Batches are not broadcast: their matrices are paired in order, whatever their shapes.

    Each head multiplies its share of the columns of `x` by its share of `y`.
    """
    out = _infer_legacy(Meta.of(x), Meta.of(y), transpose_x, transpose_y, head_number)
    x, y = map(np.reshape, (x, y), _matrices(x.shape, y.shape))
    x, y = (m.reshape(math.prod(m.shape[:-2]), *m.shape[-2:]) for m in (x, y))
    x, y = x.swapaxes(1, 2) if transpose_x else x, y.swapaxes(1, 2) if transpose_y else y
    shares = np.split(y, head_number, axis=1 if y.shape[1] == x.shape[2] else 2)
    heads = list(map(np.matmul, np.split(x, head_number, axis=2), shares))
    return np.reshape(alpha * np.concatenate(heads, axis=2), out.shape)


def _infer_flattened(x: Meta, y: Meta, x_num_col_dims: int, y_num_col_dims: int) -> Meta:
    require_dtype("y", y, x.dtype)
    for name, meta, count in (("x", x, x_num_col_dims), ("y", y, y_num_col_dims)):
        if not 0 < count < meta.ndim:
            raise InputError(
                f"`{name}_num_col_dims` must be at least 1 and below the rank of `{name}`, "
                f"which is {meta.ndim}, not {count}"
            )
    _require_inner(math.prod(x.shape[x_num_col_dims:]), math.prod(y.shape[:y_num_col_dims]))
    return x.reshape((*x.shape[:x_num_col_dims], *y.shape[y_num_col_dims:]))


def _sample_flattened(draw: Draw, dtype: DType) -> Sample:
    def factored(size: int) -> Shape:
        sizes = [size]
        for _ in range(draw.pick("more axes", (0, 0, 1, 2))):
            factor = draw.choice([n for n in (1, 2, 3, 4, 5) if sizes[-1] % n == 0])
            sizes[-1:] = [factor, sizes[-1] // factor]
        return tuple(sizes)

    rows, inner, columns = _sides(draw, draw.budget)
    leading, depth = factored(rows), factored(inner)
    operands = _operands(draw, dtype, leading + factored(inner), depth + factored(columns))
    return Sample(operands, {"x_num_col_dims": len(leading), "y_num_col_dims": len(depth)})


@kernel(
    infer=_infer_flattened,
    dtypes=FLOATS,
    tolerance=sums(lambda x, x_num_col_dims: math.prod(x.shape[x_num_col_dims:])),
    sample=_sample_flattened,
)
def matmul_with_flatten(x: Array, y: Array, x_num_col_dims: int, y_num_col_dims: int) -> Array:
    rows, columns = x.shape[:x_num_col_dims], y.shape[y_num_col_dims:]
    product = x.reshape(math.prod(rows), -1) @ y.reshape(-1, math.prod(columns))
    return np.reshape(product, rows + columns)


def _infer_bmm(x: Meta, y: Meta) -> Meta:
    require_rank("x", x, 3)
    require_rank("y", y, 3)
    if differ(x.shape[0], y.shape[0]):
        raise _batch_error(x.shape[:1], y.shape[:1])
    return _infer_matmul(x, y, transpose_x=False, transpose_y=False)


def _sample_bmm(draw: Draw, dtype: DType) -> Sample:
    batch = math.prod(_batch(draw))
    rows, inner, columns = _sides(draw, draw.budget // max(batch, 1))
    return Sample(_operands(draw, dtype, (batch, rows, inner), (batch, inner, columns)), {})


@kernel(infer=_infer_bmm, dtypes=FLOATS, tolerance=sums(lambda x: x.shape[2]), sample=_sample_bmm)
def bmm(x: Array, y: Array) -> Array:
    return np.asarray(x @ y)
