"""Tensors of the kinds of values that expose faults."""

import math
from collections.abc import Sequence

import ml_dtypes
import numpy as np

from oprun.core.tensors import Array, DType, Shape

MODERATE = ("normal", "normal", "normal", "ties", "ties", "constant", "ramp", "close", "zeros")
"""Kinds of floats that can be multiplied together."""
ONE_SCALE = (*MODERATE, "normal", "small", "large", "huge", "subnormal")
"""Kinds whose values can be divided by each other."""
SUMMABLE = (*ONE_SCALE, *["patchwork"] * 6)
"""Kinds whose sum overflows in no order. A patchwork has a stretch of each of several others."""
EXTREME = (*SUMMABLE, "huge", "limits", "infinite", "patchwork", "patchwork")
"""Kinds for an op that only moves or compares values."""

SIGNS = ("mixed", "mixed", "mixed", "negative", "positive")
SPECIALS = {
    "nan": (math.nan,),
    "-inf": (-math.inf,),
    "inf": (math.inf,),
    "all": (math.nan, math.inf, -math.inf, 0.0, -0.0),
}
INTEGER_KINDS = ("small", "small", "medium", "any", "negative", "lowest", "highest", *["all"] * 3)

# Each magnitude, as a power of the dtype's largest value. In float64, all are beyond float32.
_POWERS = {"small": -0.5, "large": 0.25, "huge": 0.55}


def normal(rng: np.random.Generator, shape: Shape, dtype: DType) -> Array:
    """Standard normal values; for integers, such values times 100."""
    values = np.asarray(rng.standard_normal(shape, dtype=np.float32))
    if dtype.kind in "iub":
        values = np.asarray(values * 100).astype(np.int64)
    return values.astype(dtype, copy=False)


def normal_x(rng: np.random.Generator, shape: Shape, dtype: DType) -> dict[str, Array]:
    return {"x": normal(rng, shape, dtype)}


def smooth(rng: np.random.Generator, size: int) -> Array:
    """Values of one magnitude, clear of zero and hardly ever tied."""
    return np.asarray(rng.uniform(0.25, 2, size) * rng.choice([-1, 1], size))


def near_ties(rng: np.random.Generator, size: int, dtype: DType) -> Array:
    """Neighbours in `dtype`. Just under a power of two, they are closest for their size."""
    steps = np.round(rng.standard_normal(size) * 2) * float(ml_dtypes.finfo(dtype).eps)
    return np.asarray((1.875 + steps) * rng.choice([-1, -0.5, 0.5, 1]))


def floats(rng: np.random.Generator, size: int, dtype: DType, kind: str, sign: str) -> Array:
    """In float64, for the caller to round to `dtype`."""
    info = ml_dtypes.finfo(dtype)
    values = rng.standard_normal(size)
    if kind == "ties":
        values = np.round(values * 1.5)
    elif kind == "constant":
        values = np.full(size, rng.choice([1.0, rng.uniform(-3, 3)]))
    elif kind == "ramp":
        values = np.linspace(-4, 4, size) * rng.choice([-1, 1])
    elif kind == "close":
        values = 1 + np.round(values * 2) * float(info.eps)
    elif kind == "zeros":
        values *= rng.random(size) < rng.choice([0, 0.3])
    elif kind == "subnormal":
        values *= float(info.smallest_normal) / 8
    elif kind == "limits":
        limits = [float(info.max), min(float(info.max), float(np.finfo(np.float32).max))]
        values = np.sign(values) * rng.choice([*limits, float(info.smallest_subnormal)], size)
    elif kind == "infinite":
        values = np.copysign(np.inf, values)
    elif kind == "huge" and dtype == np.float16:
        values = np.tanh(values) * float(info.max)  # a sum of these fits only in the accumulator
    elif kind in _POWERS:
        values *= float(info.max) ** _POWERS[kind]
    if sign != "mixed":
        values = np.copysign(values, -1 if sign == "negative" else 1)
    return values


def patchwork(rng: np.random.Generator, size: int, dtype: DType, among: Sequence[str]) -> Array:
    """Lets one call meet most kinds of value, as a rare mode of a rare dtype gets few calls."""
    names = rng.permutation(sorted(set(among) - {"patchwork"}))[: max(size // 6, 2)]
    patches = np.array_split(np.empty(size), len(names))
    for name, patch in zip(names, patches, strict=True):
        patch[:] = floats(rng, patch.size, dtype, name, rng.choice(SIGNS))
        if rng.random() < 0.4:
            sprinkle(rng, patch, SPECIALS[rng.choice([*SPECIALS, "nan", "nan"])])
    return np.concatenate(patches)


def sprinkle(rng: np.random.Generator, values: Array, specials: tuple[float, ...]) -> None:
    """Replace one value, a few or most, so that both lone and crowded specials are met."""
    count = max(int(values.size * rng.choice([0, 0.02, 0.3, 1.5])), min(values.size, 1))
    values[rng.integers(max(values.size, 1), size=count)] = rng.choice(specials, count)


def integers(rng: np.random.Generator, size: int, dtype: DType, kind: str) -> Array:
    if kind == "all":
        each = [integers(rng, size, dtype, other) for other in INTEGER_KINDS if other != kind]
        return np.asarray(np.choose(rng.integers(len(each), size=size), each))
    info = np.iinfo(dtype)
    low, high = {
        "small": (-4, 4),
        "medium": (-1000, 1000),
        "any": (info.min, info.max),
        "negative": (-100, -1) if info.min else (1, 100),
        # These differ by less than a float of their size can tell.
        "lowest": (info.min, info.min + 3),
        "highest": (info.max - 3, info.max),
    }[kind]
    return rng.integers(max(low, info.min), min(high, info.max), size, dtype, endpoint=True)
