"""renorm, which 1.8.5 does not have. A negative axis is T1."""

import math

import numpy as np

from oprun.core.call import Call
from oprun.core.declaration import SINCE_PHI
from oprun.core.errors import InputError
from oprun.core.rule import Rule
from oprun.core.tensors import OPEN, Array
from oprun.releases.imitation import Faults, Model, Outputs
from oprun.releases.rows import Row, Trigger, computes, strays

from .c_arithmetic import running_sum

RULES = (Rule("renorm"), Rule("renorm").gradient())
FORWARD, GRAD = "renorm", "renorm_grad"


def _meaningless(call: Call) -> bool:
    p, max_norm = call["p"], call["max_norm"]
    return None not in (p, max_norm) and not (p > 0 and max_norm >= 0)


def _has_zero(call: Call) -> bool:
    return not call["x"].all()


ROWS = (
    Row(
        id="T25",
        title="The infinity norm is always 1",
        kernels=(FORWARD, GRAD),
        condition="`p` is infinite",
        when=lambda call: call["p"] == math.inf,
        behaviours=(computes(SINCE_PHI, "raises the sum of powers to the 0th"),),
        explanation="Its gradient is mostly NaN. oprun and PyTorch take the largest magnitude.",
        size="Slices are scaled by `max_norm` if that is below 1, and otherwise not at all.",
    ),
    Row(
        id="T26",
        title="A meaningless `p` or `max_norm` is accepted",
        kernels=(FORWARD, GRAD),
        condition="`p` is not above 0, or `max_norm` is below 0",
        when=_meaningless,
        trigger=Trigger.INVALID,
        behaviours=(computes(SINCE_PHI, "applies the formula all the same"),),
        explanation="A negative `max_norm` flips every sign.",
    ),
    Row(
        id="T27",
        title="Below p = 1, a zero has no finite gradient",
        kernels=(GRAD,),
        condition="`p` is below 1, and X holds a zero",
        when=lambda call: 0 < (call["p"] or 0) < 1,
        when_values=_has_zero,
        trigger=Trigger.VALUES,
        behaviours=(computes(SINCE_PHI, "returns NaN or an infinity there"),),
        explanation="It does so even in a slice that is only copied. oprun and PyTorch take the "
        "norm's derivative at a zero to be 0.",
    ),
    Row(
        id="T28",
        title="At p = 1, PyTorch gives a zero another gradient",
        kernels=(GRAD,),
        condition="`p` is 1, and X holds a zero",
        when=lambda call: call["p"] == 1,
        when_values=_has_zero,
        trigger=Trigger.TORCH,
        explanation="The norm has a corner there: Paddle and oprun take slope 1, PyTorch 0.",
    ),
    Row(
        id="T29",
        title="The sum of powers overflows or underflows",
        kernels=(FORWARD, GRAD),
        condition="a power of an element is outside the dtype's range, such as 400 to the 20th in "
        "float32",
        when=lambda call: 0 < (call["p"] or 0) < math.inf,
        when_values=lambda call: bool(np.any(call["x"])),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(computes(SINCE_PHI, "takes the norm as infinite, or as 0"),),
        explanation="The slice becomes zeros, or is not scaled. oprun avoids such powers.",
    ),
    Row(
        id="T30",
        title="The gradient may race on the GPU",
        kernels=(GRAD,),
        condition="more than 256 elements",
        when=lambda call: None if OPEN in call.x.shape else call.x.size > 256,
        trigger=Trigger.GPU,
        explanation="Going by its source, blocks read scales that other blocks are still writing.",
    ),
    Row(
        id="T31",
        title="A slice of zeros passes its gradient at `max_norm` 0",
        kernels=(GRAD,),
        condition="`max_norm` is 0, and a slice is all zeros",
        when=lambda call: call["max_norm"] == 0,
        when_values=_has_zero,
        trigger=Trigger.VALUES,
        behaviours=(computes(SINCE_PHI, "copies Out@GRAD, as PyTorch does"),),
        explanation="The op returns zeros for every input then, so oprun's gradient is 0.",
    ),
    Row(
        id="T34",
        title="One NaN or infinity in Out@GRAD spoils a slice that is only copied",
        kernels=(GRAD,),
        condition="Out@GRAD holds NaN or an infinity, in a slice under the limit",
        when_values=lambda call: not np.isfinite(call["out_grad"]).all(),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(computes(SINCE_PHI, "returns NaN for the whole slice"),),
        explanation="The norm's part in the gradient is multiplied by 0, not left out. oprun "
        "copies the slice of Out@GRAD.",
    ),
    Row(
        id="T36",
        title="renorm does not check its axis",
        kernels=(FORWARD,),
        condition="`axis` is not below the rank",
        when=lambda call: call["axis"] is not None and call["axis"] >= call.x.ndim,
        trigger=Trigger.INVALID,
        behaviours=(strays(SINCE_PHI, "may crash"),),
        explanation="It takes whatever lies beyond the shape for a size.",
    ),
)


# Paddle's formula gives the slices that a row bears on, and the reference the rest.
def _slices(call: Call, x: Array) -> Array:
    moved = np.moveaxis(x, call["axis"], 0)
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


def renorm(call: Call, faults: Faults) -> Outputs:
    p, axis, max_norm = call["p"], call["axis"], call["max_norm"]
    if axis is None or not -call.x.ndim <= axis < call.x.ndim:
        raise InputError("the input has no such axis")
    x, dtype, root = _slices(call, call["x"]), call.x.dtype, 1 / np.float64(p)
    powers = running_sum(_power(np.abs(x), p), dtype)[:, None]
    norms = _power(powers, root) if call.is_grad else _power(powers, root).astype(dtype)
    scales = np.where(norms > max_norm, max_norm / norms, 1).astype(dtype)
    largest = np.abs(x).max(axis=1, keepdims=True, initial=0)
    bears: dict[str, Array] = {
        "T29": _out_of_range(powers, largest) | _out_of_range(norms.astype(dtype), largest)
    }
    if call.is_grad:
        g = _slices(call, call["out_grad"])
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
        result = np.where(chosen, result, _slices(call, call.validated().compute()[name]))
    shape = np.moveaxis(call["x"], axis, 0).shape
    return {name: np.moveaxis(result.reshape(shape), 0, axis)}


def _chosen_slices(call: Call, bears: dict[str, Array], faults: Faults) -> Array:
    p, max_norm = call["p"], call["max_norm"]
    possible = {"T27": p < 1, "T31": max_norm == 0}
    chosen = np.zeros_like(bears["T29"])
    ordinary = np.full(chosen.shape, p < math.inf)
    for row, slices in bears.items():
        if possible.get(row, True):
            chosen |= slices & (row in faults)
            ordinary &= ~slices
    return np.asarray(chosen | (ordinary & ("T33" in faults)))


MODELS: dict[str, Model] = {"renorm": renorm, "renorm_grad": renorm}
