"""Reading an image or a volume at given places."""

from typing import Any

import numpy as np

from oprun.core.call import Call
from oprun.core.declaration import FLUID, before, between
from oprun.core.rule import Rule
from oprun.core.tensors import OPEN, Array, Meta, differ
from oprun.releases.rows import Maybe, Row, Trigger, any_of, computes, refuses, strays

from .rewrites import with_halves_away

RULES = (Rule("grid_sampler", "grid_sample", renames={"Output": "out"}),)

_ROUNDS_AWAY = between("2.6.2", "3.1.1")


def _sides(call: Call) -> Array:
    return np.array(call.x.shape[:1:-1], call.dtype)


def _in_pixels(call: Call) -> Array:
    """The grid as Paddle has it just before it rounds."""
    span, margin = _sides(call) - call["align_corners"], 0.0 if call["align_corners"] else 0.5
    with np.errstate(all="ignore"):
        at = (call["grid"] + 1) * (span / 2) - margin
        if call["padding_mode"] == "reflection":
            within = np.where(span, np.abs(at + margin) % (2 * span), 0)
            at = np.minimum(within, 2 * span - within) - margin
        return np.asarray(at if call["padding_mode"] == "zeros" else at.clip(0, _sides(call) - 1))


def _reading(call: Call, pixels: Array) -> dict[str, Any]:
    """The arguments that read just these pixels."""
    grid = (2 * pixels.clip(-1, _sides(call)) + 1) / _sides(call) - 1
    return {"grid": grid.astype(call.dtype), "padding_mode": "zeros", "align_corners": False}


def _on_a_half(call: Call) -> Array:
    return np.asarray(np.abs(np.modf(_in_pixels(call))[0]) == 0.5)


def _halves_away(call: Call) -> dict[str, Any]:
    at = _in_pixels(call)
    return _reading(call, np.where(_on_a_half(call), at + np.sign(at) / 2, np.rint(at)))


def _in_the_margin(call: Call) -> Array:
    at, last = _in_pixels(call), _sides(call) - 1
    return np.asarray(((at < 0) & (at >= -0.5)) | ((at > last) & (at <= last + 0.5)))


def _margin_outside(call: Call) -> dict[str, Any]:
    return {"grid": np.where(_in_the_margin(call), np.inf, call["grid"]).astype(call.dtype)}


def _is_unlike_x(x: Meta, grid: Meta) -> Maybe:
    pairs = zip(x.shape[2:], grid.shape[1:-1], strict=True)
    return x.ndim == 5 or any_of(None if OPEN in pair else differ(*pair) for pair in pairs)


ROWS = (
    Row(
        id="IMG13",
        title="The grid must have the image's size",
        kernels=("grid_sample",),
        condition="Grid has another height or width than X, or X is a volume",
        when=_is_unlike_x,
        behaviours=(refuses(FLUID),),
    ),
    Row(
        id="IMG14",
        title="NaN in the grid is taken for an address",
        kernels=("grid_sample",),
        condition="Grid holds NaN, or an infinity that is reflected or meets a side of 1",
        when_values=lambda call: np.isnan(_in_pixels(call)).any(),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(strays(before("3.2.2"), "reads outside X, and mostly crashes"),),
    ),
    Row(
        id="IMG15",
        title="`nearest` reads 0 in the outer half pixel of a volume",
        kernels=("grid_sample",),
        condition="a place in a volume lies up to half a pixel beyond the outermost centres",
        when=lambda x, mode, padding_mode: (x.ndim, mode, padding_mode) == (5, "nearest", "zeros"),
        when_values=lambda call: _in_the_margin(call).any(),
        trigger=Trigger.VALUES,
        behaviours=(computes(_ROUNDS_AWAY, "returns 0 there", given=_margin_outside),),
        keep_old="Move the places beyond the outer pixels' centres out of the volume.",
        rewrite=with_halves_away,
    ),
    Row(
        id="IMG16",
        title="`nearest` rounds a half to the even pixel, not away from 0",
        kernels=("grid_sample",),
        condition="`mode` is nearest, and a place lies midway between two pixels",
        when=lambda mode: mode == "nearest",
        when_values=lambda call: _on_a_half(call).any(),
        trigger=Trigger.VALUES,
        behaviours=(computes(_ROUNDS_AWAY, "rounds away from 0", given=_halves_away),),
        size="The neighbouring pixel: 0.5 and 2.5 read 1 and 3 before, and 0 and 2 after.",
        keep_old="Turn the grid into pixels, round halves away from 0, and normalise it again.",
        rewrite=with_halves_away,
    ),
)
