"""How earlier releases rounded halves, in ops that round nothing to nearest."""

import math

import numpy as np

from oprun.core.declaration import FLUID
from oprun.core.tensors import INT32, OPEN
from oprun.releases.rewriting import NoRewriteError, Value

from .building import Builder


def halves_away(g: Builder, x: Value) -> Value:
    """Adding a whole 0.5 would carry the float just below a half over it."""
    nearly_half = float(np.nextafter(x.dtype.type(0.5), x.dtype.type(0)))
    rounded: Value = g.op("sign", X=x) * g.op("floor", X=g.op("abs", X=x) + nearly_half)
    return rounded


def as_before(g: Builder, x: Value, decimals: int) -> Value:
    if decimals:
        raise NoRewriteError("it rounds to other than whole numbers")
    away = halves_away(g, x)
    if g.old not in FLUID:
        return away
    is_half = g.op("abs", X=away - x) >= 0.5
    to_even = g.where(is_half, halves_away(g, x * 0.5) * 2, away)
    block = 32 // x.dtype.itemsize
    if math.prod(n for n in x.shape if n is not OPEN) % block == 0:
        return to_even
    count = g.sizes([g.size(g.reshape(x, [-1]), 0)])[0]
    places = g.op("range", Start=g.constant(0, INT32), End=count, Step=g.constant(1, INT32))
    places = g.reshape(places, [g.size(x, axis) for axis in range(x.ndim)])
    return g.where(places < (count / block * block if x.ndim else 0), to_even, away)
