"""The covered ops of a program as cases, with seeded tensors of the program's own shapes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from oprun import cases, catalog
from oprun.catalog import bind
from oprun.checks.calls import seeded_backward
from oprun.core.call import Call
from oprun.core.errors import InputError
from oprun.core.limits import require_memory
from oprun.core.rule import Rule
from oprun.core.tensors import Array, Meta
from oprun.programs.covered import Call
from oprun.programs.graph import Op, Program
from oprun.sampling import normal

OPEN_SIZES = (64, 224)
FED_NUMBER = 2

Track: TypeAlias = Callable[[Iterable[Any], str], Iterable[Any]]
"""Passes the items on, and may show how far it has come under that description."""


def untracked(items: Iterable[Any], description: str) -> Iterable[Any]:
    return items


def write_cases(
    program: Program,
    calls: Iterable[tuple[Op, Call]],
    output: Path,
    track: Track,
    *,
    force: bool,
) -> list[str]:
    """Gives the notes for the report."""
    by_folder = {output / f"{call.rule.op}-{op.place}": (op, call) for op, call in calls}
    for folder in by_folder:
        cases.require_free(folder, force=force)
    left_out = []
    for folder, (op, call) in track(by_folder.items(), "writing cases"):
        try:
            legacy = legacy_call(call)
        except InputError as error:
            left_out.append(f"No case was written for {op.label}: {error}")
            continue
        source = f"op {op.label} of {program.path.name}, with seeded values"
        cases.save(cases.Case(folder.name, legacy, source=source), folder, force=force)
    return [*left_out, f"Cases written to {output}: {len(by_folder) - len(left_out)}."]


def legacy_call(call: Call) -> Call:
    """A valid call like `call`. Raises `InputError` if there is none."""
    example, outputs = next(call.with_fed_attrs(FED_NUMBER).examples(OPEN_SIZES))
    rule = call.rule
    require_memory({**example.inputs, **outputs})
    attrs = rule.to_legacy(rule.map_attrs(example.attrs))
    if "out_grad" not in call.kernel.inputs:
        return _filled(rule, example.inputs, attrs)
    # A gradient's inputs must agree with a forward call, whose inputs are shaped as its outputs.
    forward = catalog.signature(rule.op.removesuffix("_grad"))
    known = {slot.removesuffix("@GRAD"): meta for slot, meta in outputs.items()}
    known.update(example.inputs)
    backward = seeded_backward(_filled(forward, {s: known[s] for s in forward.inputs}, attrs))
    assert backward is not None
    return backward


def _filled(rule: Rule, metas: Mapping[str, Meta], attrs: Mapping[str, object]) -> Call:
    refusal = None
    for inputs in _candidates(metas):
        legacy = bind(rule.op, inputs, attrs)
        try:
            catalog.translate(legacy)
        except InputError as error:
            refusal = error
        else:
            return legacy
    raise InputError(str(refusal))


def _candidates(metas: Mapping[str, Meta]) -> Iterator[dict[str, Array]]:
    """Integers after the first input address it, so ever narrower ranges are tried for them."""
    rng = np.random.default_rng(0)
    values = {slot: normal(rng, *meta) for slot, meta in metas.items()}
    first, *others = metas
    addresses = [slot for slot in others[:1] if metas[slot].dtype.kind == "i"]
    for bound in sorted({1, *filter(None, metas[first].shape)}, reverse=True):
        drawn = {slot: rng.integers(0, bound, *metas[slot]) for slot in addresses}
        yield values | drawn
        yield values | {slot: np.sort(array, axis=0) for slot, array in drawn.items()}
