"""Equivalent ops that keep clear of the faults of Paddle 3's translator and predictor."""

from typing import Any

from oprun.releases.rewriting import Detour, NoRewriteError, Value

from ..building import Builder


def _as_matmul(g: Builder, x: Value, y: Value, x_num_col_dims: int) -> Any:
    if (x_num_col_dims, y.ndim) != (x.ndim - 1, 2):
        raise NoRewriteError("it flattens an input")
    return g.op("matmul_v2", X=x, Y=y)


def _with_trailing_axis(g: Builder, x: Value, y: Value, axis: int) -> Any:
    if axis != x.ndim - y.ndim or axis < 1:
        raise NoRewriteError("it does not align the last axes")
    return g.again(axis=-1)


def _as_arithmetic(g: Builder, x: Value, scale: Value, bias: Value, data_layout: str) -> Value:
    shape = [1, -1, *[1] * (x.ndim - 2)] if data_layout == "NCHW" else [-1]
    return x * g.reshape(scale, shape) + g.reshape(bias, shape)


_ELEMENTWISE = tuple(f"elementwise_{name}" for name in ("add", "sub", "mul", "div"))
_RESHAPES = "Translated as it is, it would reshape sequences, which fails."

DETOURS = (
    Detour(("mul",), _RESHAPES, _as_matmul, on_sequences=True),
    Detour(_ELEMENTWISE, _RESHAPES, _with_trailing_axis, on_sequences=True),
    Detour(
        ("affine_channel",),
        "The predictor's fusion of it with a convolution gives other values.",
        _as_arithmetic,
        passes=("conv_affine_channel_onednn_fuse_pass", "conv_affine_channel_mkldnn_fuse_pass"),
    ),
    Detour(
        ("mul",),
        "The predictor's fusion of its translation with the bias fails.",
        _as_matmul,
        passes=("matmul_reshape_add_fuse_pass",),
    ),
)
