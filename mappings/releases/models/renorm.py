"""renorm. Paddle's formula gives the slices that a row bears on, and the reference the rest."""

import math

import numpy as np

from oprun.differences import Outline
from oprun.errors import InputError
from oprun.imitation import Faults, Model, Outputs
from oprun.tensors import Array

from .arithmetic import running_sum


def _slices(call: Outline, x: Array) -> Array:
    moved = np.moveaxis(x, call.attrs["axis"], 0)
    return moved.reshape(len(moved), math.prod(moved.shape[1:]))


def _power(base: Array, exponent: float) -> Array:
    """In float64, and so correctly rounded once it is narrowed."""
    return np.asarray(base.astype(np.float64) ** np.float64(exponent))


def _out_of_range(values: Array, *factors: Array) -> Array:
    """The slices in which a result of finite, non-zero factors has overflowed or lost digits."""
    lost = ~np.isfinite(values) | (np.abs(values) < np.finfo(values.dtype).smallest_normal)
    for factor in factors:
        lost = lost & np.isfinite(factor) & (factor != 0)
    return np.asarray(lost.any(axis=1, keepdims=True))


def renorm(call: Outline, faults: Faults) -> Outputs:
    p, axis, max_norm = call.attrs["p"], call.attrs["axis"], call.attrs["max_norm"]
    if axis is None or not -call.x.ndim <= axis < call.x.ndim:
        raise InputError("the input has no such axis")
    x, dtype, root = _slices(call, call.data["x"]), call.x.dtype, 1 / np.float64(p)
    powers = running_sum(_power(np.abs(x), p), dtype)[:, None]
    norms = _power(powers, root) if call.is_grad else _power(powers, root).astype(dtype)
    scales = np.where(norms > max_norm, max_norm / norms, 1).astype(dtype)
    largest = np.abs(x).max(axis=1, keepdims=True, initial=0)
    bears: dict[str, Array] = {
        "T29": _out_of_range(powers, largest) | _out_of_range(norms.astype(dtype), largest)
    }
    if call.is_grad:
        g = _slices(call, call.data["out_grad"])
        slopes = _power(powers, dtype.type(-1 - root)).astype(dtype)
        weights = np.where(norms > max_norm, slopes * -max_norm, 0)
        dots = running_sum(x * g, dtype)[:, None]
        derivatives = _power(np.abs(x), p - 1) * np.where(x >= 0, 1, -1)
        result = (scales * g + dots * weights * derivatives).astype(dtype)
        bears["T29"] |= _out_of_range(x * g, x, g) | _out_of_range(dots * weights, dots, weights)
        bears["T29"] |= (norms > max_norm) & _out_of_range(weights, powers, scales)
        bears["T27"] = np.asarray((x == 0).any(axis=1, keepdims=True))
        bears["T31"] = largest == 0
        bears["T34"] = np.asarray(~np.isfinite(g).all(axis=1, keepdims=True))
    else:
        result = np.where(scales < 1, scales * x, x)

    name = "x_grad" if call.is_grad else "out"
    if "T25" not in faults and "T26" not in faults:
        chosen = _chosen_slices(call, bears, faults)
        result = np.where(chosen, result, _slices(call, faults.plain()[name]))
    shape = np.moveaxis(call.data["x"], axis, 0).shape
    return {name: np.moveaxis(result.reshape(shape), 0, axis)}


def _chosen_slices(call: Outline, bears: dict[str, Array], faults: Faults) -> Array:
    p, max_norm = call.attrs["p"], call.attrs["max_norm"]
    possible = {"T27": p < 1, "T31": max_norm == 0}
    chosen = np.zeros_like(bears["T29"])
    ordinary = np.full(chosen.shape, p < math.inf)
    for row, slices in bears.items():
        if possible.get(row, True):
            chosen |= slices & (row in faults)
            ordinary &= ~slices
    return np.asarray(chosen | (ordinary & ("T33" in faults)))


MODELS: dict[str, Model] = {"renorm": renorm, "renorm_grad": renorm}
