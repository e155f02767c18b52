"""Where the releases' norms lose precision, overflow, or mishandle NaN."""

import math

import numpy as np

from oprun.core.call import Call
from oprun.core.declaration import FLUID, RELEASES, SINCE_PHI
from oprun.core.tensors import FLOAT32, FLOAT64, OPEN, Array, widen
from oprun.core.tolerance import Tolerance, rounding_error
from oprun.releases.rows import Behaviour, Effect, Maybe, Row, Trigger, computes

from .reduced import channel_axis, in_one_pass, own_bounds, reduced_axes, terms


def _cancels(call: Call) -> bool:
    """Whether E[x²] is much larger than the variance, or its sum overflows."""
    right = call.unrounded()
    with np.errstate(all="ignore"):
        squares = right["mean"] ** 2
        total = ((squares + right["variance"]) * terms(call)).astype(call.dtype)
        return bool(np.any((squares > right["variance"]) | np.isinf(total)))


def _is_long(call: Call) -> Maybe:
    return None if terms(call) is OPEN else terms(call) > 32


def _drift(call: Call) -> dict[str, Tolerance]:
    """A running sum may be off by a share of a rounding for each term, not for each root of one."""
    factor = math.sqrt(terms(call)) / 2
    return {name: Tolerance(bound.error * factor) for name, bound in own_bounds(call).items()}


@np.errstate(all="ignore")
def _overflowed(call: Call) -> Array:
    """For each variance, whether its sum is infinite though the data is not."""
    x, axes = widen(call.x), reduced_axes(call)
    deviations = x - x.sum(axes, keepdims=True) / terms(call)
    return np.asarray(np.isinf((deviations**2).sum(axes, keepdims=True).astype(call.dtype)))


def _with_infinite_variance(call: Call, variance: Array | None = None) -> dict[str, Array]:
    """`variance` is layer_norm's output, which another row may have flattened."""
    lost, right = _overflowed(call), call.compute()
    if "variance" in right:
        right["variance"] = variance
    bias = call.with_args(x=np.zeros_like(call.x)).compute()["out"]
    changed = {"out": np.where(lost, bias, right["out"])}
    values = {"variance": np.inf, "saved_variance": 0.0}
    if "momentum" in call:
        values["variance_out"] = np.inf * (1 - call["momentum"])
    for name in values.keys() & right.keys():
        changed[name] = np.where(lost.reshape(right[name].shape), values[name], right[name])
    return changed


def _with_roots_of_inf(call: Call) -> dict[str, Array]:
    changed, lost = _with_infinite_variance(call), _overflowed(call)
    spoilt = np.isnan(_vector_root(np.where(lost, np.inf, 1)))
    return {
        "out": np.where(spoilt, np.nan, changed["out"]),
        "saved_variance": np.where(spoilt.ravel(), np.nan, changed["saved_variance"]),
    }


@np.errstate(all="ignore")
def _powers(call: Call) -> Array:
    return np.asarray(np.abs(call.x) ** call.get("porder", 2))


@np.errstate(all="ignore")
def _leaves_range(call: Call) -> bool:
    total = _powers(call).sum(reduced_axes(call)) + call["epsilon"] * ("porder" not in call)
    least = np.finfo(FLOAT32).smallest_normal * terms(call)
    return bool(np.any(np.isinf(total) | ((total < least) & call.x.any(reduced_axes(call)))))


def _vector_root(x: Array) -> Array:
    """Within whole blocks of 8, the root of inf is NaN, and that of a subnormal number 0."""
    in_block = np.arange(x.size).reshape(x.shape) < x.size // 8 * 8
    is_tiny = x < np.finfo(FLOAT32).smallest_normal
    return np.select([in_block & np.isinf(x), in_block & is_tiny], [np.nan, 0], np.sqrt(x))


def _from_narrow_powers(call: Call, out: Array) -> dict[str, Array]:
    total = _powers(call).sum(reduced_axes(call), keepdims=True)
    if "porder" in call:
        return {"out": (total ** (1 / call["porder"])).reshape(out.shape)}
    length = _vector_root(total + call["epsilon"])
    return {"out": call.x / length, "norm": length}


def _after_last_nan(x: Array, axis: int, asvector: bool) -> dict[str, Array]:
    """The last value stands in for all those up to the last NaN."""
    lines = x.reshape(-1) if asvector else np.moveaxis(x, axis, -1)
    forgotten = np.logical_or.accumulate(np.isnan(lines[..., ::-1]), -1)[..., ::-1]
    kept = np.where(forgotten, lines[..., -1:], lines)
    return {"x": kept.reshape(x.shape) if asvector else np.moveaxis(kept, -1, axis)}


def _root_error(porder: float) -> float:
    """The power by which the float32 1 / porder is off."""
    return porder * float(np.float32(1 / porder))


