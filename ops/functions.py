"""Mathematical functions of one tensor."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from oprun.core.call import Call
from oprun.core.errors import InputError
from oprun.core.kernel import kernel
from oprun.core.known import per_element
from oprun.core.tensors import FLOAT32, FLOATS, INDICES, Array, DType, Meta, accumulator
from oprun.core.tolerance import MOVED, SELECTED, elementwise
from oprun.sampling import Draw, Sample

from . import error_function
from .operands import COMPLEX, INTEGERS, converted, keeps_sign, operand, rounds

_INEXACT = (*FLOATS, *COMPLEX)
_NUMBERS = (*_INEXACT, *INDICES)
_SPECIAL = (0.0, -0.0, 1.0, -1.0, 1e-39, -1e-39, np.inf, -np.inf)
_HALFWAY = (-2.5, -1.5, -0.5, 0.49999997, 0.5, 1.5, 2.5, 3.0, 0.25, 1.125, 25.0, 2.0**23 + 1)


def _around(*edges: float, positive: bool = False) -> Callable[[Draw, DType], Sample]:
    """`positive` is for a function that has no real value below 0."""

    def sample(draw: Draw, dtype: DType) -> Sample:
        x = operand(draw, draw.shape(draw.rank(least=0)), dtype, edges)
        if positive and dtype not in COMPLEX and (draw.smooth or not draw.flag("any sign", 4)):
            x = np.asarray(np.abs(x))
        return Sample({"x": x}, {})

    return sample


def _float_of(x: Meta) -> Meta:
    return x.astype(FLOAT32) if x.dtype in INDICES else x


_function = partial(kernel, dtypes=_INEXACT, follow=keeps_sign, sample=_around(*_SPECIAL))
_of_positives = partial(_function, sample=_around(*_SPECIAL, positive=True))
_to_whole = partial(
    _function, dtypes=(*FLOATS, *INTEGERS), tolerance=SELECTED, sample=_around(*_HALFWAY)
)


@_function(
    "abs",
    infer=lambda x: x.astype(np.finfo(x.dtype).dtype) if x.dtype in COMPLEX else x,
    dtypes=_NUMBERS,
    tolerance=lambda call: rounds(0, 2)(call) if call.dtype in COMPLEX else MOVED,
)
def absolute(x: Array) -> Array:
    return np.asarray(np.abs(x))


@_function(
    infer=_float_of,
    dtypes=_NUMBERS,
    tolerance=rounds(3),
    sample=_around(4, 21, 88.5, -87.5, -88, -100, 709.6, -708.5, -709, -720, -np.inf, np.nan),
)
def exp(x: Array) -> Array:
    return np.asarray(np.exp(x))


@_of_positives(
    infer=_float_of, dtypes=_NUMBERS, follow=per_element(), tolerance=rounds(3, floor=lambda: 1)
)
def log(x: Array) -> Array:
    return np.asarray(np.log(x))


@_of_positives(tolerance=rounds(3))
def sqrt(x: Array) -> Array:
    return np.asarray(np.sqrt(x))


@_of_positives(dtypes=FLOATS, follow=per_element(), tolerance=rounds(3))
def rsqrt(x: Array) -> Array:
    return np.asarray(1 / np.sqrt(x))


@_function(dtypes=_NUMBERS, tolerance=rounds(1))
def square(x: Array) -> Array:
    return np.asarray(x * x)


@_function(follow=per_element(), tolerance=rounds(1))
def reciprocal(x: Array) -> Array:
    return np.asarray(1 / x)


def _infer_pow(x: Meta, y: float) -> Meta:
    if x.dtype in INDICES and (y <= -1 or y >= 2**31 or math.isnan(y)):
        raise InputError(f"`y` must lie in [0, 2^31) for integers, not {y:g}")
    return x


def _pow_tolerance(call: Call, y: float) -> object:
    """It may be worked out as exp(y log x), whose error grows with `y`."""
    return rounds(3 + np.fmin(abs(y), 100) / 4, 128)(call)


def _sample_pow(draw: Draw, dtype: DType) -> Sample:
    powers = (0.0, 0.5, 1.0, 2.0, 2.0, 2.7, 3.0, 21.0, -0.5)
    y = draw.pick("power", powers if dtype in INDICES else (*powers, -1.0, -1.5, -2.0, 1 / 3))
    return _around(*_SPECIAL, positive=y % 1 != 0)(draw, dtype)._replace(attrs={"y": y})


@_function(
    "pow",
    infer=_infer_pow,
    dtypes=_NUMBERS,
    sizes=("y",),
    tolerance=_pow_tolerance,
    sample=_sample_pow,
)
def power(x: Array, y: float) -> Array:
    """The exponent is a float32 wherever it comes from, and an integer on integers."""
    # Given one exponent of 0.5, NumPy takes the root, which is another function at -inf and -0.
    return np.asarray(np.power(x, np.full(x.shape, converted(np.float32(y), x.dtype))))


@_to_whole()
def floor(x: Array) -> Array:
    return x if x.dtype in INTEGERS else np.asarray(np.floor(x))


@_to_whole()
def ceil(x: Array) -> Array:
    return x if x.dtype in INTEGERS else np.asarray(np.ceil(x))


def _infer_round(x: Meta, decimals: int) -> Meta:
    most = 9 if x.dtype in INDICES else 38
    if abs(decimals) > most:
        raise InputError(f"`decimals` must lie in [-{most}, {most}] for {x.dtype}, not {decimals}")
    return x


def _sample_round(draw: Draw, dtype: DType) -> Sample:
    decimals = draw.pick("decimals", (0, 0, 0, 0, 1, 2, 5, -1, -2))
    return _around(*_HALFWAY)(draw, dtype)._replace(attrs={"decimals": decimals})


def _round_tolerance(call: Call, decimals: int) -> object:
    return rounds(1, 1)(call) if decimals else SELECTED


@_to_whole(
    "round",
    infer=_infer_round,
    dtypes=_NUMBERS,
    tolerance=_round_tolerance,
    widens=False,
    sample=_sample_round,
)
def nearest(x: Array, decimals: int) -> Array:
    """Halves go to the even neighbour, after a shift by `decimals` in `x`'s own precision."""
    if x.dtype in INDICES:
        step = 10 ** max(-decimals, 0)
        below, rest = np.divmod(x, step)
        return np.asarray((below + (2 * rest + below % 2 > step)) * step)
    if x.dtype in COMPLEX:
        return np.asarray(nearest(x.real, decimals) + 1j * nearest(x.imag, decimals))
    x = x.astype(accumulator(x.dtype))
    unit = x.dtype.type(10.0 ** abs(decimals))
    rounded = np.rint(x * unit) / unit if decimals >= 0 else np.rint(x / unit) * unit
    return np.where(np.isinf(rounded), x, rounded)


@_function(dtypes=(*_INEXACT, *INTEGERS), tolerance=rounds(0, 4))
def sign(x: Array) -> Array:
    return np.asarray(x / np.where(x == 0, 1, np.abs(x)) if x.dtype in COMPLEX else np.sign(x))


_wave = partial(
    _function,
    follow=per_element(),
    tolerance=rounds(4),
    sample=_around(*_SPECIAL, math.pi, math.pi / 2, 100.0, 1e6),
)


@_wave()
def sin(x: Array) -> Array:
    return np.asarray(np.sin(x))


@_wave()
def cos(x: Array) -> Array:
    return np.asarray(np.cos(x))


def _erf_floor(call: Call) -> float:
    """A ratio of polynomials has subnormal terms before its result is one."""
    return 16 * float(np.finfo(accumulator(call.dtype)).smallest_normal)


@_function(dtypes=FLOATS, tolerance=elementwise(6, _erf_floor))
def erf(x: Array) -> Array:
    return error_function.erf(x)
