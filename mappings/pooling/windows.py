"""Pooling geometry as Paddle works it out, also for calls that oprun refuses."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from oprun.core.call import Call
from oprun.core.tensors import OPEN, Array, Shape
from oprun.releases.rows import Maybe, any_of

LONGEST_OPEN = 1 << 16
"""An open spatial size is taken to be no longer than this."""
_MOST_REMAINDERS = 256


class Axis(NamedTuple):
    length: int
    size: int
    stride: int
    before: int
    after: int
    windows: int

    @property
    def last_start(self) -> int:
        return (self.windows - 1) * self.stride - self.before

    @property
    def last_end(self) -> int:
        return self.last_start + self.size

    def sliding_edges(self) -> tuple[Array, Array]:
        """Where each window starts and ends, before it is clipped to the input."""
        starts = np.arange(self.windows) * self.stride - self.before
        return starts, starts + self.size

    def adaptive_edges(self, *, in_float32: bool = False) -> tuple[Array, Array]:
        products = np.arange(self.windows + 1) * self.length
        if in_float32:
            edges = products.astype(np.float32) / np.float32(self.windows)
            return np.floor(edges[:-1]).astype(np.int64), np.ceil(edges[1:]).astype(np.int64)
        return products[:-1] // self.windows, -(-products[1:] // self.windows)


def channels_last(call: Call) -> bool:
    return call.get("data_format") in ("NHWC", "NDHWC")


def lengths(call: Call) -> Shape:
    return tuple(call.x.shape[1:-1] if channels_last(call) else call.x.shape[2:])


def lists_fit(call: Call) -> bool:
    """Whether the attributes' lengths pass Paddle's checks, which go by the input's rank."""
    rank = call.x.ndim - 2
    paddings = (rank, 2 * rank) if "exclusive" in call else (rank,)
    return (
        rank in (2, 3)
        and len(call["kernel_size"] or ()) == len(call["strides"]) == rank
        and len(call["paddings"]) in paddings
    )


def has_windows(call: Call) -> bool:
    """Whether `axis` can be asked: the lists fit, and nothing is divided by zero."""
    if not lists_fit(call):
        return False
    if call["adaptive"]:
        return bool(call["global_pooling"] or min(call["kernel_size"]) >= 0)
    return 0 not in call["strides"]


def axis(call: Call, number: int, length: int) -> Axis:
    """One spatial axis at the given length."""
    size = length if call["global_pooling"] else call["kernel_size"][number]
    stride, paddings = call["strides"][number], call["paddings"]
    if call["adaptive"]:
        return Axis(length, size, stride, 0, 0, size)
    algorithm = call.get("padding_algorithm")
    if call["global_pooling"] or algorithm == "VALID":
        before = after = 0
    elif algorithm == "SAME":
        total = max((_truncated(length + stride - 1, stride) - 1) * stride + size - length, 0)
        before, after = total // 2, total - total // 2
    elif len(paddings) == len(call["strides"]):
        before = after = paddings[number]
    else:
        before, after = paddings[2 * number : 2 * number + 2]
    room = length + before + after - size + (stride - 1) * call["ceil_mode"]
    return Axis(length, size, stride, before, after, _truncated(room, stride) + 1)


def axes(call: Call) -> list[Axis]:
    return [axis(call, *numbered) for numbered in enumerate(lengths(call))]


def on_some_axis(call: Call, test: Callable[[Axis], bool]) -> Maybe:
    if not has_windows(call):
        return False
    answers = []
    for number, length in enumerate(lengths(call)):
        if length == OPEN:
            seen = {test(each) for each in _at_telling_lengths(call, number)}
            answers.append(seen.pop() if len(seen) == 1 else None)
        else:
            answers.append(test(axis(call, number, length)))
    return any_of(answers)


def _at_telling_lengths(call: Call, number: int) -> list[Axis]:
    """An open axis at each remainder of the stride, and where it is too short for one window."""
    fitting = axis(call, number, max(call["kernel_size"][number], 1))
    span = min(abs(fitting.stride), _MOST_REMAINDERS) + 2
    long = [axis(call, number, fitting.length + more) for more in range(span)]
    # The division rounds toward zero, so a length that falls short may still get a window.
    enough = fitting.length - fitting.before - fitting.after
    short = [axis(call, number, length) for length in range(max(enough - span, 1), enough)]
    return long + [each for each in short if each.windows > 0]


def _truncated(dividend: int, divisor: int) -> int:
    quotient = abs(dividend) // abs(divisor)
    return quotient if (dividend < 0) == (divisor < 0) else -quotient
