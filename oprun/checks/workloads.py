"""What a benchmark runs."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from oprun import catalog, limits
from oprun.cases import Case
from oprun.checks.calls import forward_kernel, seeded_backward, workload_call
from oprun.errors import InputError
from oprun.mapping import LegacyCall
from oprun.sampling import Workload
from oprun.tensors import DType, Meta, shape_text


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
            kernel = forward_kernel(catalog.kernels()[catalog.rule(op).kernel])
            if dtype in kernel.dtypes:
                planned += [plan(op, _scaled(each, scale), dtype) for each in kernel.workloads]
    return planned


def _scaled(workload: Workload, scale: int) -> Workload:
    first, *rest = workload.shape
    name = workload.name if scale == 1 else f"{workload.name}*{scale}"
    return Workload(name, (first * scale, *rest), workload.attrs)


def plan(op: str, workload: Workload, dtype: DType) -> Planned:
    """`workload` describes the forward call, even where `op` is a gradient."""
    kernel = catalog.kernels()[catalog.rule(op).kernel]
    chain = catalog.with_gradients(forward_kernel(kernel).name)
    order = [catalog.rule(name).kernel for name in chain].index(kernel.name)
    name = workload.name + "-grad" * order + ("" if dtype == "float32" else f" {dtype}")
    return Planned(
        op, name, functools.partial(_build, op, name, chain[: order + 1], workload, dtype)
    )


def _build(op: str, name: str, chain: list[str], workload: Workload, dtype: DType) -> Case | None:
    size = Meta(workload.shape, dtype).nbytes
    limits.require_bytes(size, f"the input of {name} would be {shape_text(workload.shape)}")
    rule = catalog.rule(chain[0])
    try:
        call: LegacyCall | None = workload_call(chain[0], workload, dtype)
    except InputError as error:
        raise rule.explain(error) from None
    for _ in chain[1:]:
        call = call and seeded_backward(call)
    return call and Case(name, call._replace(op=op))
