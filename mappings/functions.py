"""Mathematical functions of one tensor.

Paddle works through whole vectors of 32 bytes with formulas of their own, and through the rest of
a tensor with the C library. So a value's result can depend on its place.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from oprun.core.declaration import FLUID, RELEASES, SINCE_PHI, between, since
from oprun.core.rule import Rule
from oprun.core.tensors import FLOAT32, FLOAT64, FLOATS, INDICES, OPEN, Array, Tensor
from oprun.core.tolerance import Tolerance, rounding_error
from oprun.releases.rewriting import Value
from oprun.releases.rows import Maybe, Row, Trigger, all_of, computes, refuses

from . import rounding
from .building import Builder
from .machine_numbers import to_integer

_PLAIN = "abs exp log sqrt rsqrt square reciprocal floor ceil round sign sin cos erf"
RULES = (
    *map(Rule, _PLAIN.split()),
    Rule("pow", renames={"factor": "y"}, held={"factor": ("FactorTensor",)}),
)

_TINY = float(np.finfo(np.float32).smallest_normal)
_LN2 = float(np.log(2))


def _has_block(x: Tensor) -> Maybe:
    if x.dtype not in (FLOAT32, FLOAT64):
        return False
    return None if OPEN in x.shape else x.nbytes >= 32


def _has_float32_block(x: Tensor) -> Maybe:
    return x.dtype == FLOAT32 and _has_block(x)


def _in_blocks(x: Array) -> Array:
    return (np.arange(x.size) < x.size - x.size % (32 // x.itemsize)).reshape(x.shape)


def _in_a_block(is_odd: Callable[[Array], Any]) -> Callable[[Array], bool]:
    return lambda x: bool(np.any(is_odd(x) & _in_blocks(x)))


def _blocks_give(*pairs: tuple[Callable[[Array], Any], float]) -> Callable[[Array, Array], Array]:
    """For each pair, that value wherever an element of a block meets that test."""

    def gives(x: Array, out: Array) -> Array:
        tests = [is_met(x) & _in_blocks(x) for is_met, _ in pairs]
        return np.asarray(np.select(tests, [x.dtype.type(value) for _, value in pairs], out))

    return gives


def _is_subnormal(x: Array) -> Array:
    return np.asarray((x != 0) & (np.abs(x) < _TINY))


def _is_above_zero_by_a_subnormal(x: Array) -> Array:
    return _is_subnormal(x) & (x > 0)


def _exp_overflows_early(x: Array) -> Array:
    return np.asarray(x >= (np.finfo(x.dtype).maxexp - 0.5) * _LN2)


def _exp_underflows_early(x: Array) -> Array:
    return np.asarray(x < (np.finfo(x.dtype).minexp - 0.5) * _LN2)


def _exp_with_floor(out: Array) -> Array:
    least = np.exp(float(out.dtype.type(-88.723 if out.dtype == FLOAT32 else -709.784)))
    return np.where(_in_blocks(out), np.maximum(out, out.dtype.type(least)), out)


def _is_past_exps_range(x: Array) -> bool:
    x = _as_exp_reads(x)
    return bool(np.any((_exp_underflows_early(x) | _exp_overflows_early(x)) & _in_blocks(x)))


def _as_exp_reads(x: Any) -> Any:
    return x.astype(FLOAT32) if x.dtype in INDICES else x


def _is_nan_in_a_last_block(x: Array) -> Array:
    """Blocks are taken four at a time, and those that are left by other instructions."""
    is_left = np.arange(x.size) >= x.size - x.size % (128 // x.itemsize)
    return np.asarray(np.isnan(x) & is_left.reshape(x.shape))


def _loses_its_sign(x: Array, y: float) -> Array:
    return np.asarray(np.isneginf(x) if y > 0 else (x == 0) & np.signbit(x)) & _in_blocks(x)


def _has_odd_power(x: Tensor, y: float) -> Maybe:
    return all_of([_has_block(x), None if y is OPEN else y % 2 == 1 and y != 1])


def _scaled(x: Array, decimals: int) -> Array:
    unit = x.dtype.type(10.0 ** abs(decimals))
    with np.errstate(all="ignore"):
        return np.asarray(x * unit if decimals >= 0 else x / unit)


def _is_half(x: Array) -> Array:
    return np.asarray(np.abs(np.modf(x)[0]) == 0.5)


def _halves_away(x: Array, decimals: int, out: Array) -> Array:
    scaled = _scaled(x, decimals)
    return np.where(_is_half(scaled), _scaled(scaled + np.sign(scaled) / 2, -decimals), out)


def _overflows_in_scaling(x: Array, decimals: int) -> Array:
    return np.asarray(np.isinf(_scaled(np.rint(_scaled(x, decimals)), -decimals)))


_special = partial(Row, trigger=Trigger.SPECIAL_VALUES)


def _by_elementwise_pow(g: Builder, x: Value, y: float) -> Any:
    factor = g.inputs.get("FactorTensor") or g.constant(y, x.dtype)
    return g.op("elementwise_pow", X=x, Y=g.cast(factor, x.dtype))


ROWS = (
    Row(
        id="FUNC1",
        title="round takes halves away from zero",
        kernels=("round",),
        condition="X holds a value halfway between two results",
        when=lambda x: x.dtype in (FLOAT32, FLOAT64),
        when_values=lambda x, decimals: _is_half(_scaled(x, decimals)).any(),
        trigger=Trigger.VALUES,
        behaviours=(
            computes(
                FLUID,
                "rounds them to even in whole blocks of 8 (float64: 4), away from 0 in the rest",
                gives=lambda x, out: np.where(_in_blocks(x), out, _halves_away(x, 0, out)),
            ),
            computes(between("2.6.2", "3.0.0"), "rounds them away from 0", gives=_halves_away),
        ),
        size="1 on every other half: 2.5 gives 3 or 2",
        keep_old="Use sign(x) * floor(abs(x) + h), where h is the float just below 0.5. That keeps "
        "the executor's answer: with oneDNN, the predictor of 2.6 rounded halves to even.",
        rewrite=rounding.as_before,
    ),
    _special(
        id="FUNC2",
        title="round overflows as it shifts the decimal point",
        kernels=("round",),
        condition="decimals is not 0, and X holds a value near the largest float",
        when=lambda x, decimals: decimals != 0 and x.dtype in (FLOAT32, FLOAT64),
        when_values=lambda x, decimals: np.any(_overflows_in_scaling(x, decimals) & np.isfinite(x)),
        behaviours=(
            computes(
                since("3.0.0"),
                "returns an infinity",
                gives=lambda x, decimals, out: np.where(
                    _overflows_in_scaling(x, decimals), x * np.inf, out
                ),
            ),
        ),
        keep_old="Clear `decimals`, which releases before 3.0 ignore.",
        rewrite=lambda g: g.again(decimals=None),
    ),
    Row(
        id="FUNC3",
        title="round leaves integers as they are",
        kernels=("round",),
        condition="X holds integers, and decimals is negative",
        when=lambda x, decimals: decimals < 0 and x.dtype in INDICES,
        behaviours=(computes(since("3.1.1"), "returns X", given=lambda: {"decimals": 0}),),
    ),
    Row(
        id="FUNC4",
        title="exp of integers is an integer",
        kernels=("exp",),
        condition="X holds integers",
        when=lambda x: x.dtype in INDICES,
        behaviours=(
            computes(
                FLUID,
                "truncates the result to X's dtype",
                gives=lambda x: to_integer(np.exp(x.astype(FLOAT64)), x.dtype),
                shaped=lambda x, out: out.astype(x.dtype),
            ),
        ),
        size="exp(4) is 54 or 54.6, and the dtype changes",
        keep_old="Cast X to float64, and the result back to X's dtype.",
        rewrite=lambda g, x: g.cast(g.again(X=g.cast(x, FLOAT64)), x.dtype),
    ),
    _special(
        id="FUNC5",
        title="exp is wrong at the ends of its range",
        kernels=("exp",),
        condition="a block of 8 (float64: 4) holds a value past -87.6 or 88.3 (-708.7, 709.4)",
        when=lambda x: _has_block(_as_exp_reads(x)),
        when_values=_is_past_exps_range,
        behaviours=(
            computes(
                FLUID,
                "returns 0 or inf too early",
                only=lambda x: x.dtype in FLOATS,
                gives=_blocks_give((_exp_underflows_early, 0), (_exp_overflows_early, np.inf)),
            ),
            computes(
                SINCE_PHI,
                "returns no less than 2.9e-39 (float64: 5.6e-309), even for -inf",
                gives=_exp_with_floor,
            ),
        ),
        no_rewrite="The old result hangs on the value's place among the processor's vectors.",
    ),
    _special(
        id="FUNC6",
        title="exp turns NaN into infinity",
        kernels=("exp",),
        condition="NaN lies in a block of 8 (float64: 4) after the last whole run of four blocks",
        when=_has_block,
        when_values=_in_a_block(_is_nan_in_a_last_block),
        behaviours=(
            computes(FLUID, "returns inf", gives=_blocks_give((_is_nan_in_a_last_block, np.inf))),
        ),
        no_rewrite="The old result hangs on the value's place among the processor's vectors.",
    ),
    Row(
        id="FUNC7",
        title="exp of complex128 is only as exact as float32",
        kernels=("exp",),
        condition="X is complex128",
        when=lambda x: x.dtype == np.complex128,
        trigger=Trigger.ROUNDING,
        behaviours=(
            computes(
                SINCE_PHI,
                "works in float32",
                tolerance=lambda x: Tolerance(rounding_error(FLOAT32, 4 + abs(x), abs(np.exp(x)))),
            ),
        ),
    ),
    _special(
        id="FUNC8",
        title="log is finite at infinity, and flat below the normal floats",
        kernels=("log",),
        condition="a block of 8 float32 values holds inf or a subnormal",
        when=_has_float32_block,
        when_values=_in_a_block(lambda x: np.isposinf(x) | _is_above_zero_by_a_subnormal(x)),
        behaviours=(
            computes(
                FLUID,
                "returns 88.7 for inf, and -87.3 for a subnormal",
                gives=_blocks_give(
                    (np.isposinf, 128 * _LN2), (_is_above_zero_by_a_subnormal, -126 * _LN2)
                ),
            ),
        ),
        no_rewrite="The old result hangs on the value's place among the processor's vectors.",
    ),
    _special(
        id="FUNC9",
        title="sqrt of infinity is NaN",
        kernels=("sqrt",),
        condition="a block of 8 float32 values holds inf or a subnormal",
        when=_has_float32_block,
        when_values=_in_a_block(lambda x: np.isposinf(x) | _is_subnormal(x)),
        behaviours=(
            computes(
                RELEASES,
                "returns NaN for inf, 0 for a positive subnormal and inf for a negative one",
                gives=_blocks_give(
                    (np.isposinf, np.nan),
                    (_is_above_zero_by_a_subnormal, 0),
                    (lambda x: _is_subnormal(x) & (x / 2 == 0), np.nan),
                    (_is_subnormal, np.inf),
                ),
            ),
        ),
    ),
    _special(
        id="FUNC10",
        title="rsqrt is wrong at infinity and near zero",
        kernels=("rsqrt",),
        condition="a block of 8 float32 values holds inf, -0 or a subnormal",
        when=_has_float32_block,
        when_values=_in_a_block(
            lambda x: np.isposinf(x) | _is_subnormal(x) | ((x == 0) & np.signbit(x))
        ),
        behaviours=(
            computes(
                FLUID,
                "returns NaN for inf, and inf for -0 and a positive subnormal",
                gives=_blocks_give(
                    (np.isposinf, np.nan), (lambda x: (x >= 0) & (x < _TINY), np.inf)
                ),
            ),
            computes(
                SINCE_PHI,
                "takes a subnormal for 0",
                gives=_blocks_give(
                    (_is_above_zero_by_a_subnormal, np.inf), (_is_subnormal, -np.inf)
                ),
            ),
        ),
        no_rewrite="The old result hangs on the value's place among the processor's vectors.",
    ),
    _special(
        id="FUNC11",
        title="sign turns NaN into 0",
        kernels=("sign",),
        condition="X holds NaN",
        when=lambda x: x.dtype in FLOATS,
        when_values=lambda x: np.isnan(x).any(),
        behaviours=(computes(FLUID, "returns 0", gives=lambda out: np.nan_to_num(out)),),
        keep_old="Replace NaN by 0 first.",
        rewrite=lambda g, x: g.again(X=g.without_nan(x, 0)),
    ),
    _special(
        id="FUNC12",
        title="An odd power that is -inf loses its sign",
        kernels=("pow",),
        condition="a block of 8 (float64: 4) holds -inf or -0, and factor is odd but not 1",
        when=_has_odd_power,
        when_values=lambda x, y: _loses_its_sign(x, y).any(),
        behaviours=(
            computes(
                SINCE_PHI,
                "returns inf",
                gives=lambda x, y, out: np.where(_loses_its_sign(x, y), np.abs(out), out),
            ),
        ),
        keep_old="Use elementwise_pow, with the factor in a tensor.",
        rewrite=_by_elementwise_pow,
    ),
    Row(
        id="FUNC13",
        title="pow takes its exponent from a float32 tensor only",
        kernels=("pow",),
        condition="FactorTensor is not float32",
        when=lambda call: any(x.dtype != FLOAT32 for n, x in call.inputs.items() if n != "X"),
        behaviours=(refuses(FLUID),),
    ),
)
