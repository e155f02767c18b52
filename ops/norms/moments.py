"""Means and variances, and how far rounding may move what is standardised by them."""

import math
from typing import NamedTuple

import numpy as np

from oprun.core.tensors import Array, DType
from oprun.core.tolerance import rounding_error


class Moments(NamedTuple):
    """Both broadcast against the data."""

    mean: Array
    variance: Array

    def inverse_deviation(self, epsilon: Array | float) -> Array:
        return np.asarray(1 / np.sqrt(self.variance + epsilon))

    def standardise(self, x: Array, epsilon: float) -> Array:
        return np.asarray((x - self.mean) * self.inverse_deviation(epsilon))


def _mean(x: Array, axes: tuple[int, ...]) -> Array:
    return np.asarray(x.sum(axes, keepdims=True) / math.prod(x.shape[axis] for axis in axes))


def moments(x: Array, axes: tuple[int, ...]) -> Moments:
    mean = _mean(x, axes)
    return Moments(mean, _mean((x - mean) ** 2, axes))


def sum_walk(terms: int) -> float:
    """The roundings allowed to a sum and its scaling. Blocked sums err like a random walk."""
    return min(terms, 4 + math.sqrt(terms)) + 2


class Errors(NamedTuple):
    mean: Array
    variance: Array
    inverse_deviation: Array
    standardised: Array


def errors(x: Array, axes: tuple[int, ...], epsilon: float, dtype: DType) -> Errors:
    """The bounds for a kernel that finds the mean first, and then the variance about it."""
    true, roundings = moments(x, axes), sum_walk(math.prod(x.shape[axis] for axis in axes))
    mean = rounding_error(dtype, roundings, _mean(np.abs(x), axes))
    variance = rounding_error(dtype, roundings + 2, true.variance) + mean**2
    inverse = true.inverse_deviation(epsilon)
    spread = inverse - true.inverse_deviation(epsilon + variance)
    spread = np.nan_to_num(spread) + rounding_error(dtype, 3, inverse)
    # A kernel may scale x and the mean apart, and subtract afterwards.
    centred = mean + rounding_error(dtype, 3, np.abs(x))
    standardised = centred * inverse + np.abs(x - true.mean) * spread
    return Errors(mean, variance, spread, np.nan_to_num(standardised))
