"""Generated calls for a kernel whose spec has no `sample`: guesses, kept if they are valid."""

from typing import Any

import numpy as np

from oprun import catalog
from oprun.core.attributes import AttrType
from oprun.core.errors import InputError
from oprun.core.rule import Attr, Signature
from oprun.core.tensors import Array, DType, Shape
from oprun.sampling import Draw, Sample
from oprun.sampling.values import EXTREME

GUESSES = 300


def default_sample(signature: Signature, draw: Draw, dtype: DType) -> Sample:
    """Every input has one shape. A string keeps its default, as nothing lists its choices."""
    first, *others = signature.kernel.inputs
    refusal = None
    for _ in range(GUESSES):
        shape = draw.shape(draw.integer(0, 5))
        inputs = {first: draw.values(shape, dtype, EXTREME)}
        for name in others:
            inputs[name] = _indices(draw, shape) if draw.chance(0.3) else draw.values(shape, dtype)
        guesses = signature.to_kernel({a.name: _guess(draw, a, shape) for a in signature.attrs})
        sample = Sample(inputs, {name: v for name, v in guesses.items() if v is not None})
        if (refusal := catalog.call_of(signature.op, sample).refusal) is None:
            return sample
    raise InputError(f"cannot guess a valid call ({refusal}); give the kernel's spec a `sample`")


def _indices(draw: Draw, shape: Shape) -> Array:
    return np.asarray(draw.rng.integers(max(min(shape, default=1), 1), size=shape, dtype=np.int64))


def _guess(draw: Draw, attr: Attr, shape: Shape) -> Any:
    rank = len(shape)
    if attr.type is AttrType.BOOL:
        return draw.chance(0.5)
    if attr.type is AttrType.FLOAT:
        return draw.choice([0.0, 0.1, 0.5, 1.0, 2.0, 3.7, -1.0, attr.default, attr.default])
    if attr.type.is_integer and not attr.type.is_list:
        return draw.integer(-rank, rank) if draw.chance(0.7) else draw.length(max(shape, default=1))
    if attr.type.is_integer:
        count = draw.integer(0, rank) if attr.default is None else len(attr.default)
        sizes = [draw.integer(0, 3) for _ in range(count)]
        return draw.choice([sizes, draw.rng.permutation(rank).tolist()])
    return attr.default
