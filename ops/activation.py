"""Activations."""

import numpy as np

from oprun.core.kernel import kernel
from oprun.core.tensors import FLOATS, Array
from oprun.core.tolerance import SELECTED


@kernel(dtypes=FLOATS, tolerance=SELECTED)
def relu(x: Array) -> Array:
    return np.where(x < 0, 0, x)
