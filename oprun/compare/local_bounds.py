"""Bounds for arithmetic of which nothing is known. docs/tolerances.md gives the reasons."""

import contextlib
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from oprun.core.errors import InputError, KernelError
from oprun.core.tensors import HALVES, Array
from oprun.core.tolerance import Tolerance

SHARE = {
    "float16": 2e-3,
    "bfloat16": 1.6e-2,
    "float32": 5e-5,
    "complex64": 5e-5,
    "float64": 1e-10,
    "complex128": 1e-10,
}
"""oneDNN moves float32 results by up to 2e-6 of the size of their terms."""
FLOOR = 0.01
"""Of that share. Functions such as elu and gelu subtract from 1 inside, which no input shows."""
DRAWS = 8
"""One draw may cancel in an element by chance. That all of them do is too rare to meet."""

Nudge = Callable[[Array], Array]
Rerun = Callable[[Nudge], Mapping[str, Array]]
"""Computes the outputs again, with each input passed through the function in a fixed order."""


def widest(expected: Mapping[str, Array], leniency: float) -> dict[str, Tolerance]:
    """What no element's bound exceeds: the share of its tensor's largest value."""
    return {slot: Tolerance(leniency * _share(x) * _largest(x)) for slot, x in expected.items()}


def widening(
    expected: Mapping[str, Array], rerun: Rerun, leniency: float
) -> Iterator[dict[str, Tolerance]]:
    """First by each element's own size, and then also by how far nudged inputs move it.

    The moves measure the terms that cancelled in an element, and leave out all that it does not
    depend on. Each bound holds the one before, so a caller stops at the first that passes.
    """
    inexact = {slot: x for slot, x in expected.items() if _share(x)}
    moves = {slot: np.zeros(()) for slot in inexact}

    def bounds() -> dict[str, Tolerance]:
        local = {slot: leniency * _bound(x, moves[slot]) for slot, x in inexact.items()}
        return {slot: Tolerance(local.get(slot, 0.0)) for slot in expected}

    yield bounds()
    for draw in range(DRAWS):
        sides = []
        for sign in (1, -1):
            # A run that fails widens nothing.
            with contextlib.suppress(InputError, KernelError):
                sides.append(rerun(_nudge(draw, sign)))
        for slot, wanted in inexact.items():
            moves[slot] = np.maximum(moves[slot], _move(wanted, [s.get(slot) for s in sides]))
        yield bounds()


def _bound(wanted: Array, move: Array) -> Array:
    share, largest = _share(wanted), _largest(wanted)
    local = share * (_sizes(wanted) + FLOOR * min(largest, 1.0)) + move
    return np.asarray(np.minimum(local, share * largest))


def _move(wanted: Array, sides: list[Array | None]) -> Array:
    """The smaller of the two ways, since a jump, as of `round` at a half, lies on one side only."""
    alike = [side for side in sides if side is not None and side.shape == wanted.shape]
    with np.errstate(all="ignore"):
        moves = [_sizes(_wide(side) - _wide(wanted)) for side in alike]
    return np.asarray(np.min(moves, axis=0) if moves else 0.0)


def _nudge(draw: int, sign: int) -> Nudge:
    rng = np.random.default_rng(draw)

    def nudge(array: Array) -> Array:
        if not _share(array):
            return array
        noise = rng.standard_normal(array.shape, np.float32) * np.float32(sign * _share(array))
        with np.errstate(all="ignore"):
            nudged = np.where(np.isfinite(array), _wide(array) + _wide(array) * noise, array)
            return nudged.astype(array.dtype)

    return nudge


def _share(array: Array) -> float:
    return SHARE.get(array.dtype.name, 0.0)


def _wide(array: Array) -> Array:
    return array.astype(np.float32) if array.dtype in HALVES else array


def _sizes(array: Array) -> Array:
    return np.asarray(np.nan_to_num(np.abs(_wide(array)), nan=0.0, posinf=0.0))


def _largest(array: Array) -> float:
    return float(_sizes(array).max(initial=0)) if _share(array) else 0.0
