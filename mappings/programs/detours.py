"""Equivalent ops that keep clear of the faults of Paddle 3's translator and predictor."""

from typing import Any

from oprun.core.tensors import FLOAT32, Shape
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


def _if_float32(x: Value) -> Value:
    if x.dtype != FLOAT32:
        raise NoRewriteError("oneDNN does not take its dtype")
    return x


def _as_pad3d(g: Builder, x: Value, paddings: Shape, pad_value: float) -> Value:
    if x.ndim > 5 or any(paddings[:-6]):
        raise NoRewriteError("it pads more than the last three axes")
    added = range(5 - x.ndim)
    borders = [(0, 0)] * 2 + list(zip(paddings[::2], paddings[1::2], strict=True))
    padded = g.pad(g.unsqueeze(x, *added) if added else x, borders[-3:], value=pad_value)
    return g.squeeze(padded, *added) if added else padded


_ELEMENTWISE = tuple(f"elementwise_{name}" for name in ("add", "sub", "mul", "div"))
_RESHAPES = "Translated as it is, it would reshape sequences, which fails."

DETOURS = (
    Detour(("mul",), _RESHAPES, _as_matmul, on_sequences=True),
    Detour(_ELEMENTWISE, _RESHAPES, _with_trailing_axis, on_sequences=True),
    Detour(
        ("affine_channel",),
        "The predictor's fusion of it with a convolution gives other values.",
        _as_arithmetic,
        faults=("ROUTE1", "conv_affine_channel_onednn_fuse_pass"),
    ),
    Detour(
        ("mul",),
        "The predictor's fusion of its translation with the bias fails.",
        _as_matmul,
        faults=("matmul_reshape_add_fuse_pass",),
    ),
    Detour(
        ("elementwise_add",),
        "The predictor's fusion of it with a product drops the sequence offsets.",
        lambda g, x, y, axis: g.op("elementwise_sub", X=x, Y=y * -1, axis=axis),
        faults=("matmul_elementwise_add_fuse_pass",),
        on_sequences=True,
    ),
    Detour(
        ("transpose2",),
        "The predictor's fusion of it with a reshape fails, so a product with 1 keeps them apart.",
        lambda g, x: _if_float32(x) and g.again() * 1,
        faults=("operator_reshape_onednn_fuse_pass",),
    ),
    Detour(
        ("bilinear_interp_v2", "nearest_interp_v2"),
        "With oneDNN it fails, or picks other pixels. oneDNN is not asked for "
        "bicubic_interp_v2, in which `interp_method` picks the same algorithm.",
        lambda g, interp_method: g.again("bicubic_interp_v2", interp_method=interp_method),
        faults=("ROUTE3", "ROUTE7", "onednn_placement_pass"),
    ),
    Detour(("pad",), "With oneDNN it corrupts the heap.", _as_pad3d, faults=("ROUTE2",)),
    Detour(
        ("leaky_relu",),
        "Under PIR the predictor crashes as it fuses it with a convolution.",
        lambda g, x, alpha: g.where(x > 0, x, x * alpha),
        faults=("conv_activation_mkldnn_fuse_pass", "conv_activation_onednn_fuse_pass", None),
    ),
)
