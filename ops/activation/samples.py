"""Generated calls of the activations."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oprun.core.tensors import Array, DType, Shape
from oprun.sampling import Draw, Sample
from oprun.sampling.values import EXTREME

_LANDMARKS = (0.5, 1.0, 2.0, 3.0, 6.0, 17.0, 20.0, 21.0, 24.0, 64.0, 70.0, 87.0, 100.0, 750.0)
"""Kinks, thresholds, and either side of where exp overflows."""


def _values(draw: Draw, shape: Shape, dtype: DType) -> Array:
    size = math.prod(shape)
    if dtype.kind == "c":
        spread = 100 if not draw.smooth and draw.flag("far from 0", 8) else 3
        parts = draw.rng.standard_normal(2 * size) * spread
        return parts.view(np.complex128).reshape(shape).astype(dtype)
    kind = "any" if draw.smooth else draw.pick("values", ("any", "any", "any", "wide", "landmarks"))
    if kind == "any":
        return draw.values(shape, dtype, EXTREME)
    values = draw.rng.standard_normal(size) * 12
    if kind == "landmarks":
        values = np.copysign(draw.rng.choice(_LANDMARKS, size), values)
    return values.reshape(shape).astype(dtype)


def pointwise(**choices: Sequence[Any]) -> Callable[[Draw, DType], Sample]:
    """For an op of one input. Each attribute takes one of its choices, or often the first."""

    def sample(draw: Draw, dtype: DType) -> Sample:
        is_usual = draw.flag("usual attributes", 3)
        attrs = {n: each[0] if is_usual else draw.pick(n, each) for n, each in choices.items()}
        return Sample({"x": _values(draw, draw.shape(draw.rank(least=0)), dtype)}, attrs)

    return sample


def prelu(draw: Draw, dtype: DType) -> Sample:
    mode = draw.pick("mode", ("all", "channel", "channel", "element"))
    data_format = draw.pick("data_format", ("NCHW", "NCHW", "NHWC"))
    shape = draw.shape(draw.rank(least={"all": 0, "channel": 2, "element": 1}[mode]))
    if mode == "channel":
        channels = shape[1 if data_format == "NCHW" else -1]
        slopes = draw.choice([(channels,), (1, channels, 1, 1)])
    elif mode == "element":
        slopes = draw.choice([(1, *shape[1:]), (max(shape[0], 1), *shape[1:])])
    else:
        slopes = draw.choice([(1,), (1,), (1, 1), ()])
    alpha = np.asarray(draw.rng.standard_normal(slopes)).astype(dtype)
    inputs = {"x": _values(draw, shape, dtype), "alpha": alpha}
    return Sample(inputs, {"data_format": data_format, "mode": mode})


def softmax(draw: Draw, dtype: DType) -> Sample:
    rank = draw.rank(least=0)
    axis = -1 if draw.flag("last axis", 3) else draw.axis(max(rank, 1))
    return Sample({"x": _values(draw, draw.shape(rank), dtype)}, {"axis": axis})
