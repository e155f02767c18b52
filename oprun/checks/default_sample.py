"""Generated calls for a kernel whose spec has no `sample`: guesses, kept if they are valid."""

from typing import Any

import numpy as np

from oprun import catalog
from oprun.errors import InputError
from oprun.kernel import AttrType, Kernel
from oprun.mapping import Attr
from oprun.sampling import Draw, Sample
from oprun.tensors import Array, DType, Shape

GUESSES = 300


def default_sample(kernel: Kernel, draw: Draw, dtype: DType) -> Sample:
    """Every input has one shape. A string keeps its default, as nothing lists its choices."""
    rule = catalog.rule(kernel.name)
    first, *others = kernel.inputs
    refusal = None
    for _ in range(GUESSES):
        shape = draw.shape(draw.integer(1, 5))
        inputs = {first: draw.values(shape, dtype)}
        for name in others:
            inputs[name] = _indices(draw, shape) if draw.chance(0.3) else draw.values(shape, dtype)
        guesses = {rule.kernel_names[attr.name]: _guess(draw, attr, shape) for attr in rule.attrs}
        sample = Sample(inputs, {name: v for name, v in guesses.items() if v is not None})
        try:
            catalog.translate(catalog.legacy_call(kernel.name, sample))
        except InputError as error:
            refusal = error
        else:
            return sample
    raise InputError(f"cannot guess a valid call ({refusal}); give the kernel's spec a `sample`")


def _indices(draw: Draw, shape: Shape) -> Array:
    return draw.rng.integers(max(min(shape), 1), size=shape, dtype=np.int64)


def _guess(draw: Draw, attr: Attr, shape: Shape) -> Any:
    rank = len(shape)
    if attr.type is AttrType.BOOL:
        return draw.chance(0.5)
    if attr.type is AttrType.FLOAT:
        return draw.choice([0.0, 0.1, 0.5, 1.0, 2.0, 3.7, -1.0])
    if attr.type is AttrType.INT:
        return draw.integer(-rank, rank) if draw.chance(0.7) else draw.length(max(shape))
    if attr.type is AttrType.INTS:
        count = draw.integer(1, rank) if attr.default is None else len(attr.default)
        sizes = [draw.integer(0, 3) for _ in range(count)]
        return draw.choice([sizes, draw.rng.permutation(rank).tolist()])
    return attr.default
