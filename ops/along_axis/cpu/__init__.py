"""take_along_axis and put_along_axis on the CPU.

The kernels want tensors that differ only along the axis. Where the index covers just a corner of
a tensor, they get a copy of that corner.
"""

import functools

import numpy as np

from oprun.core.kernel import Step, plans
from oprun.core.tensors import FLOAT32, Array, DType, Meta, Shape, ceil_div
from oprun.jit import Const, Launch, Scratch
from oprun.jit.reductions import ADD, MAXIMUM, MINIMUM, MULTIPLY, identity, limits
from oprun.jit.widening import WIDE, earns_kernel, seen_as, widening_launch

from ..spec import LINEAR
from . import kernels
from .boxes import plan_gather, plan_scatter
from .kernels import ADD_EXACTLY, ASSIGN, Reduction

OPERATIONS = {
    "assign": ASSIGN,
    "add": ADD,
    "mean": ADD,
    "mul": MULTIPLY,
    "multiply": MULTIPLY,
    "amax": MAXIMUM,
    "amin": MINIMUM,
}
COPIED_BYTES = 256 * 1024
BITS = {size: np.dtype(name) for size, name in ((1, "u1"), (2, "i2"), (4, "i4"), (8, "i8"))}


def _bits(dtype: DType, nbytes: int) -> DType:
    """In which values are moved. Unless it is converted, float32 keeps every bit too."""
    is_kept = dtype.itemsize == 4 and seen_as(FLOAT32, nbytes) == FLOAT32
    return FLOAT32 if is_kept else BITS[dtype.itemsize]


def _reach(x: Meta, index: Meta, axis: int) -> Meta:
    """The corner of a tensor that the index can name."""
    return Meta((*index.shape[:axis], x.shape[axis], *index.shape[axis + 1 :]), x.dtype)


def _corner(tensor: Array | None, shape: Shape) -> Array | None:
    if tensor is None or tensor.shape == shape:
        return tensor
    return np.ascontiguousarray(tensor[tuple(map(slice, shape))])


def _blank_corner(output: Array, shape: Shape) -> Array:
    return output if output.shape == shape else np.empty(shape, output.dtype)


def _complete(output: Array, corner: Array, elsewhere: Array | int) -> None:
    if corner is not output:
        output[...] = elsewhere
        output[tuple(map(slice, corner.shape))] = corner


def _bytes_moved(reach: Meta, index: Meta, tensors_like_x: int) -> int:
    """Taking the index for int64."""
    return tensors_like_x * reach.nbytes + index.size * (reach.dtype.itemsize + 8)


def _refuse(*_: Array | None) -> bool:
    """No index is in range for an empty axis."""
    return True


@plans("take_along_axis", checks_values=True)
def take_along_axis(x: Meta, index: Meta, out: Meta, axis: int) -> Step:
    return _plan_take(x, index, axis % x.ndim)


def _plan_take(x: Meta, index: Meta, axis: int) -> Step:
    reach = _reach(x, index, axis)
    if not reach.size:
        return _refuse
    nbytes = _bytes_moved(reach, index, 1)
    bits = _bits(x.dtype, nbytes)
    plan, packs = plan_gather(reach.shape, index.shape[axis], axis, bits.itemsize, nbytes)
    panel = Scratch(plan.capacity * packs, seen_as(bits, nbytes))
    arguments = (panel, plan.boxes, plan.first_slots, packs, plan.form(bits, nbytes))
    launch = widening_launch(kernels.take, plan.tasks, nbytes, *arguments, inputs=2)
    if (reach.shape, bits) == (x.shape, x.dtype):
        return launch
    return lambda x, index, out: launch(_corner(x.view(bits), reach.shape), index, out.view(bits))


def _plan_put(
    index: Meta,
    value: Meta,
    out: Meta,
    axis: int,
    reduce: str,
    include_self: bool,
    *,
    reads_x: bool,
) -> Step:
    """The step takes `x`, `index`, `value` and `out`. Without an `x`, it starts from zeros."""
    axis, dtype, operation = axis % out.ndim, out.dtype, OPERATIONS[reduce]
    reach = _reach(out, index, axis)
    if not index.size:
        return lambda x, index, value, out: np.copyto(out, x if reads_x else np.zeros((), dtype))
    neutral = identity(ADD if operation == ASSIGN else operation, dtype)
    if operation == ADD and dtype == np.float64:
        operation = ADD_EXACTLY
    include_self |= operation == ASSIGN
    reduction = Reduction(operation, reduce == "mean", include_self, *limits(dtype))
    planes = 1 + reduction.averages + (operation == ADD_EXACTLY)
    nbytes = _bytes_moved(reach, index, 2)
    plan = plan_scatter(reach.shape, index.shape[axis], axis, planes, nbytes)
    accumulator = seen_as(dtype, nbytes) if operation == ASSIGN else WIDE[dtype]
    in_place = operation == ASSIGN and plan.boxes.is_unbroken and earns_kernel(dtype, nbytes)
    room = Scratch(0 if in_place else planes * plan.capacity, accumulator)
    how = (reduction, neutral, reads_x, plan.form(dtype, nbytes), Const(in_place))
    arguments = (room, plan.boxes, plan.first_slots, *how)
    launch = widening_launch(kernels.put, plan.tasks, nbytes, *arguments, inputs=3)

    def step(x: Array | None, index: Array, value: Array, out: Array) -> object:
        result = _blank_corner(out, reach.shape)
        is_bad = launch(_corner(value, index.shape), index, _corner(x, reach.shape), result)
        _complete(out, result, 0 if x is None else x)
        return is_bad

    if (reach.shape, value.shape) == (out.shape, index.shape):
        return lambda x, index, value, out: launch(value, index, x, out)
    return step


