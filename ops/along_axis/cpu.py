"""take_along_axis and put_along_axis on the CPU.

The kernels want tensors that differ only along the axis. Where the index covers just a corner of
a tensor, they get a copy of that corner.
"""

import functools
import math

import numpy as np

from oprun.jit import Scratch, threads_for
from oprun.jit.reductions import ADD, MAXIMUM, MINIMUM, MULTIPLY, identity, limits
from oprun.jit.widening import WIDE, WideningLaunch, seen_as
from oprun.kernel import BadValuesError, implements
from oprun.tensors import Array, DType, Shape

from . import cpu_kernels as kernels
from .cpu_boxes import plan_gather, plan_scatter
from .cpu_kernels import ADD_EXACTLY, ASSIGN, Reduction
from .spec import LINEAR

OPERATIONS = {
    "assign": ASSIGN,
    "add": ADD,
    "mean": ADD,
    "mul": MULTIPLY,
    "multiply": MULTIPLY,
    "amax": MAXIMUM,
    "amin": MINIMUM,
}
BITS = {size: np.dtype(name) for size, name in ((1, "u1"), (2, "i2"), (4, "i4"), (8, "i8"))}


def _reach(shape: Shape, index: Shape, axis: int) -> Shape:
    """The corner of a tensor that the index can name."""
    if not shape[axis]:
        raise BadValuesError
    return (*index[:axis], shape[axis], *index[axis + 1 :])


def _corner(tensor: Array, shape: Shape) -> Array:
    if tensor.shape == shape:
        return tensor
    return np.ascontiguousarray(tensor[tuple(map(slice, shape))])


def _blank_corner(output: Array, shape: Shape) -> Array:
    return output if output.shape == shape else np.empty(shape, output.dtype)


def _complete(output: Array, corner: Array, elsewhere: Array | int) -> None:
    if corner is not output:
        output[...] = elsewhere
        output[tuple(map(slice, corner.shape))] = corner


def _bytes_moved(reach: Shape, index: Shape, dtype: DType, tensors_like_x: int) -> int:
    """Taking the index for int64."""
    like_x, like_index = math.prod(reach), math.prod(index)
    return (tensors_like_x * like_x + like_index) * dtype.itemsize + like_index * 8


@functools.lru_cache(maxsize=64)
def _prepare_take(
    shape: Shape, index: Shape, axis: int, dtype: DType, threads: int
) -> tuple[Shape, WideningLaunch]:
    reach = _reach(shape, index, axis)
    nbytes = _bytes_moved(reach, index, dtype, 1)
    plan, packs = plan_gather(reach, index[axis], axis, dtype.itemsize, threads)
    panel = Scratch(plan.capacity * packs, seen_as(dtype, nbytes))
    arguments = (panel, plan.boxes, plan.first_slots, packs)
    return reach, WideningLaunch(kernels.take, plan.tasks, nbytes, *arguments)


@implements("take_along_axis", checks_values=True)
def take_along_axis(x: Array, index: Array, out: Array, axis: int) -> None:
    bits, threads = BITS[x.itemsize], threads_for(x.nbytes + index.nbytes)
    reach, launch = _prepare_take(x.shape, index.shape, axis % x.ndim, bits, threads)
    if launch((_corner(x, reach).view(bits), index), out.view(bits)):
        raise BadValuesError


@functools.lru_cache(maxsize=64)
def _prepare_put(
    shape: Shape,
    index: Shape,
    axis: int,
    dtype: DType,
    threads: int,
    reduce: str,
    include_self: bool,
    reads_x: bool,
) -> tuple[Shape, WideningLaunch]:
    reach, operation = _reach(shape, index, axis), OPERATIONS[reduce]
    neutral = identity(ADD if operation == ASSIGN else operation, dtype)
    if operation == ADD and dtype == np.float64:
        operation = ADD_EXACTLY
    include_self |= operation == ASSIGN
    reduction = Reduction(operation, reduce == "mean", include_self, *limits(dtype))
    planes = 1 + reduction.averages + (operation == ADD_EXACTLY)
    nbytes = _bytes_moved(reach, index, dtype, 2)
    plan = plan_scatter(reach, index[axis], axis, planes, threads, nbytes)
    accumulator = seen_as(dtype, nbytes) if operation == ASSIGN else WIDE[dtype]
    totals = Scratch(planes * plan.capacity, accumulator)
    arguments = (totals, plan.boxes, plan.first_slots, reduction, neutral, reads_x)
    return reach, WideningLaunch(kernels.put, plan.tasks, nbytes, *arguments)


