"""take_along_axis and put_along_axis on the CPU.

The kernels want tensors that differ only along the axis. Where the index covers just a corner of
a tensor, they get a copy of that corner.
"""

import functools

import numpy as np

from oprun.jit import Scratch, threads_for
from oprun.jit.reductions import ADD, MAXIMUM, MINIMUM, MULTIPLY, identity, limits
from oprun.jit.widening import WIDE, parallel_widened, seen_as
from oprun.kernel import BadValuesError, implements
from oprun.tensors import Array, DType, Shape

from . import cpu_kernels as kernels
from .cpu_boxes import plan_gather, plan_scatter
from .cpu_kernels import ADD_EXACTLY, ASSIGN, Reduction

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


def _reach(x: Array, index: Array, axis: int) -> Shape:
    """The corner of `x` that the index can name."""
    if not x.shape[axis]:
        raise BadValuesError
    return (*index.shape[:axis], x.shape[axis], *index.shape[axis + 1 :])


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


@implements("take_along_axis", checks_values=True)
def take_along_axis(x: Array, index: Array, out: Array, axis: int) -> None:
    axis %= x.ndim
    bits = BITS[x.itemsize]
    x = _corner(x, _reach(x, index, axis))
    nbytes = x.nbytes + index.nbytes + out.nbytes
    plan, packs = plan_gather(x.shape, index.shape[axis], axis, x.itemsize, threads_for(nbytes))
    panel = Scratch(plan.capacity * packs, seen_as(bits, nbytes))
    tensors = (x.view(bits), index), (out.view(bits),)
    arguments = (plan.boxes, plan.first_slots, panel, packs)
    if parallel_widened(kernels.take, plan.count, nbytes, *tensors, *arguments):
        raise BadValuesError


@functools.cache
def _reduction(reduce: str, include_self: bool, dtype: DType) -> tuple[Reduction, float]:
    operation = OPERATIONS[reduce]
    start = identity(ADD if operation == ASSIGN else operation, dtype)
    if operation == ADD and dtype == np.float64:
        operation = ADD_EXACTLY
    keeps_x = include_self or operation == ASSIGN
    return Reduction(operation, reduce == "mean", keeps_x, *limits(dtype)), start


def _put(
    x: Array | None,
    index: Array,
    value: Array,
    out: Array,
    axis: int,
    reduce: str,
    include_self: bool,
) -> None:
    """Without an `x`, it starts from zeros."""
    if not index.size:
        out[...] = 0 if x is None else x
        return
    axis %= out.ndim
    reach = _reach(out, index, axis)
    result = _blank_corner(out, reach)
    value = _corner(value, index.shape)
    start = value if x is None else _corner(x, reach)
    reduction, neutral = _reduction(reduce, include_self, out.dtype)
    planes = 1 + reduction.averages + (reduction.operation == ADD_EXACTLY)
    nbytes = 2 * result.nbytes + index.nbytes + value.nbytes
    plan = plan_scatter(reach, index.shape[axis], axis, 8 * planes, threads_for(nbytes), nbytes)
    totals = Scratch(planes * plan.capacity, WIDE[out.dtype])
    tensors = (start, index, value), (result,)
    arguments = (plan.boxes, plan.first_slots, totals, plan.capacity, reduction, neutral)
    if parallel_widened(kernels.put, plan.count, nbytes, *tensors, *arguments, x is not None):
        raise BadValuesError
    _complete(out, result, 0 if x is None else x)


@implements("take_along_axis_grad", checks_values=True)
def take_along_axis_grad(index: Array, out_grad: Array, x_grad: Array, axis: int) -> None:
    _put(None, index, out_grad, x_grad, axis, "add", include_self=True)


@implements("put_along_axis", checks_values=True)
def put_along_axis(
    x: Array, index: Array, value: Array, out: Array, axis: int, reduce: str, include_self: bool
) -> None:
    if reduce == "assign":
        bits = BITS[x.itemsize]
        x, value, out = x.view(bits), value.view(bits), out.view(bits)
    _put(x, index, value, out, axis, reduce, include_self)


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
    axis %= x.ndim
    reach, entries, operation = _reach(x, index, axis), index.shape[axis], OPERATIONS[reduce]
    g = _corner(out_grad, reach)
    if value is None or out is None or operation in (ASSIGN, ADD):
        planes, inputs = 2, (g, index, g, g, g)  # The forward tensors are not read.
    else:
        forward = _corner(x, reach), index, _corner(value, index.shape), _corner(out, reach)
        planes, inputs = 3, (*forward, g)
    outputs = _blank_corner(x_grad, reach), _blank_corner(value_grad, index.shape)
    nbytes = planes * g.nbytes + index.nbytes + outputs[1].nbytes
    plan = plan_scatter(reach, entries, axis, 8 * planes, threads_for(nbytes), nbytes)
    terms = plan.boxes.rows * entries * plan.boxes.columns if operation == MULTIPLY else 0
    shares = Scratch(planes * plan.capacity + terms, WIDE[x.dtype])
    reduction = Reduction(operation, reduce == "mean", include_self, 0, 0)
    arguments = (plan.boxes, plan.first_slots, shares, plan.capacity, reduction)
    if parallel_widened(kernels.put_grad, plan.count, nbytes, inputs, outputs, *arguments):
        raise BadValuesError
    _complete(x_grad, outputs[0], out_grad)
    _complete(value_grad, outputs[1], 0)
