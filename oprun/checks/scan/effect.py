"""A verdict made concrete: how large the change is, or which sizes meet it."""

from collections.abc import Callable

import numpy as np

from oprun.core.call import Call
from oprun.core.slots import flatten
from oprun.core.tensors import OPEN, Array, UnknownError, shape_text, widen
from oprun.programs.infer import MALFORMED, Outcome
from oprun.releases.imitation import NoResultError, faults_of, imitate
from oprun.releases.targets import Release

from .cases import seeded, with_sizes
from .verdict import Verdict

_MOST_ELEMENTS = 1 << 18
_LONGEST_ATTRIBUTE = 16
"""Windows longer than this take the references too long."""
_TRIAL_SIZES = tuple(range(32, 40))
_SPREAD = 4.0
"""Of the seeded values, so that they pass the thresholds of activations."""
_MOST_RATIOS = 16


def changing_sizes(call: Call, judge: Callable[[Call], Verdict]) -> str | None:
    """Shows the pattern in the open sizes at which a conditional op changes."""
    if not any(OPEN in meta.shape[1:] for meta in call.inputs.values()):
        return None
    changing = [n for n in _TRIAL_SIZES if judge(with_sizes(call, 2, n)).status == "changed"]
    if not changing:
        return None
    tried = f"{_TRIAL_SIZES[0]} to {_TRIAL_SIZES[-1]}"
    return f"Of the sizes {tried}, it changes at {', '.join(map(str, changing))}."


def measured_effect(call: Call, old: Release, new: Release) -> str | None:
    """From both imitations, on seeded values. None unless the call is of a known, modest size."""
    try:
        if (small := _cut_down(call)) is None:
            return None
        example = seeded(small, spread=_SPREAD)
        before, after = (
            imitate(example, faults_of(example, release.measured, release.stand_ins()))
            for release in (old, new)
        )
    except (NoResultError, UnknownError, *MALFORMED):
        return None
    effects = (
        _described(before[n], after[n]) for n in example.outputs if n in before and n in after
    )
    return next(filter(None, effects), None)


def _cut_down(call: Call) -> Call | None:
    """With one image, and if need be one channel, where the op takes that."""
    if not call.knows(*call.settings) or any(OPEN in x.shape[1:] for x in call.inputs.values()):
        return None
    call = with_sizes(call, 1, 1)
    narrow = {
        name: x.reshape((1, 1, *x.shape[2:])) for name, x in call.inputs.items() if x.ndim > 2
    }
    for each in (call, call.replace(inputs={**call.inputs, **narrow})):
        if each.refusal is None and _work(each) <= _MOST_ELEMENTS * _LONGEST_ATTRIBUTE:
            return each
    return None


def _work(call: Call) -> int:
    """A rough bound: the largest tensor, times the longest entry of a list that is no position."""
    size = max(x.size for x in (*flatten(call.tensors).values(), *call.outputs.values()))
    lists = [x for x in call.settings.values() if isinstance(x, tuple)]
    reaches = [n for numbers in lists for n in numbers if type(n) is int and n <= size]
    return int(size * max(_LONGEST_ATTRIBUTE, *reaches, 0) ** 2 // _LONGEST_ATTRIBUTE)


def _described(before: Array, after: Array) -> str | None:
    if before.shape != after.shape or before.dtype != after.dtype:
        return None  # the walk has told of those, with the sizes that are open
    before, after = widen(before), widen(after)
    differing = ~np.isclose(after, before, rtol=1e-5, atol=1e-7, equal_nan=True)
    if not differing.any():
        return None
    share = f"{differing.sum():,} of the {differing.size:,} values"
    if differing.ndim > 3:
        for plane in (differing[:1, :1], differing[:1, ..., :1]):
            if (differing == plane).all():
                share = f"{plane.sum():,} of the {plane.size:,} values in each plane"
                break
    old, new = before[differing].astype(float), after[differing].astype(float)
    with np.errstate(all="ignore"):
        ratios, gaps = np.unique(np.round(new / old, 3)), np.abs(new - old)
    if np.isfinite(ratios).all() and len(ratios) <= min(_MOST_RATIOS, len(old) // 2):
        span = " to ".join(dict.fromkeys(f"{ratio:.3g}" for ratio in (ratios[0], ratios[-1])))
        return f"{share} become {span} times what they were."
    return f"On seeded values, {share} change, by up to {gaps.max():.3g}."


def other_form(before: Outcome, after: Outcome, call: Call) -> str | None:
    """From what each release was foreseen to give."""
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return None
    for name, old in before.items():
        new, (slot,) = after.get(name, old), call.signature.to_legacy({name: None})
        if old.shape != new.shape:
            return f"{slot} goes from {shape_text(old.shape)} to {shape_text(new.shape)}."
        if old.dtype != new.dtype:
            return f"{slot} goes from {old.dtype} to {new.dtype}."
    return None