def _put(
    x: Array | None, index: Array, value: Array, out: Array, axis: int, how: str, keeps_x: bool
) -> None:
    """Without an `x`, it starts from zeros."""
    if not index.size:
        out[...] = 0 if x is None else x
        return
    threads = threads_for(out.nbytes + index.nbytes)
    reach, launch = _prepare_put(
        out.shape, index.shape, axis % out.ndim, out.dtype, threads, how, keeps_x, x is not None
    )
    result = _blank_corner(out, reach)
    inputs = (_corner(value, index.shape), index, None if x is None else _corner(x, reach))
    if launch(inputs, result):
        raise BadValuesError
    _complete(out, result, 0 if x is None else x)


@implements("take_along_axis_grad", checks_values=True)
def take_along_axis_grad(index: Array, out_grad: Array, x_grad: Array, axis: int) -> None:
    _put(None, index, out_grad, x_grad, axis, "add", keeps_x=True)


@implements("put_along_axis", checks_values=True)
def put_along_axis(
    x: Array, index: Array, value: Array, out: Array, axis: int, reduce: str, include_self: bool
) -> None:
    if reduce == "assign":
        bits = BITS[x.itemsize]
        x, value, out = x.view(bits), value.view(bits), out.view(bits)
    _put(x, index, value, out, axis, reduce, include_self)


@functools.lru_cache(maxsize=64)
def _prepare_put_grad(
    shape: Shape,
    index: Shape,
    axis: int,
    dtype: DType,
    threads: int,
    reduce: str,
    include_self: bool,
) -> tuple[Shape, WideningLaunch]:
    reach, operation = _reach(shape, index, axis), OPERATIONS[reduce]
    reduction = Reduction(operation, reduce == "mean", include_self, *limits(dtype))
    planes = 2 if reduce in LINEAR else 3
    nbytes = _bytes_moved(reach, index, dtype, planes)
    plan = plan_scatter(reach, index[axis], axis, planes, threads, nbytes)
    terms = plan.boxes.rows * index[axis] * plan.boxes.columns if operation == MULTIPLY else 0
    shares = Scratch(planes * plan.capacity + terms, WIDE[dtype])
    arguments = (shares, plan.boxes, plan.first_slots, reduction)
    return reach, WideningLaunch(kernels.put_grad, plan.tasks, nbytes, *arguments)


@implements("put_along_axis_grad", checks_values=True)
def put_along_axis_grad(
    x: Array,
    index: Array,
    value: Array | None,
    out: Array | None,
    out_grad: Array,
    x_grad: Array,
    value_grad: Array,
    axis: int,
    reduce: str,
    include_self: bool,
) -> None:
    if not index.size:
        x_grad[...], value_grad[...] = out_grad, 0
        return
    threads = threads_for(x.nbytes + index.nbytes)
    reach, launch = _prepare_put_grad(
        x.shape, index.shape, axis % x.ndim, x.dtype, threads, reduce, include_self
    )
    forward: tuple[Array | None, ...] = (None, None, None)
    if reduce not in LINEAR and value is not None and out is not None:
        forward = (_corner(x, reach), _corner(value, index.shape), _corner(out, reach))
    x_corner, value_corner = _blank_corner(x_grad, reach), _blank_corner(value_grad, index.shape)
    if launch((_corner(out_grad, reach), index, *forward), x_corner, value_corner):
        raise BadValuesError
    _complete(x_grad, x_corner, out_grad)
    _complete(value_grad, value_corner, 0)
