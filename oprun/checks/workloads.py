"""What a benchmark runs."""

import functools
import math
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from oprun import catalog
from oprun.cases import Case
from oprun.checks.calls import forward_kernel, seeded_backward, workload_call, workloads
from oprun.core import limits
from oprun.core.call import Call
from oprun.core.errors import InputError
from oprun.core.tensors import OPEN, DType, Meta, Shape, shape_text
from oprun.sampling import Workload

SWEPT_ELEMENTS = (2**19, 2**24)
"""The range of a sweep's first inputs: from what a cache holds to what only memory does."""
FLOAT16, FLOAT32 = np.dtype(np.float16), np.dtype(np.float32)
FLOAT16_SHARE = 0.25


class Planned(NamedTuple):
    """A workload whose tensors are made only when its turn comes."""

    op: str
    name: str
    build: Callable[[], Case | None]
    """None if the gradient does not exist for these attributes."""


def built_in(ops: Sequence[str], dtypes: Sequence[DType], scale: int = 1) -> list[Planned]:
    """Each op's workloads in each dtype that it takes, the first dimension times `scale`."""
    planned = []
    for dtype in dtypes:
        for op in ops:
            kernel = forward_kernel(catalog.signature(op).kernel)
            if dtype in kernel.dtypes:
                planned += [plan(op, _scaled(each, scale), dtype) for each in workloads(kernel)]
    return planned


def sweep(ops: Sequence[str], dtypes: Sequence[DType], seed: int) -> list[Planned]:
    """The layers of real networks. `seed` draws their batches, and dtypes if none is given."""
    planned = []
    for op in ops:
        kernel = forward_kernel(catalog.signature(op).kernel)
        for layer in kernel.layers:
            # A layer is the same whichever others are asked for, and so is its gradient.
            rng = random.Random(f"{seed} {layer.name}")
            elements = math.exp(rng.uniform(*map(math.log, SWEPT_ELEMENTS)))
            batch = max(round(elements / math.prod(n for n in layer.shape if n != OPEN)), 1)
            sized = layer._replace(shape=tuple(batch if n == OPEN else n for n in layer.shape))
            is_half = FLOAT16 in kernel.dtypes and rng.random() < FLOAT16_SHARE
            wanted = dtypes or [FLOAT16 if is_half else FLOAT32]
            planned += [plan(op, sized, dtype) for dtype in wanted if dtype in kernel.dtypes]
    return planned


def of_shape(op: str, shape: Shape, attrs: Mapping[str, Any]) -> Workload:
    """The user's own, from attributes by legacy name."""
    signature = catalog.signature(op)
    try:
        signature.require_known_attrs(attrs)
        typed = signature.typed_attrs(attrs)
        for name, attr_type, default in signature.attrs:
            if default is None and name not in attrs:
                raise InputError(f"attribute {name} ({attr_type.value}) is required")
    except InputError as error:
        raise signature.explain(error) from None
    kept = {attr.name: typed[attr.name] for attr in signature.attrs}
    return Workload(shape_text(shape), shape, signature.to_kernel(kept))


def _scaled(workload: Workload, scale: int) -> Workload:
    if scale == 1:
        return workload
    if not workload.shape:
        raise InputError("--scale needs a built-in shape, and this op has none; give --shape")
    first, *rest = workload.shape
    return Workload(f"{workload.name}*{scale}", (first * scale, *rest), workload.attrs)


def plan(op: str, workload: Workload, dtype: DType) -> Planned:
    """`workload` describes the forward call, even where `op` is a gradient."""
    chain = catalog.with_gradients(catalog.forward_op(op))
    order = [catalog.signature(name).kernel for name in chain].index(catalog.signature(op).kernel)
    name = workload.name + "-grad" * order + ("" if dtype == "float32" else f" {dtype}")
    return Planned(
        op, name, functools.partial(_build, op, name, chain[: order + 1], workload, dtype)
    )


def _build(op: str, name: str, chain: list[str], workload: Workload, dtype: DType) -> Case | None:
    size = Meta(workload.shape, dtype).nbytes
    limits.require_bytes(size, f"the input of {name} would be {shape_text(workload.shape)}")
    signature = catalog.signature(chain[0])
    try:
        call: Call | None = workload_call(chain[0], workload, dtype)
    except InputError as error:
        raise signature.explain(error) from None
    for _ in chain[1:]:
        call = None if call is None else seeded_backward(call)
    return (
        None
        if call is None
        else Case(name, catalog.bind(op, call.inputs, call.attrs, lod=call.lod))
    )
