"""The covered ops of a program as cases, with seeded tensors of the program's own shapes."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from oprun import cases, catalog
from oprun.checks.calls import seeded_backward
from oprun.core import known
from oprun.core.attributes import has_open
from oprun.core.call import Call
from oprun.core.errors import InputError
from oprun.core.limits import require_memory
from oprun.core.slots import slot_of
from oprun.core.tensors import OPEN, Array, Meta, UnknownError, entries
from oprun.programs.graph import Op, Program
from oprun.sampling import normal

from .verdict import with_numbers

OPEN_SIZES = ((2, 64), (2, 224), (1, 1))
"""For an open first size, and for the others."""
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
    by_folder = {output / f"{call.op}-{op.place}": (op, call) for op, call in calls}
    for folder in by_folder:
        cases.require_free(folder, force=force)
    left_out = []
    for folder, (op, call) in track(by_folder.items(), "writing cases"):
        try:
            example = seeded(call)
        except InputError as error:
            left_out.append(f"No case was written for {op.label}: {error}")
            continue
        source = f"op {op.label} of {program.path.name}, with seeded values"
        cases.save(cases.Case(folder.name, example, source=source), folder, force=force)
    return [*left_out, f"Cases written to {output}: {len(by_folder) - len(left_out)}."]


def with_sizes(call: Call, first: int, other: int) -> Call:
    """With these for the open sizes of its inputs. What a gradient is given follows from them."""

    def sized(meta: Meta, like: Meta | None = None) -> Meta:
        stand_ins = (first, *(other,) * meta.ndim)
        if like is not None and like.ndim == meta.ndim:
            stand_ins = tuple(first if size is OPEN else size for size in like.shape)
        pairs = zip(meta.shape, stand_ins, strict=False)
        return meta.reshape(tuple(new if old is OPEN else old for old, new in pairs))

    inputs = {name: sized(meta) for name, meta in call.inputs.items()}
    if call.is_grad:
        with contextlib.suppress(InputError, UnknownError):
            forward = _forward(call, inputs)
            outputs = forward.signature.to_legacy(forward.outputs)
            inputs = {
                name: sized(meta, outputs.get(name.removesuffix("@GRAD")))
                for name, meta in call.inputs.items()
            }
    return call.replace(inputs=inputs)


def _forward(call: Call, tensors: Mapping[str, Any]) -> Call:
    forward = catalog.signature(catalog.forward_op(call.op))
    inputs = {name: x for name, x in tensors.items() if forward.takes([name])}
    return call.replace(op=forward.op, mapping=forward, inputs=inputs, writes=None)


def seeded(call: Call, sizes: Iterable[tuple[int, int]] = OPEN_SIZES, spread: float = 1) -> Call:
    """An ordinary, valid call like a saved one. Raises `InputError` if none is found."""
    call = _ordinary(call)
    neighbours = sorted({size for meta in call.inputs.values() for size in meta.shape if size > 0})
    choices = [*sizes, *((first, other) for first in neighbours for other in (64, *neighbours))]
    sized = (with_sizes(call, *choice) for choice in choices)
    call = next((each for each in sized if each.refusal is None), call).validated()
    require_memory({**call.inputs, **call.outputs})
    if not call.is_grad:
        return _filled(call, spread)
    # A gradient's inputs must agree with a forward call, whose inputs are shaped as its outputs.
    outputs = call.signature.to_legacy(call.outputs).items()
    tensors = {slot.removesuffix("@GRAD"): meta for slot, meta in outputs} | dict(call.inputs)
    backward = seeded_backward(_filled(_forward(call, tensors), spread))
    assert backward is not None
    return backward


def _ordinary(call: Call) -> Call:
    """With its attributes written out, and a number for each that the run was to give."""
    signature = call.signature
    fed = [name for name, value in call.settings.items() if has_open(value)]
    settled = signature.to_legacy_attrs(with_numbers(call, FED_NUMBER, fed).settings)
    attrs = {name: x for name, x in call.attrs.items() if name in signature.read_attrs}
    held = {*signature.held, *(signature.legacy_names[name] for name in fed)}
    attrs |= {name: x for name, x in settled.items() if name in held and x is not None}
    inputs = {name: x for name, x in call.inputs.items() if slot_of(name) in signature.inputs}
    return catalog.bind(call.op, inputs, attrs)


def _filled(call: Call, spread: float) -> Call:
    rows = {call.signature.legacy_names[name] for name in call.kernel.sequences}
    lod = {slot: [[0, meta.shape[0]]] for slot, meta in call.inputs.items() if slot in rows}
    for inputs in _candidates(call.inputs, spread):
        if (filled := call.replace(inputs=inputs, lod=lod)).refusal is None:
            break
    return filled.validated()


def _candidates(metas: Mapping[str, Meta], spread: float) -> Iterator[dict[str, Array]]:
    """Integers may address another input, so ever narrower ranges are tried for them."""
    rng = np.random.default_rng(0)
    values = {name: _values(rng, meta, spread) for name, meta in metas.items()}
    free = [name for name, meta in metas.items() if meta.dtype.kind == "i" and meta.values is None]
    sizes = {size for meta in metas.values() for size in meta.shape if size}
    if free == list(metas)[:1]:
        yield values
    for bound in sorted({1, *sizes}, reverse=True):
        drawn = {n: rng.integers(0, bound, metas[n].shape).astype(metas[n].dtype) for n in free}
        yield values | drawn
        yield values | {name: np.sort(x, axis=0) if x.ndim else x for name, x in drawn.items()}
    yield values | {name: np.ones_like(values[name]) for name in free}


def _values(rng: np.random.Generator, meta: Meta, spread: float) -> Array:
    if meta.values is not None and known.is_small(meta):
        numbers = [FED_NUMBER if number is OPEN else number for number in entries(meta)]
        return np.array(numbers, meta.dtype).reshape(meta.shape)
    values = normal(rng, meta.shape, meta.dtype)
    values = np.abs(values) if meta.natural else values
    return np.asarray(values * spread if meta.dtype.kind == "f" else values, meta.dtype)