@plans("take_along_axis_grad", checks_values=True)
def take_along_axis_grad(index: Meta, out_grad: Meta, x_grad: Meta, axis: int) -> Step:
    return functools.partial(
        _plan_put(index, out_grad, x_grad, axis, "add", True, reads_x=False), None
    )


@plans("put_along_axis", checks_values=True)
def put_along_axis(
    x: Meta, index: Meta, value: Meta, out: Meta, axis: int, reduce: str, include_self: bool
) -> Step:
    if reduce != "assign":
        return _plan_put(index, value, out, axis, reduce, include_self, reads_x=True)
    bits = _bits(x.dtype, _bytes_moved(_reach(x, index, axis % x.ndim), index, 2))
    step = _plan_put(index, value, Meta(out.shape, bits), axis, reduce, include_self, reads_x=True)
    return lambda x, index, value, out: step(x.view(bits), index, value.view(bits), out.view(bits))


def _pass_through(*tensors: Array) -> None:
    *_, out_grad, x_grad, value_grad = tensors
    x_grad[...], value_grad[...] = out_grad, 0


def _plan_add_grad(index: Meta, out_grad: Meta, axis: int) -> Step:
    """A plain sum hands its gradient to `x` as it is, and to each term from its target."""
    take, nbytes = _plan_take(out_grad, index, axis), out_grad.nbytes
    pieces = ceil_div(nbytes, COPIED_BYTES)
    copy = Launch(kernels.copy, pieces, 2 * nbytes, nbytes, COPIED_BYTES, dtype=BITS[1])

    def step(*tensors: Array) -> object:
        _, index, _, _, out_grad, x_grad, value_grad = tensors
        corner = _blank_corner(value_grad, index.shape)
        copy(out_grad, x_grad)
        is_bad = take(out_grad, index, corner)
        _complete(value_grad, corner, 0)
        return is_bad

    return step


@plans("put_along_axis_grad", checks_values=True)
def put_along_axis_grad(
    x: Meta,
    index: Meta,
    value: Meta | None,
    out: Meta | None,
    out_grad: Meta,
    x_grad: Meta,
    value_grad: Meta,
    axis: int,
    reduce: str,
    include_self: bool,
) -> Step:
    axis, operation, is_linear = axis % x.ndim, OPERATIONS[reduce], reduce in LINEAR
    reach = _reach(x, index, axis)
    if not index.size:
        return _pass_through
    if not reach.size:
        return _refuse
    if reduce == "add" and include_self:
        return _plan_add_grad(index, out_grad, axis)
    reduction = Reduction(operation, reduce == "mean", include_self, *limits(x.dtype))
    planes, entries = 2 if is_linear else 3, index.shape[axis]
    nbytes = _bytes_moved(reach, index, planes)
    plan = plan_scatter(reach.shape, entries, axis, planes, nbytes)
    terms = plan.boxes.rows * entries * plan.boxes.columns if operation == MULTIPLY else 0
    shares = Scratch(planes * plan.capacity + terms, WIDE[x.dtype])
    arguments = (shares, plan.boxes, plan.first_slots, reduction)
    launch = widening_launch(kernels.put_grad, plan.tasks, nbytes, *arguments, inputs=5)
    targets, sources = reach.shape, index.shape

    def step(*tensors: Array) -> object:
        x, index, value, out, out_grad, x_grad, value_grad = tensors
        forward: tuple[Array | None, ...] = (None, None, None)
        if not is_linear:
            forward = (_corner(x, targets), _corner(value, sources), _corner(out, targets))
        corners = _blank_corner(x_grad, targets), _blank_corner(value_grad, sources)
        is_bad = launch(_corner(out_grad, targets), index, *forward, *corners)
        _complete(x_grad, corners[0], out_grad)
        _complete(value_grad, corners[1], 0)
        return is_bad

    if is_linear and (targets, sources) == (x.shape, value_grad.shape):
        return lambda x, index, value, out, g, *results: launch(
            g, index, None, None, None, *results
        )
    return step
