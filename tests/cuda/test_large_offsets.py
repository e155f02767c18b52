"""Offsets past 2^32 elements.

The tensors are zero but for their last elements. On the shim they are sparse mappings, and only
the last blocks of each grid run; on a card all do.
"""

import importlib
import math

import numpy as np
import pytest

from oprun import catalog
from oprun.core.errors import KernelError
from oprun.cuda import Card


def kernels(family):
    return importlib.import_module(f"oprun.ops.{family}.gpu")


class Huge:
    def __init__(self, backend, sparse):
        self.backend, self.sparse, self.card = backend, sparse, Card(backend)

    def zeros(self, shape, dtype):
        try:
            buffer = self.card.empty(shape, np.dtype(dtype))
        except KernelError as error:
            pytest.skip(str(error))
        if not self.sparse:
            self.backend.fill(buffer.address, 0, buffer.nbytes)
        return buffer

    def ending_with(self, shape, tail):
        buffer, source = self.zeros(shape, tail.dtype), self.card.upload(tail)
        self.backend.copy(buffer.address + buffer.nbytes - tail.nbytes, source.address, tail.nbytes)
        return buffer

    def last(self, buffer, count):
        tail = np.empty(count, buffer.dtype)
        self.backend.download(tail, buffer.address + buffer.nbytes - tail.nbytes)
        return tail.tolist()


@pytest.fixture
def huge(backend):
    if hasattr(backend, "last_blocks"):
        yield Huge(type(backend)(last_blocks=2), sparse=True)
    else:
        import cupy

        yield (tensors := Huge(backend, sparse=False))
        del tensors.card
        cupy.get_default_memory_pool().free_all_blocks()


@pytest.mark.parametrize("shape", [(65539, 65541), (65544, 65552)], ids=["tiles", "squares"])
def test_transpose(huge, shape):
    assert math.prod(shape) > 2**32
    x = huge.ending_with(shape, np.array([5, 7], np.uint8))
    out = huge.zeros(shape[::-1], np.uint8)
    kernels("transpose").transpose(huge.card, x, out, (1, 0))
    huge.card.run()
    assert huge.last(out, shape[0] + 2) == [0, 5, *[0] * (shape[0] - 1), 7]


def test_segment_pool_and_its_gradient(huge):
    rows, width = 130, 2**25
    ids = huge.card.upload(np.arange(rows, dtype=np.int32))
    x = huge.ending_with((rows, width), np.array([5, 7], np.float16))
    out = huge.zeros((rows, width), np.float16)
    kernels("segment_pool").segment_pool(huge.card, x, ids, out, None, "MAX")
    huge.card.run()
    assert huge.last(out, 3) == [0, 5, 7]

    huge.card, x_grad = Card(huge.backend), huge.zeros((rows, width), np.float16)
    kernels("segment_pool").segment_pool_grad(huge.card, x, ids, out, out, x_grad, "MAX")
    huge.card.run()
    assert huge.last(x_grad, 3) == [0, 5, 7]


def test_renorm(huge):
    shape = (2**26 + 1, 64)
    x = huge.ending_with(shape, np.array([6, 8], np.float32))
    out = huge.zeros(shape, np.float32)
    kernels("renorm").renorm(huge.card, x, out, p=2.0, axis=0, max_norm=5.0)
    huge.card.run()
    assert huge.last(out, 3) == [0, 3, 4]


def test_one_pooled_plane_and_its_gradient(huge):
    side = 65540
    given = {"ksize": [2, 2], "strides": [2, 2], "pooling_type": "max"}
    attrs = catalog.bind("pool2d", {"X": np.zeros((1, 1, 2, 2), np.float16)}, given).settings
    x = huge.ending_with((1, 1, side, side), np.array([5, 3, 7, 2], np.float16))
    out = huge.zeros((1, 1, side // 2, side // 2), np.float16)
    x_grad = huge.zeros(x.shape, np.float16)
    kernels("pool").pool(huge.card, x, out, **attrs)
    kernels("pool").pool_grad(huge.card, x, out, out, x_grad, **attrs)
    huge.card.run()
    assert huge.last(out, 3) == [0, 5, 7]
    assert huge.last(x_grad, 5) == [0, 5, 0, 7, 0]


def test_take_along_axis(huge):
    x = huge.ending_with((2**31 + 1, 2), np.array([5, 7], np.uint8))
    index = huge.card.upload(np.array([[2**31, 0], [1, -1]]))
    out = huge.zeros(index.shape, np.uint8)
    kernels("along_axis").take_along_axis(huge.card, x, index, out, axis=0)
    huge.card.run()
    assert huge.last(out, 4) == [5, 0, 0, 7]
