"""The steps that rewrites share, each as the ops that it takes."""

import functools
import math
import operator
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from oprun.core.attributes import AttrType, stored
from oprun.core.tensors import INT32, INT64, OPEN, Meta, fits, shape_text
from oprun.releases.rewriting import Graph, NoRewriteError, Value

_BINARY = {
    "+": "elementwise_add",
    "-": "elementwise_sub",
    "*": "elementwise_mul",
    "/": "elementwise_div",
    "max": "elementwise_max",
    "min": "elementwise_min",
    "<": "less_than",
    "<=": "less_equal",
    ">": "greater_than",
    ">=": "greater_equal",
    "==": "equal",
    "!=": "not_equal",
    "&": "logical_and",
    "|": "logical_or",
}
_FOLDED: dict[str, Any] = {
    "/": lambda x, y: int(Fraction(x, y)),
    "max": max,
    "min": min,
    "==": operator.eq,
    "!=": operator.ne,
}
Size = Any
"""An int, or where it is open, an int32 `Value` of shape [1]."""


class Builder(Graph):
    def _step(self, op: str, **given: Any) -> Value:
        out: Value = self.op(op, **given)
        return out

    def binary(self, symbol: str, x: Any, y: Any) -> Any:
        """They broadcast as in NumPy. `/` rounds integers toward zero. Two ints give an int."""
        like = x if isinstance(x, Value) else y
        if not isinstance(like, Value):
            return _FOLDED[symbol](x, y)
        x, y = (
            each
            if isinstance(each, Value)
            else self.constant(each, like.dtype, (1,) * min(like.ndim, 1))
            for each in (x, y)
        )
        return self._step(_BINARY[symbol], X=x, Y=y)

    def constant(self, number: float, dtype: Any, shape: Sequence[int] = (1,)) -> Value:
        """With all its digits."""
        dtype = np.dtype(dtype)
        text = str(float(number) if dtype.kind not in "biu" else int(number))
        return self._step(
            "fill_constant", shape=list(shape), dtype=dtype, value=float(number), str_value=text
        )

    def full_like(self, x: Value, number: float) -> Value:
        """`number` is rounded to float32."""
        return self._step("fill_any_like", X=x, value=float(number), dtype=x.dtype)

    def where(self, condition: Value, x: Any, y: Any) -> Value:
        """All three have one shape, but `x` or `y` may be a number."""
        like = x if isinstance(x, Value) else y
        x, y = (each if isinstance(each, Value) else self.full_like(like, each) for each in (x, y))
        return self._step("where", Condition=condition, X=x, Y=y)

    def all(self, *conditions: Any) -> Any:
        """Of bools and `Value`s."""
        held = [each for each in conditions if isinstance(each, Value)]
        return all(conditions) and (functools.reduce(operator.and_, held) if held else True)

    def choose(self, condition: Any, x: Size, y: Size) -> Size:
        """`where` for bounds: ints, or int64 `Value`s of shape [1]."""
        if not isinstance(condition, Value):
            return x if condition else y
        return self.where(condition, *self.sizes([x, y], INT64))

    def cast(self, x: Value, dtype: Any) -> Value:
        if x.dtype == dtype:
            return x
        in_dtype = stored(x.dtype, AttrType.DTYPE)
        return self._step("cast", X=x, in_dtype=in_dtype, out_dtype=np.dtype(dtype))

    def copy(self, x: Value) -> Value:
        return self._step("assign", X=x)

    def size(self, x: Value, axis: int) -> Size:
        if x.shape[axis] is not OPEN:
            return x.shape[axis]
        axis %= x.ndim
        return self.slice(self.op("shape", Input=x), 0, axis, axis + 1)

    def shape(self, x: Value) -> list[Size]:
        return [self.size(x, axis) for axis in range(x.ndim)]

    def first_values(self, x: Value, shape: Sequence[Size]) -> Value:
        """As many as fill that shape."""
        flat, ends = self.reshape(x, [-1]), self.sizes([math.prod(shape)])
        kept = self._step(
            "slice",
            Input=flat,
            axes=[0],
            starts=[0],
            ends=[-1],
            EndsTensorList=ends,
            infer_flags=[-1],
        )
        return self.reshape(kept, shape)

    def without_nan(self, x: Value, number: float) -> Value:
        return self.where(x <= x, x, number)

    def aligned(self, x: Value, y: Value, axis: int) -> tuple[Value, Value]:
        """Operands that broadcast without `axis` as these do with it."""
        if x.ndim < y.ndim:
            return self.aligned(y, x, axis)[::-1]
        missing = x.ndim - axis - y.ndim
        if axis < 0 or not missing:
            return x, y
        if missing > 0:
            return x, self.unsqueeze(y, *range(y.ndim, y.ndim + missing))
        if x.ndim == y.ndim and fits(x.shape, y.shape):
            if OPEN in x.shape + y.shape and set(y.shape[missing:]) <= {1, OPEN}:
                raise NoRewriteError("only the run tells whether `axis` moves Y")
            return x, y
        return x, self.squeeze(y, *range(y.ndim + missing, y.ndim))

    def sizes(self, sizes: Sequence[Size], dtype: Any = INT32) -> list[Value]:
        """For a slot such as ShapeTensor. `g.op("concat", X=...)` joins them."""
        return [n if isinstance(n, Value) else self.constant(n, dtype) for n in sizes]

    def slice(self, x: Value, axis: int, start: int, end: int) -> Value:
        return self._step(
            "slice", Input=x, axes=[axis], starts=[start], ends=[end], infer_flags=[1]
        )

    def reshape(self, x: Value, shape: Sequence[Size]) -> Value:
        """As in reshape2, 0 copies a size and -1 takes what is left."""
        if not any(isinstance(n, Value) for n in shape):
            return self._step("reshape2", X=x, shape=list(shape))
        shown = [-1 if isinstance(n, Value) else n for n in shape]
        return self._step("reshape2", X=x, ShapeTensor=self.sizes(shape), shape=shown)

    def unsqueeze(self, x: Value, *axes: int) -> Value:
        return self._step("unsqueeze2", X=x, axes=list(axes))

    def squeeze(self, x: Value, *axes: int) -> Value:
        return self._step("squeeze2", X=x, axes=list(axes))

    def pad(
        self,
        x: Value,
        borders: Sequence[tuple[Size, Size]],
        *,
        channels_last: bool = False,
        mode: str = "constant",
        value: float = 0.0,
    ) -> Value:
        """Before and after each spatial axis of an image or a volume.

        Never by `pad`, on which the default predictor of 3.3.1 corrupts its heap.
        """
        depth = 1 if channels_last else 2
        amounts = [n for border in (*borders[::-1], (0, 0))[:3] for n in border]
        is_held = any(isinstance(n, Value) for n in amounts)
        padded = self._step(
            "pad3d",
            X=self.unsqueeze(x, depth) if x.ndim == 4 else x,
            Paddings=self.op("concat", X=self.sizes(amounts), axis=0) if is_held else None,
            paddings=[0] * 6 if is_held else amounts,
            mode=mode,
            value=value,
            data_format="NDHWC" if channels_last else "NCDHW",
        )
        return self.squeeze(padded, depth) if x.ndim == 4 else padded

    def offsets(self, counts: Value) -> Value:
        """Of sequences with these int32 lengths."""
        ends = self.op("cumsum", X=counts, axis=0)
        return self._step("concat", X=[self.constant(0, INT32), ends], axis=0)

    def with_offsets(self, x: Value, offsets: Value) -> Value:
        # Y overrules the attribute, but Paddle 3 asks for both.
        return self._step("lod_reset", X=x, Y=offsets, target_lod=[0])

    def conform(self, x: Value, wanted: Meta) -> Value:
        x = self.cast(x, wanted.dtype)
        if fits(x.shape, wanted.shape):
            return x
        if wanted.shape.count(OPEN) > 1 or 0 in wanted.shape:
            raise NoRewriteError(
                f"its rewrite gives {shape_text(x.shape)} for {shape_text(wanted.shape)}"
            )
        return self.reshape(x, [-1 if n is OPEN else n for n in wanted.shape])


GRAPH = Builder