def _spoilt_onwards(call: Call, x: Array, n: int, alpha: float, beta: float) -> dict[str, Array]:
    """Once a square that is not finite has left the window, the sum is NaN for good."""
    axis, is_special = channel_axis(call), ~np.isfinite(x**2)
    # BLAS skips a sum whose factor is 0.
    summed = np.where(is_special, x**2, x) if alpha else np.zeros_like(x)
    mid = call.with_args(x=summed).compute()["mid_out"]
    first = np.where(is_special.any(axis), is_special.argmax(axis), x.shape[axis])
    if alpha:
        np.moveaxis(mid, axis, -1)[np.arange(x.shape[axis]) > first[..., None] + n // 2] = np.nan
    return {"out": x * mid**-beta, "mid_out": mid}


def _carried_error(call: Call, mid: Array) -> Array:
    """Every earlier channel leaves its rounding in the sum."""
    axis = channel_axis(call)
    size = call["n"] * mid.take([0], axis) + 2 * np.cumsum(mid, axis)
    return rounding_error(call.dtype, 1, size)


def _sliding_tolerance(call: Call, beta: float) -> dict[str, Tolerance]:
    if not call.x.size:
        return {}
    right = call.unrounded()
    error = _carried_error(call, right["mid_out"])
    change = (1 - error / right["mid_out"]) ** -beta - 1 + 4 * np.finfo(call.dtype).eps
    return {
        "out": Tolerance(np.nan_to_num(np.abs(right["out"]) * change)),
        "mid_out": Tolerance(error),
    }


@np.errstate(all="ignore")
def _has_special_squares(x: Array) -> bool:
    return not np.isfinite(x**2).all()


@np.errstate(all="ignore")
def _is_swamped(call: Call, x: Array) -> bool:
    if not x.size:
        return False
    mid = call.unrounded()["mid_out"]
    is_spoilt = np.logical_or.accumulate(~np.isfinite(x**2), channel_axis(call))
    return bool(np.any((_carried_error(call, mid) > mid) & ~is_spoilt))


ROWS = (
    Row(
        id="NORM16",
        title="group_norm loses the variance of data far from 0",
        kernels=("group_norm",),
        condition="a group's mean is larger than its deviation",
        when_values=_cancels,
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(
            computes(
                FLUID,
                "takes E[x²] - E[x]², which may be negative",
                gives=lambda call: in_one_pass(call, lanes=1),
            ),
            computes(
                SINCE_PHI,
                "takes E[x²] - E[x]², but at least 0",
                gives=lambda call: in_one_pass(call, lanes=8, least=0),
            ),
        ),
        size="The error grows as (mean / deviation)². In float32, [1000, 1000.1, 1000.2, 1000.3] "
        "gives NaN on 1.8.5, and up to ±47 later, in place of ±1.34.",
        no_rewrite="The old result is the rounding noise of one order of summing. Both are wrong: "
        "subtract the mean before the op.",
    ),
    Row(
        id="NORM17",
        title="Long sums drift",
        kernels=("p_norm", "norm", "batch_norm", "layer_norm", "instance_norm", "group_norm"),
        condition="more than 32 values go into one statistic",
        when=_is_long,
        trigger=Trigger.ROUNDING,
        behaviours=(computes(RELEASES, "keeps a running sum", tolerance=_drift),),
    ),
    Row(
        id="NORM18",
        title="A variance overflows",
        kernels=("layer_norm", "batch_norm", "instance_norm"),
        condition="X is float32, and its squared deviations add up to more than that holds",
        when=lambda call: call.dtype == FLOAT32 and bool(reduced_axes(call)),
        when_values=lambda call: _overflowed(call).any(),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(
            computes(
                SINCE_PHI,
                "returns NaN in instance_norm's whole blocks of 8 planes, and else the bias alone",
                only=lambda call: call.kernel.name == "instance_norm",
                gives=_with_roots_of_inf,
            ),
            computes(RELEASES, "returns the bias alone", gives=_with_infinite_variance),
        ),
        no_rewrite="The new result hangs on the plane's place among the processor's vectors. Both "
        "are wrong: scale X down before the op.",
    ),
    Row(
        id="NORM19",
        title="Powers overflow or vanish before their root is taken",
        kernels=("p_norm", "norm"),
        condition="X is float32, and the sum of its powers is beyond that type's range",
        when=lambda call: call.dtype == FLOAT32 and 0 < abs(call.get("porder", 2)) < math.inf,
        when_values=_leaves_range,
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(
            computes(RELEASES, "finds a length of inf, NaN or 0", gives=_from_narrow_powers),
        ),
    ),
    Row(
        id="NORM20",
        title="An infinite order forgets all values up to a NaN",
        kernels=("p_norm",),
        condition="`porder` is infinite and X holds NaN",
        when=lambda porder: math.isinf(porder),
        when_values=lambda x: np.isnan(x).any(),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(computes(SINCE_PHI, "starts again after each NaN", given=_after_last_nan),),
    ),
    Row(
        id="NORM21",
        title="p_norm takes its root with a float32 exponent",
        kernels=("p_norm",),
        condition="X is float64, and 1 / `porder` is no float32",
        when=lambda x, porder: (
            x.dtype == FLOAT64 and 0 < abs(porder) < math.inf and _root_error(porder) != 1
        ),
        trigger=Trigger.ROUNDING,
        behaviours=(
            computes(
                RELEASES,
                "rounds the exponent",
                gives=lambda out, porder: out ** _root_error(porder),
            ),
        ),
        size="About 3e-8 of the result, times its logarithm.",
    ),
    Row(
        id="NORM22",
        title="lrn carries rounding from channel to channel",
        kernels=("lrn",),
        condition="always",
        trigger=Trigger.ROUNDING,
        behaviours=(
            computes(
                RELEASES,
                "adds each square to a sliding sum, and takes it off again",
                tolerance=_sliding_tolerance,
            ),
        ),
    ),
    Row(
        id="NORM23",
        title="lrn carries NaN to all later channels",
        kernels=("lrn",),
        condition="the square of a value is NaN or infinite",
        when_values=_has_special_squares,
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(computes(RELEASES, "never gets it out of the sum", gives=_spoilt_onwards),),
    ),
    Row(
        id="NORM25",
        title="A huge value leaves only noise in lrn's later channels",
        kernels=("lrn",),
        condition="a window's sum is millions of times that of a later one",
        when_values=_is_swamped,
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(
            Behaviour(
                RELEASES, Effect.UNMODELLED, "returns what its BLAS's rounding leaves, or NaN"
            ),
        ),
    ),
)
