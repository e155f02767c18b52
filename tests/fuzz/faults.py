"""What a planted fault is. Faults of one kind share a number, from 1 to 37."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

FAULTS = []
FLOAT32_LOWEST = float(np.finfo(np.float32).min)


class Fault(NamedTuple):
    number: int
    name: str
    kernel: str
    output: str
    function: Callable

    def __str__(self):
        return f"{self.number}-{self.kernel}-{self.name}"


def plant(number, kernel, output, **variants):
    """Registers a wrong kernel. Each variant is the first argument of one more."""

    def register(function):
        for name, variant in variants.items():
            wrong = lambda variant=variant, **call: function(variant, **call)  # noqa: E731
            FAULTS.append(Fault(number, f"{function.__name__}-{name}", kernel, output, wrong))
        if not variants:
            FAULTS.append(Fault(number, function.__name__, kernel, output, function))
        return function

    return register


def if_shape_fits(wrong, correct):
    """The wrong result only where its shape does not give it away."""
    try:
        result = wrong()
    except (ValueError, IndexError):
        return correct
    return result if result.shape == correct.shape else correct


def max_keeping_only_a_first_nan(values):
    """What `if value > best` gives along the last axis."""
    return np.where(np.isnan(values[..., 0]), np.nan, np.fmax.reduce(values, axis=-1))
