"""A small call for each modelled row, with the first output that the real releases gave."""

from typing import NamedTuple

import numpy as np
import pytest
from numpy import inf, nan

from oprun.catalog import bind
from oprun.core.call import Call
from oprun.core.declaration import BEFORE_3, RELEASES, SINCE_3, SINCE_PHI, before, between, since

from .support import f32, grad, pool, put, renorm, segment, take, with_index

LOWEST = float(np.finfo(np.float32).min)
OLD, MIDDLE = ("1.8.5",), ("2.6.2",)


class Example(NamedTuple):
    row: str
    releases: tuple[str, ...]
    call: Call
    values: list


def inclusive(values, size, stride, pad=(0, 0), **attrs):
    return pool(values, "avg", size, stride, pad, exclusive=False, **attrs)


def transposed(x, axis, **attrs):
    return bind("transpose2", {"X": f32(x)}, {"axis": axis} | attrs)


OVERHANG = inclusive([1, 2, 3, 4], 3, 2, (1, 1), ceil_mode=True)
SAME = inclusive([1, 2, 3, 4], 2, 1, padding_algorithm="SAME")
ADAPTIVE_MAX = pool([1, 2, 3, 4, 5, 6], "max", 2, adaptive=True)
SPILLING_MASK = bind(
    "max_pool2d_with_index_grad",
    {
        "X": np.zeros((1, 2, 1, 2), np.float32),
        "Mask": np.array([1, -1], np.int32).reshape(1, 2, 1, 1),
        "Out@GRAD": f32([10, 20]).reshape(1, 2, 1, 1),
    },
    {"ksize": [1, 2]},
)
ONEDNN_OVERHANG = OVERHANG.replace(attrs={**OVERHANG.attrs, "use_mkldnn": True})
CUBE = np.arange(8).reshape(2, 2, 2)
PUT_GRAD = grad(put(CUBE[0], [[0], [0]], [[5], [6]], Axis=1))
PAST_THE_LINE = PUT_GRAD.replace(inputs={**PUT_GRAD.inputs, "Index": np.array([[2], [1]])})
ABSORBED = [2**24, *[1] * 255]

