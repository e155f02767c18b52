"""Where the releases differ on the values of the elementwise_ ops.

These rows come before those in `operands`, which may give the values another shape.
"""

from typing import Any

import numpy as np

from oprun.core.broadcast import aligned
from oprun.core.call import Call
from oprun.core.declaration import FLUID, RELEASES, SINCE_PHI, before, since
from oprun.core.tensors import FLOAT64, FLOATS, INDICES, Array, Tensor, is_natural, widen
from oprun.releases.rewriting import Value
from oprun.releases.rows import Behaviour, Effect, Row, Trigger, computes, refuses

from ..building import Builder
from ..machine_numbers import to_integer


def _may_mix_signs(x: Tensor, y: Tensor) -> bool:
    return x.dtype in INDICES and not (is_natural(x) and is_natural(y))


def _rounds_apart(x: Array, y: Array, axis: int) -> bool:
    """Whether rounding some quotient down is not rounding it toward zero."""
    x, y = aligned(x, y, axis)
    with np.errstate(all="ignore"):
        return bool(np.any(np.fmod(x, y) != x % y))


def _toward_zero(x: Array, y: Array, axis: int) -> Array:
    x, y = aligned(x, y, axis)
    return np.asarray((x - np.fmod(x, y)) // y)


def _shifted_remainder(x: Array, y: Array, axis: int) -> Array:
    dividend, divisor = aligned(widen(x), widen(y), axis)
    with np.errstate(all="ignore"):
        return np.asarray(np.fmod(divisor + np.fmod(dividend, divisor), divisor)).astype(x.dtype)


def _is_swallowed(x: Array, y: Array, axis: int) -> bool:
    """Whether adding the divisor loses the whole remainder, and not only its last digits."""
    shifted = _shifted_remainder(x, y, axis)
    with np.errstate(all="ignore"):
        right = np.remainder(*aligned(x, y, axis))
        return bool(np.any(~(np.abs(shifted) > 0) & (np.abs(right) > 0)))


_ADDS_THE_DIVISOR = (
    computes(FLUID, "computes fmod(y + fmod(x, y), y) in float64", gives=_shifted_remainder),
)


def _traps(x: Array, y: Array, axis: int) -> bool:
    x, y = aligned(x, y, axis)
    return bool(np.any((y == 0) | ((x == np.iinfo(x.dtype).min) & (y == -1))))


def _by_one_comparison(call: Call, x: Array, y: Array, axis: int, out: Array) -> Array:
    """The operand of higher rank is taken only if it wins; X counts as higher in a tie."""
    first, second = aligned(x, y, axis)[:: 1 if x.ndim >= y.ndim else -1]
    wins = first > second if call.kernel.name == "maximum" else first < second
    return np.where(wins, first, second).astype(out.dtype)


def _power_in_float64(x: Array, y: Array, axis: int) -> Array:
    base, exponent = aligned(x.astype(FLOAT64), y.astype(FLOAT64), axis)
    with np.errstate(all="ignore"):
        return np.asarray(base**exponent)


def _power_through_float64(x: Array, y: Array, axis: int) -> Array:
    return to_integer(_power_in_float64(x, y, axis), x.dtype)


def _power_sparing_zero(x: Array, y: Array, axis: int, out: Array) -> Array:
    return np.where(aligned(x, y, axis)[0] == 0, out, _power_through_float64(x, y, axis))


def _power_is_inexact(x: Array, y: Array, axis: int) -> bool:
    most = min(2.0**53, np.iinfo(x.dtype).max)
    return bool(np.any(np.abs(_power_in_float64(x, y, axis)) > most) or np.any(abs(y / 1) > most))


def _truncated_remainder(g: Builder, x: Value, y: Value, axis: int) -> Value:
    x, y = g.aligned(x, y, axis)
    return x - x / y * y


def _remainder_twice(g: Builder, x: Value, y: Value, axis: int) -> Any:
    x, y = g.aligned(g.cast(x, FLOAT64), g.cast(y, FLOAT64), axis)
    rest = g.again(X=x, Y=y, axis=-1)
    # Any other rest has Y added already, and adding it again could overflow.
    is_plain = g.binary("==", x < 0, y < 0) | ((rest <= 0) & (rest >= 0))
    shifted = g.where(is_plain, rest + y, rest)
    return g.op("elementwise_mod", X=shifted, Y=y)


def _with_nan_losing(g: Builder, call: Call, x: Value, y: Value) -> Any:
    worst = -np.inf if call.kernel.name == "maximum" else np.inf
    slot, first = ("X", x) if x.ndim >= y.ndim else ("Y", y)
    return g.again(None, **{slot: g.without_nan(first, worst)})


ROWS = (
    Row(
        id="ARITH1",
        title="X and Y change places if X has the lower rank",
        kernels=("remainder", "floor_divide", "elementwise_pow"),
        condition="X has a lower rank than Y",
        when=lambda x, y: x.ndim < y.ndim,
        behaviours=(computes(FLUID, "computes Y op X", given=lambda x, y: {"x": y, "y": x}),),
        covers_invalid=True,
        size="any: [2] mod [[3]] gives 1 for 2",
        keep_old="Swap the inputs X and Y.",
        rewrite=lambda g, x, y: g.again(X=y, Y=x),
    ),
    Row(
        id="ARITH2",
        title="Floor division of integers rounds toward zero",
        kernels=("floor_divide",),
        condition="integers of opposite signs do not divide evenly",
        when=_may_mix_signs,
        when_values=_rounds_apart,
        trigger=Trigger.VALUES,
        behaviours=(computes(FLUID, "rounds toward zero", gives=_toward_zero),),
        size="1: -7 // 2 gives -3 or -4",
        keep_old="Use elementwise_div, which rounds integers toward zero.",
        rewrite=lambda g, x, y, axis: g.op("elementwise_div", X=x, Y=y, axis=axis),
    ),
    Row(
        id="ARITH3",
        title="The remainder of integers has the sign of X",
        kernels=("remainder",),
        condition="integers of opposite signs do not divide evenly",
        when=_may_mix_signs,
        when_values=_rounds_apart,
        trigger=Trigger.VALUES,
        behaviours=(
            computes(
                FLUID,
                "gives it the sign of X",
                gives=lambda x, y, axis: np.fmod(*aligned(x, y, axis)),
            ),
        ),
        size="the divisor: -7 mod 2 gives -1 or 1",
        keep_old="Use x - elementwise_div(x, y) * y.",
        rewrite=_truncated_remainder,
    ),
    Row(
        id="ARITH4",
        title="The remainder of floats loses its last digits",
        kernels=("remainder",),
        condition="X and Y hold floats",
        when=lambda x: x.dtype in FLOATS,
        trigger=Trigger.ROUNDING,
        behaviours=_ADDS_THE_DIVISOR,
        size="one float64 rounding of the divisor",
    ),
    Row(
        id="ARITH5",
        title="A far larger divisor swallows the remainder of floats",
        kernels=("remainder",),
        condition="Y is infinite, or so large that adding the remainder leaves it as it is",
        when=lambda x: x.dtype in FLOATS,
        when_values=_is_swallowed,
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=_ADDS_THE_DIVISOR,
        size="6 mod 1e20 gives 0 or 6; 6 mod inf gives NaN or 6",
        keep_old="In float64, add Y to the result where X has its sign, and take the remainder "
        "by Y again.",
        rewrite=_remainder_twice,
    ),
    Row(
        id="ARITH6",
        title="Narrow integers cannot be divided along an axis",
        kernels=("divide",),
        condition="X is int8, int16 or uint8, and axis is not -1",
        when=lambda x, axis: axis != -1 and x.dtype.kind in "iu" and x.dtype not in INDICES,
        behaviours=(refuses(SINCE_PHI),),
    ),
    Row(
        id="ARITH7",
        title="An integer division that has no result ends the process",
        kernels=("divide", "floor_divide", "remainder"),
        condition="the lowest int32 or int64 is divided by -1, or a swap brings 0 into the divisor",
        when=lambda x: x.dtype in INDICES,
        when_values=_traps,
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(Behaviour(RELEASES, Effect.CRASHES, "is killed by SIGFPE"),),
    ),
    Row(
        id="ARITH8",
        title="The maximum and minimum drop a NaN",
        kernels=("maximum", "minimum"),
        condition="X holds NaN, or Y does if it has the higher rank",
        when=lambda x: x.dtype in FLOATS,
        when_values=lambda x, y: np.isnan(x if x.ndim >= y.ndim else y).any(),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(
            computes(before("3.1.1"), "returns the other operand", gives=_by_one_comparison),
        ),
        keep_old="In X, or in Y if it has the higher rank, first replace NaN by -inf for the "
        "maximum, or by inf.",
        rewrite=_with_nan_losing,
    ),
    Row(
        id="ARITH9",
        title="Powers of integers go through float64",
        kernels=("elementwise_pow",),
        condition="an integer power is past 2^53 or the dtype's range, or is a negative one of 0",
        when=lambda x: x.dtype in INDICES,
        when_values=_power_is_inexact,
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(
            computes(
                before("3.1.1"),
                "drops the last digits, and returns the lowest integer on overflow",
                gives=_power_through_float64,
            ),
            computes(
                since("3.1.1"),
                "drops the last digits, and returns the lowest integer on overflow, but 0 for 0",
                gives=_power_sparing_zero,
            ),
        ),
        no_rewrite="A negative power of 0 has no value, and the old result came from an undefined "
        "conversion.",
    ),
)
