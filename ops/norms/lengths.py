"""The norms that measure a length along an axis, or divide by one."""

import math

import numpy as np

from oprun.core.call import Call
from oprun.core.errors import InputError
from oprun.core.kernel import kernel
from oprun.core.tensors import FLOATS, Array, Meta
from oprun.core.tolerance import SELECTED, Tolerance, elementwise, rounding_error

from ..validation import require_choice, require_rank, wrap_axis
from . import samples
from .moments import sum_walk


def _infer_lrn(x: Meta, n: int, data_format: str, call: Call) -> dict[str, Meta]:
    require_rank("x", x, 4)
    if data_format.upper() not in ("NCHW", "NHWC", "ANYLAYOUT"):
        require_choice("data_format", data_format, ("NCHW", "NHWC", "AnyLayout"))
    if n < 1 or n % 2 == 0:
        raise InputError(f"`n` must be positive and odd, not {n}")
    for name in ("k", "alpha", "beta"):
        if not call[name] >= 0:
            raise InputError(f"`{name}` must be 0 or more, not {call[name]:g}")
    return {"out": x, "mid_out": x}


@kernel(
    infer=_infer_lrn,
    outputs=("out", "mid_out"),
    dtypes=FLOATS,
    tolerance=lambda call, n, beta: elementwise((n + 2) * max(beta, 1) + 3)(call),
    sample=samples.lrn,
)
def lrn(
    x: Array, n: int, k: float, alpha: float, beta: float, data_format: str
) -> dict[str, Array]:
    """`alpha` is not divided by `n`. AnyLayout, the default, is channels first."""
    axis = 3 if data_format.upper() == "NHWC" else 1
    reach = min(n // 2, x.shape[axis])
    squares = np.pad(x**2, [(reach, reach) if each == axis else (0, 0) for each in range(4)])
    windows = np.lib.stride_tricks.sliding_window_view(squares, 2 * reach + 1, axis)
    mid = k + alpha * windows.sum(-1)
    return {"out": x * mid**-beta, "mid_out": mid}


def _reduced(x: Meta, axis: int, keepdim: bool) -> Meta:
    axis = wrap_axis(axis, x.ndim)
    return x.reshape((*x.shape[:axis], *[1] * keepdim, *x.shape[axis + 1 :]))


@kernel(
    infer=lambda x, axis: {"out": x, "norm": _reduced(x, axis, keepdim=True)},
    outputs=("out", "norm"),
    dtypes=FLOATS,
    tolerance=lambda call, x, axis: elementwise(sum_walk(x.shape[axis]))(call),
    sample=samples.norm,
)
def norm(x: Array, axis: int, epsilon: float, is_test: bool) -> dict[str, Array]:
    length = np.sqrt((x**2).sum(axis, keepdims=True) + epsilon)
    return {"out": x / length, "norm": length}


def _infer_p_norm(x: Meta, axis: int, keepdim: bool, asvector: bool) -> Meta:
    along_axis = _reduced(x, axis, keepdim)
    return x.reshape((1,) * x.ndim * keepdim) if asvector else along_axis


def _p_norm_tolerance(call: Call, x: Array, porder: float, axis: int, asvector: bool) -> Tolerance:
    if porder == 0 or math.isinf(porder):
        return SELECTED
    out = call.unrounded()["out"]
    roundings = sum_walk(x.size if asvector else x.shape[axis]) / min(abs(porder), 1)
    # The rounding of 1 / porder is magnified by the logarithm of the result.
    return Tolerance(rounding_error(x.dtype, 1, out * (roundings + np.abs(np.log(out)))))


@kernel(infer=_infer_p_norm, dtypes=FLOATS, tolerance=_p_norm_tolerance, sample=samples.p_norm)
def p_norm(
    x: Array, porder: float, axis: int, epsilon: float, keepdim: bool, asvector: bool
) -> Array:
    """`epsilon` serves the gradient only."""
    size, axes = np.abs(x), None if asvector else axis
    if porder == 0:
        return np.asarray((x != 0).sum(axes, keepdims=keepdim))
    if porder == math.inf:
        return np.asarray(size.max(axes, keepdims=keepdim, initial=0))
    if porder == -math.inf:
        return np.asarray(size.min(axes, keepdims=keepdim, initial=math.inf))
    return np.asarray((size**porder).sum(axes, keepdims=keepdim) ** (1 / porder))
