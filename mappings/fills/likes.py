"""Ops that read only the shape of their input."""

from oprun.core.declaration import FLUID, SINCE_3
from oprun.core.rule import Rule
from oprun.releases.rewriting import same_form
from oprun.releases.rows import Behaviour, Effect, Row, computes

RULES = (Rule("size", "numel", renames={"Input": "x"}), Rule("fill_zeros_like"))
ROWS = (
    Row(
        id="FILL19",
        title="size gives the shape [1] for a scalar",
        kernels=("numel",),
        condition="always",
        behaviours=(
            computes(FLUID, "returns the shape [1]", shaped=lambda out: out.reshape((1,))),
        ),
        keep_old="Reshape the result to [1].",
        changed_in="2.5",
        rewrite=same_form,
    ),
    Row(
        id="FILL20",
        title="fill_zeros_like is gone",
        kernels=("fill_zeros_like",),
        condition="always",
        behaviours=(Behaviour(SINCE_3, Effect.LACKS, "has no such op"),),
        keep_old="Use fill_any_like with `value` 0.",
        rewrite=lambda g, x: g.full_like(x, 0),
    ),
)
