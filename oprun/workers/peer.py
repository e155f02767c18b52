"""What the peers that are given a kernel's call have in common."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, Callable, Mapping, NamedTuple, Sequence

import numpy as np

from .base import Worker

if TYPE_CHECKING:
    from .wire import Array

    Work = Callable[[], Any]


class KernelPeer(Worker):
    builders: Mapping[str, Callable[..., Work]]
    """By kernel. A builder takes the call, with the framework's tensors, and prepares its work."""

    @abstractmethod
    def to_tensor(self, array: Array) -> Any: ...

    @abstractmethod
    def to_array(self, tensor: Any) -> Array: ...

    def prepare(self, **call: Any) -> Work:
        kernel, inputs = call["kernel"], call["inputs"]
        if kernel not in self.builders:
            raise NotImplementedError(f"{self.library()[0]} has no op for {kernel}")
        tensors = {name: None if x is None else self.to_tensor(x) for name, x in inputs.items()}
        return self.builders[kernel](**tensors, **call["attrs"])

    def run(self, **call: Any) -> list[Array]:
        with np.errstate(all="ignore"):
            returned = self.prepare(**call)()
        tensors = returned if isinstance(returned, (tuple, list)) else [returned]
        arrays = [self.to_array(tensor) for tensor in tensors]
        if call["kernel"].endswith("_with_index"):
            arrays[1] = arrays[1].astype(np.int32)  # every peer counts in int64
        return arrays


def require(condition: Any, otherwise: str) -> None:
    """Skip a call that the framework cannot express."""
    if not condition:
        raise NotImplementedError(otherwise)


def corner(shape: Sequence[int]) -> tuple[slice, ...]:
    return tuple(slice(size) for size in shape)


def permutation(axis: Sequence[int], inverse: bool = False) -> list[int]:
    order = [entry % len(axis) for entry in axis]
    return [order.index(place) for place in range(len(order))] if inverse else order


def grouped_shape(shape: Sequence[int], groups: int, axis: int) -> list[int]:
    """For maxout: the channels split in two, so that dimension `axis % 4 + 1` is a group."""
    axis %= len(shape)
    return [*shape[:axis], shape[axis] // groups, groups, *shape[axis + 1 :]]


class Axis(NamedTuple):
    """A pool's windows along one axis. `size` is 0 if they are adaptive and do not slide."""

    length: int
    windows: int
    size: int
    stride: int
    before: int = 0
    after: int = 0

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the input."""
        return max((self.windows - 1) * self.stride + self.size - self.before - self.length, 0)


class Pool(NamedTuple):
    axes: list[Axis]
    channels_last: bool
    adaptive: bool
    counts_padding: bool

    @property
    def is_global(self) -> bool:
        return all(a.windows == 1 and a.size == a.length and not a.before for a in self.axes)

    def each(self, field: str) -> list[int]:
        return [getattr(axis, field) for axis in self.axes]

    @property
    def to_channels_first(self) -> list[int]:
        rank = len(self.axes) + 2
        return [0, rank - 1, *range(1, rank - 1)] if self.channels_last else list(range(rank))


def resolve_pool(
    shape: Sequence[int],
    kernel_size: list[int],
    strides: list[int],
    paddings: list[int],
    ceil_mode: bool,
    global_pooling: bool,
    adaptive: bool,
    exclusive: bool = True,
    data_format: str = "NCHW",
    padding_algorithm: str = "EXPLICIT",
) -> Pool:
    channels_last = data_format in ("NHWC", "NDHWC")
    lengths = shape[1:-1] if channels_last else shape[2:]
    axes = []
    for place, (length, size, stride) in enumerate(zip(lengths, kernel_size, strides)):
        if global_pooling or adaptive:
            count = (length if adaptive else 1) if global_pooling else size
            step = 0 if length % count else length // count
            axes.append(Axis(length, count, step, step))
            continue
        if padding_algorithm == "EXPLICIT":
            each = len(paddings) // len(lengths)
            before, after = paddings[each * place], paddings[each * place + each - 1]
        else:
            total = max((length - 1) // stride * stride + size - length, 0)
            before, after = (total // 2, -(-total // 2)) if padding_algorithm == "SAME" else (0, 0)
        room = length + before + after - size + (stride - 1 if ceil_mode else 0)
        axes.append(Axis(length, int(room / stride) + 1, size, stride, before, after))
    padded = any(axis.before or axis.after for axis in axes)
    return Pool(axes, channels_last, adaptive, padded and not exclusive)
