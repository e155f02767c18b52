"""What a spec needs to generate calls of its kernel, for fuzzing and for benchmarks."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from oprun.core.slots import Lod
from oprun.core.tensors import Array, DType, Shape
from oprun.sampling.coverage import Coverage
from oprun.sampling.draw import Draw
from oprun.sampling.values import normal, normal_x

__all__ = ["Alter", "Coverage", "Draw", "Sample", "Workload", "normal", "normal_x"]

Alter = Callable[[Mapping[str, Array]], Mapping[str, Array]]


class Sample(NamedTuple):
    """A call in the kernel's names. An attribute that is left out takes its default."""

    inputs: dict[str, Any]
    """An array or a list of them for each. One that is None is left out."""
    attrs: dict[str, Any]
    upstream: Callable[[Shape, DType], Array] | None = None
    """Makes the gradient that comes in to this call, in place of `Draw.values`."""
    alter: Alter | None = None
    """Replaces inputs of the gradient by valid ones that the forward call would not give it."""
    lod: Mapping[str, Lod] = {}


class Workload(NamedTuple):
    """A benchmark: the shape of the first input, and attributes in the kernel's names."""

    name: str
    shape: Shape
    attrs: Mapping[str, Any]
