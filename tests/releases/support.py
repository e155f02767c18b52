"""Small calls, and a device made of one function."""

import numpy as np

from oprun import catalog
from oprun.cases import Case
from oprun.catalog import bind
from oprun.checks.verify import CaseCheck, Criteria
from oprun.compare.backward import backward
from oprun.devices import open_device
from oprun.devices.base import Device
from tests.support import TUNED_OPS

REF = open_device("ref")
OPS = [name for op in TUNED_OPS for name in catalog.names_of(op)]
"""The tuned forward ops. tests/ops holds the others against the releases."""


class Fake(Device):
    """Runs `function(call, fill)`. With `release`, it claims to be that Paddle."""

    name = "fake"
    judges_bad_calls = True

    def __init__(self, function, release=None):
        self.function, self.paddle_release = function, release

    def run(self, call, fill=None):
        return self.function(call, fill)

    def describe(self):
        return "a function"


def returning(release=None, **outputs):
    """Slots are named with `_grad` for `@GRAD`."""
    slots = {name.replace("_grad", "@GRAD"): array for name, array in outputs.items()}
    return Fake(lambda call, fill: slots, release)


def altered(change, source=REF, release=None):
    """`source`, with `change` applied to each output."""
    return Fake(lambda call, fill: {s: change(x) for s, x in source.run(call).items()}, release)


def check(device, call, *accept, **criteria):
    criteria = Criteria(accept=frozenset(accept), **criteria)
    return CaseCheck(Case("case", call), criteria).on(device)


def outcome(device, call, *accept, **criteria):
    result = check(device, call, *accept, **criteria)
    return result.status, result.causes


def f32(values):
    return np.array(values, np.float32)


def row(values, dtype=np.float32):
    return np.array(values, dtype).reshape(1, 1, 1, -1)


def pool(values, kind, size, stride=1, pad=(0, 0), dtype=np.float32, **attrs):
    """pool2d along one row."""
    window = {"ksize": [1, size], "strides": [1, stride], "paddings": [0, 0, *pad]}
    return bind("pool2d", {"X": row(values, dtype)}, {"pooling_type": kind} | window | attrs)


def with_index(values, size, stride=1, **attrs):
    window = {"ksize": [1, size], "strides": [1, stride]}
    return bind("max_pool2d_with_index", {"X": row(values)}, window | attrs)


def put(x, index, value, reduce="assign", dtype=np.float32, **attrs):
    inputs = {
        "Input": np.array(x, dtype),
        "Index": np.array(index),
        "Value": np.array(value, dtype),
    }
    return bind("put_along_axis", inputs, {"Axis": 0, "Reduce": reduce} | attrs)


def take(x, index, axis=0):
    return bind("take_along_axis", {"Input": f32(x), "Index": np.array(index)}, {"Axis": axis})


def segment(x, pooltype, dtype=np.float32):
    inputs = {"X": np.array(x, dtype), "SegmentIds": np.zeros(len(x), np.int64)}
    return bind("segment_pool", inputs, {"pooltype": pooltype})


def renorm(x, p, max_norm):
    return bind("renorm", {"X": f32(x)}, {"p": p, "axis": 0, "max_norm": max_norm})


def grad(call, upstream=1):
    return backward(call, lambda shape, dtype: np.resize(upstream, shape).astype(dtype))
