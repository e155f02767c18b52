"""The error function, which NumPy lacks."""

import functools
import math

import numpy as np

from oprun.core.tensors import Array

_NODES_PER_UNIT = 256
_LAST = 6
"""From here on, erf rounds to 1 in float64."""
_TERMS = 6


@functools.cache
def _series() -> Array:
    """Taylor coefficients about each node, a row for each power, by Hermite's recurrence."""
    nodes = np.arange(_LAST * _NODES_PER_UNIT + 1) / _NODES_PER_UNIT
    rows = [np.array(list(map(math.erf, nodes))), 2 / math.sqrt(math.pi) * np.exp(-(nodes**2))]
    for n in range(2, _TERMS + 1):
        rows.append(-2 * (nodes * rows[-1] + (n - 2) / (n - 1) * rows[-2]) / n)
    return np.array(rows)


def erf(x: Array) -> Array:
    """Of float64 values, to within a rounding or two."""
    size = np.minimum(np.abs(x), _LAST)
    node = np.rint(np.nan_to_num(size) * _NODES_PER_UNIT).astype(np.intp)
    step, total = size - node / _NODES_PER_UNIT, np.zeros(np.shape(x))
    for coefficients in _series()[::-1]:
        total = total * step + coefficients[node]
    return np.asarray(np.copysign(total, x))