VALID = [
    Example("P1", OLD, OVERHANG, [1, 3, 4 / 3]),
    Example("P2a", SINCE_PHI, SAME, [1.5, 2.5, 3.5, 4]),
    Example("P2b", RELEASES, inclusive([1, 2, 3, 4], 4, 3, (2, 0), ceil_mode=True), [0.75, 2.25]),
    Example("P3", RELEASES, ADAPTIVE_MAX, [2, 3]),
    Example("P9", RELEASES, pool([1, 2, 3], "max", 1, adaptive=True, global_pooling=True), [3, 3]),
    Example("P4", RELEASES, pool([3, nan, 2], "max", 3), [2]),
    Example("P5", RELEASES, with_index([-inf, -inf], 2), [LOWEST]),
    Example("P6", RELEASES, SPILLING_MASK, [0, 30, 0, 0]),
    Example("P7a", RELEASES, pool([1, 2], "avg", 1, 1, (2, 2)), [0, nan, 1, 2, nan, 0]),
    Example("P7b", OLD, inclusive([1, 2, 3, 4], 1, 2, ceil_mode=True), [1, 3, 0]),
    Example("P7b", RELEASES, inclusive([1, 2, 3, 4, 5], 1, 3, ceil_mode=True), [1, 4, 0]),
    Example("P8", RELEASES, grad(pool([0] * 3, "avg", 3, dtype="f8")), [0.3333333432674408] * 3),
    Example("P11", BEFORE_3, with_index([1, 2, 3], 2, 2, ceil_mode=True), [2]),
    Example(
        "P13",
        between("2.6.2", "3.1.1"),
        pool(range(1, 4099), "avg", 4097, adaptive=True),
        [4096.5, 4098],
    ),
    Example("P15", SINCE_PHI, ONEDNN_OVERHANG, [1, 3, 4 / 3]),
    Example("P22", RELEASES, pool(ABSORBED, "avg", 256), [2**16]),
    Example("T2", MIDDLE, take([[1, 2], [3, 4]], [[0], [-1]], axis=1), [1, 2]),
    Example("T2", SINCE_PHI, grad(put(CUBE[0], [[0], [-1]], [[5], [6]], Axis=1)), [0, 0, 1, 1]),
    Example("T4", between("2.6.2", "3.2.2"), take(CUBE, [[[1], [1]]]), [4, 5]),
    Example("T7", SINCE_PHI, grad(put([1, 2], [0], [5, 6]), [10, 20]), [0, 20]),
    Example("T8", SINCE_PHI, grad(put([0, 2], [0, 1], [3, 0], "mul")), [nan, 0]),
    Example("T9", SINCE_PHI, grad(put([5], [0], [5], "amax", Include_self=False), 6), [0]),
    Example("T10", between("2.6.2", "3.2.2"), put([-4], [0], [-3], "mean", np.int32), [-3]),
    Example("T11", SINCE_PHI, put([1, nan], [0, 1], [nan, 1], "amax"), [1, nan]),
    Example("T11", SINCE_PHI, segment([nan, 1], "MAX"), [1]),
    Example("T16", SINCE_PHI, segment([1] * 3000, "SUM", np.float16), [2048]),
    Example(
        "T16", between("2.6.2", "3.1.1"), segment([2048, *[3] * 20], "SUM", np.float16), [2088]
    ),
    Example("T19", SINCE_PHI, grad(segment([2, 1], "MAX"), inf), [inf, nan]),
    Example("T24", SINCE_PHI, transposed([CUBE], [0, 1, 2, 3], data_format="NHWC"), [2, 6, 3, 7]),
    Example("T25", SINCE_PHI, renorm([[3, 4]], inf, 2), [3, 4]),
    Example("T27", SINCE_PHI, grad(renorm([[0, 4], [0, 0.25]], 0.5, 1)), [-inf, 0, nan, 1]),
    Example("T29", SINCE_PHI, renorm([[3e20, 4e20]], 2, 1), [0, 0]),
    Example("T31", SINCE_PHI, grad(renorm([[0, 0]], 2, 0)), [1, 1]),
    Example("T33", SINCE_PHI, segment(ABSORBED, "SUM"), [2**24]),
    Example("T34", SINCE_PHI, grad(renorm([[1, 1]], 2, 5), [inf, 1]), [nan, nan]),
]
"""`values` are the output's last ones."""

INVALID = [
    Example("P10", since("3.1.1"), pool([1, 2], "max", 3), []),
    Example("P16", SINCE_3, pool([1, 2], "min", 2), [inf]),
    Example("P18", RELEASES, pool([1, 2], "max", 0), [LOWEST] * 3),
    Example("P19", RELEASES, pool([1, 2, 3], "max", 1, pad=(-1, -1)), [2]),
    Example("P20", before("3.1.1"), pool([], "max", 1, global_pooling=True), [LOWEST]),
    Example("P20", since("3.1.1"), pool([], "max", 1, global_pooling=True), [0]),
    Example("T3", MIDDLE, take([[1, 2], [3, 4]], [[2], [0]], axis=1), [3, 3]),
    Example("T3", SINCE_PHI, PAST_THE_LINE, [1, 1, 0, 0]),
    Example("T23", SINCE_PHI, transposed(CUBE[0], []), [0, 1, 2, 3]),
    Example("T26", SINCE_PHI, renorm([[3, 4]], 2, -5), [-3, -4]),
]

WITHOUT_VALUES = [segment([[], []], "SUM"), segment([], "SUM"), grad(segment([], "SUM"))]
"""Calls on which some releases crash or return nothing."""


def on_each_release(examples):
    return [
        pytest.param(example, release, id=f"{example.row}-{release}")
        for example in examples
        for release in example.releases
    ]


def assert_gives_example(device, example):
    first = next(iter(device.run(example.call).values())).ravel()
    last = first[-len(example.values) :] if example.values else first
    np.testing.assert_array_equal(last, np.array(example.values, first.dtype))
