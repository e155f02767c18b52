"""Ops that work along sequences."""

import numpy as np

from oprun.core.call import Call
from oprun.core.declaration import RELEASES
from oprun.core.rule import Rule
from oprun.core.slots import Lod, flatten
from oprun.core.tensors import FLOAT32, OPEN, Array, Tensor
from oprun.releases.rows import Behaviour, Effect, Maybe, Row, Trigger, computes, refuses

RULES = (
    Rule("rnn", renames={"Input": "x"}, ignored_attrs=("input_size", "seed")),
    Rule("sequence_pool"),
    *(Rule(op, renames={"Input": "x"}, ignored_attrs=("is_test",)) for op in ("lstm", "gru")),
    Rule("crf_decoding"),
)

CELLS = ("lstm", "gru")
LANES = 8
"""The float32 values in one AVX register."""


def _without_later_nans(x: Array, x_lod: Lod) -> dict[str, Array]:
    is_first = np.isin(np.arange(len(x)), x_lod[-1])
    return {"x": np.where(np.isnan(x).T & ~is_first, np.array(-np.inf, x.dtype), x.T).T}


def _has_more_sequences_than_rows(x: Tensor, x_lod: Lod) -> Maybe:
    return None if not x_lod or x.shape[0] is OPEN else len(x_lod[-1]) - 1 > x.shape[0]


def _uses_avx(call: Call, weight: Tensor) -> Maybe:
    if weight.dtype != FLOAT32 or weight.shape[0] is OPEN:
        return None if weight.dtype == FLOAT32 else False
    width = weight.shape[0]
    return width % LANES == 0 if call.kernel.name == "lstm" else width >= LANES


def _only_saturates(call: Call) -> bool:
    """Whether all that is not finite goes straight into an activation that bounds it."""
    names = ("gate_activation", "candidate_activation", "activation")
    is_bounded = all(call.get(name, "tanh") in ("sigmoid", "tanh") for name in names)
    return is_bounded and _are_finite(call, but="x")


def _are_finite(call: Call, but: str = "") -> bool:
    return all(np.isfinite(x).all() for name, x in flatten(call.tensors).items() if name != but)


def _decodes_by_avx(emission: Tensor) -> Maybe:
    tags = emission.shape[-1]
    return emission.dtype == FLOAT32 and (None if tags is OPEN else tags >= LANES)


ROWS = (
    Row(
        id="SEQ1",
        title="A sequence's maximum passes over NaN, except in its first row",
        kernels=("sequence_pool",),
        condition="`MAX`, with NaN in `X`",
        when=lambda pooltype: pooltype == "MAX",
        when_values=lambda x: np.isnan(x).any(),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(
            computes(RELEASES, "returns the largest of the others", given=_without_later_nans),
        ),
    ),
    Row(
        id="SEQ2",
        title="sequence_pool refuses more sequences than rows",
        kernels=("sequence_pool",),
        condition="so many sequences are empty that there are more of them than `X` has rows",
        when=_has_more_sequences_than_rows,
        trigger=Trigger.EMPTY,
        behaviours=(refuses(RELEASES),),
    ),
    Row(
        id="SEQ3",
        title="A cell's AVX code turns NaN into a closed gate",
        kernels=CELLS,
        condition="float32 with NaN in `Input`, and a width divisible by 8 (gru: 8 or more)",
        when=_uses_avx,
        when_values=lambda call, x: _only_saturates(call) and np.isnan(x).any(),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(
            computes(
                RELEASES,
                "takes NaN as -inf",
                given=lambda x: {"x": np.where(np.isnan(x), np.float32(-np.inf), x)},
            ),
        ),
        size="The result is finite where it should be NaN.",
    ),
    Row(
        id="SEQ4",
        title="A cell's AVX code loses NaN that arises inside it",
        kernels=CELLS,
        condition="at those widths, weights or first states that are not finite, or such an "
        "`Input` with `relu` or `identity` for the gates or the candidate",
        when=_uses_avx,
        when_values=lambda call: not (_only_saturates(call) or _are_finite(call)),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(Behaviour(RELEASES, Effect.UNMODELLED, "gives numbers for some of the NaNs"),),
    ),
    Row(
        id="SEQ5",
        title="The decoder's vector code orders NaN in another way",
        kernels=("crf_decoding",),
        condition="float32 with 8 tags or more, and NaN or both infinities among the scores",
        when=_decodes_by_avx,
        when_values=lambda emission, transition: np.isnan(
            np.sum(emission, dtype=float) + np.sum(transition, dtype=float)
        ),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(Behaviour(RELEASES, Effect.UNMODELLED, "may choose another path"),),
        explanation="Which code runs depends on the processor.",
    ),
)
