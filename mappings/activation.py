"""Activations."""

import numpy as np

from oprun.core.declaration import SINCE_PHI
from oprun.core.rule import Rule
from oprun.releases.rows import Row, Trigger, computes

RULES = (Rule("relu"),)

ROWS = (
    Row(
        id="ACT1",
        title="relu turns NaN into 0",
        kernels=("relu",),
        condition="X holds NaN",
        when_values=lambda x: np.isnan(x).any(),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(computes(SINCE_PHI, "returns 0", gives=lambda x: np.fmax(x, 0)),),
    ),
)
