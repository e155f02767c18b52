"""Generated calls of the norms."""

import math

import numpy as np

from oprun.core.tensors import Array, DType, Shape
from oprun.sampling import Draw, Sample
from oprun.sampling.values import MODERATE

_KINDS = (*MODERATE, "normal", "normal", "small", "large", "huge")
_RANKS = (2, 3, 4, 4, 4, 5)
_EPSILONS = (1e-5, 1e-5, 1e-3, 1e-12)


def _data(draw: Draw, shape: Shape, dtype: DType) -> Array:
    if not draw.smooth and draw.flag("far from 0", 8):
        return np.asarray(draw.rng.normal(draw.choice([5, -30, 1000]), 0.3, shape)).astype(dtype)
    return draw.values(shape, dtype, _KINDS)


def _weights(draw: Draw, count: int, dtype: DType) -> Array:
    return draw.rng.standard_normal(count).astype(dtype)


def _affine(draw: Draw, x: Array, count: int, *, optional: bool = True) -> dict[str, Array]:
    both = ("scale", "bias")
    names = (
        draw.pick("weights", (both, both, both, (), ("scale",), ("bias",))) if optional else both
    )
    return {"x": x} | {name: _weights(draw, count, x.dtype) for name in names}


def _channels(shape: Shape, layout: str) -> int:
    return shape[1 if layout == "NCHW" else -1]


def batch_norm(draw: Draw, dtype: DType) -> Sample:
    layout = draw.pick("data_layout", ("NCHW", "NCHW", "NHWC"))
    attrs = {
        "is_test": not draw.flag("training", 3),
        "use_global_stats": draw.flag("use_global_stats", 4),
        "trainable_statistics": draw.flag("trainable_statistics", 4),
        "data_layout": layout,
        "momentum": draw.choice([0.9, 0.9, 0.5, 0.0, 1.0]),
        "epsilon": draw.choice(_EPSILONS),
    }
    x = _data(draw, draw.shape(draw.pick("rank", _RANKS)), dtype)
    count = _channels(x.shape, layout)
    inputs = _affine(draw, x, count, optional=draw.flag("fewer weights", 3))
    variance = np.abs(_weights(draw, count, dtype))
    variance[: draw.integer(0, 1)] = 0
    return Sample(inputs | {"mean": _weights(draw, count, dtype), "variance": variance}, attrs)


def sync_batch_norm(draw: Draw, dtype: DType) -> Sample:
    inputs, attrs, *_ = batch_norm(draw, dtype)
    return Sample(inputs, attrs | {"is_test": True, "trainable_statistics": False})


def layer_norm(draw: Draw, dtype: DType) -> Sample:
    x = _data(draw, draw.shape(draw.rank(least=2)), dtype)
    axis = draw.pick(f"axis of {x.ndim}", range(1, x.ndim))
    attrs = {"epsilon": draw.choice(_EPSILONS), "begin_norm_axis": axis}
    return Sample(_affine(draw, x, math.prod(x.shape[axis:])), attrs)


def group_norm(draw: Draw, dtype: DType) -> Sample:
    layout = draw.pick("data_layout", ("NCHW", "NCHW", "NHWC"))
    rank = draw.pick("rank", (*_RANKS, 4, 4, 6))
    shape = draw.shape(rank, never_empty=[1 if layout == "NCHW" else rank - 1])
    count = _channels(shape, layout)
    divisors = np.flatnonzero(count % np.arange(1, count + 1) == 0) + 1
    attrs = {
        "epsilon": draw.choice([*_EPSILONS, 0.1, 0.1, 2.0]),
        "groups": draw.choice(divisors.tolist()),
        "data_layout": layout,
    }
    return Sample(_affine(draw, _data(draw, shape, dtype), count), attrs)


def instance_norm(draw: Draw, dtype: DType) -> Sample:
    x = _data(draw, draw.shape(draw.pick("rank", _RANKS)), dtype)
    return Sample(_affine(draw, x, x.shape[1]), {"epsilon": draw.choice([*_EPSILONS, 0.1])})


def affine_channel(draw: Draw, dtype: DType) -> Sample:
    layout = draw.pick("data_layout", ("NCHW", "NCHW", "NHWC", "AnyLayout"))
    x = _data(draw, draw.shape(draw.rank(least=2)), dtype)
    inputs = _affine(draw, x, _channels(x.shape, layout), optional=False)
    return Sample(inputs, {"data_layout": layout})


def lrn(draw: Draw, dtype: DType) -> Sample:
    attrs = {
        "data_format": draw.pick("data_format", ("NCHW", "NHWC", "AnyLayout")),
        "n": draw.pick("n", (5, 5, 3, 1, 9)),
        "k": draw.choice([2.0, 2.0, 1.0, 0.25]),
        "alpha": draw.choice([1e-4, 0.5, 0.02]),
        "beta": draw.choice([0.75, 0.75, 0.6, 2.0]),
    }
    if draw.flag("a zero", 8):
        attrs[draw.choice(["alpha", "beta"])] = 0.0
    return Sample({"x": _data(draw, draw.shape(4), dtype)}, attrs)


def norm(draw: Draw, dtype: DType) -> Sample:
    x = _data(draw, draw.shape(draw.rank()), dtype)
    epsilon = draw.choice([1e-10, 1e-10, 1e-12, 0.5, 0.0])
    attrs = {"axis": draw.axis(x.ndim), "epsilon": epsilon, "is_test": draw.flag("is_test", 3)}
    return Sample({"x": x}, attrs)


def p_norm(draw: Draw, dtype: DType) -> Sample:
    orders = (2.0, 2.0, 2.0, 1.0, 3.0, 0.5, 2.5, 0.0, -1.0, -2.5, math.inf, -math.inf)
    porder = draw.pick("porder", orders)
    x = _data(draw, draw.shape(draw.rank()), dtype)
    attrs = {
        "porder": porder,
        "axis": draw.axis(x.ndim),
        "epsilon": draw.choice([1e-12, 0.5]),
        "keepdim": draw.flag("keepdim"),
        "asvector": draw.flag("asvector", 4),
    }
    return Sample({"x": x}, attrs)
