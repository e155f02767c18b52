"""Where releases differ on ordinary calls of the shape ops."""

from itertools import pairwise
from typing import Any

import numpy as np

from oprun.core.call import Call
from oprun.core.declaration import BEFORE_3, FLUID, RELEASES, SINCE_PHI, between
from oprun.core.tensors import OPEN, Array, Shape, Tensor
from oprun.releases.rewriting import Graph
from oprun.releases.rows import Behaviour, Effect, Maybe, Row, any_of, computes, refuses, strays

from .conditions import without


def _differs_from(name: str, call: Call) -> bool:
    """Whether the axes are other than what this spelling of them says."""
    return bool(tuple(call.attrs.get(name, ())) != call["axis"])


def _rolls_otherwise(call: Call) -> bool:
    """A vector rolls along its axis as it rolls flat."""
    return _differs_from("axis", call) and call.x.ndim > 1


def _squeezes_a_long_axis(x: Tensor, axes: Shape) -> Maybe:
    sizes = [x.shape[axis] if x.ndim else 0 for axis in axes]
    return any_of(None if size is OPEN else size != 1 for size in sizes)


def _cut_flat(x: Array, out: list[Array]) -> dict[str, Any]:
    pieces = np.split(x.ravel(), np.cumsum([part.size for part in out])[:-1])
    return {"out": [piece.reshape(part.shape) for piece, part in zip(pieces, out, strict=True)]}


def _target_is_stale(y: Tensor | None, target_shape: Shape) -> Maybe:
    if y is None or -1 in target_shape:
        return False
    pairs = zip(y.shape, target_shape, strict=True)
    return any_of(None if size is OPEN else size != written for size, written in pairs)


def _by_dims(g: Graph, call: Call) -> Any:
    axes = list(call.attrs.get("dims" if g.old in FLUID else "axis", ()))
    return g.again(axis=axes, dims=None)


ROWS = (
    Row(
        id="SHAPE6",
        title="roll's dims became axis",
        kernels=("roll",),
        condition="`dims` and `axis` do not say the same, as when only one is given",
        when=lambda call: _differs_from("axis", call) or _differs_from("dims", call),
        behaviours=(
            refuses(
                SINCE_PHI,
                "passes over `dims`, and so refuses several shifts",
                only=lambda call: _differs_from("axis", call) and len(call["shifts"]) > 1,
            ),
            computes(
                SINCE_PHI,
                "passes over `dims`, and rolls the flattened tensor",
                only=_rolls_otherwise,
                given=lambda call: without(call, "dims"),
            ),
            computes(
                FLUID,
                "passes over `axis`",
                only=lambda call: _differs_from("dims", call),
                given=lambda call: without(call, "axis"),
            ),
        ),
        size="[[0, 1, 2], [3, 4, 5]] by 1 along axis 1 starts with 2, 0, 1; flat, with 5, 0, 1.",
        keep_old="Copy `dims` to `axis`.",
        about=("axis", "dims"),
        rewrite=_by_dims,
    ),
    Row(
        id="SHAPE7",
        title="flip's dims became axis",
        kernels=("flip",),
        condition="one of `dims` and `axis` is left out, or they differ",
        when=lambda call: any(
            name not in call.attrs or _differs_from(name, call) for name in ("axis", "dims")
        ),
        behaviours=(
            refuses(
                SINCE_PHI, "cannot do without `axis`", only=lambda call: "axis" not in call.attrs
            ),
            refuses(FLUID, "cannot do without `dims`", only=lambda call: "dims" not in call.attrs),
            computes(
                SINCE_PHI,
                "passes over `dims`",
                only=lambda call: _differs_from("axis", call),
                given=lambda call: without(call, "dims"),
            ),
            computes(
                FLUID,
                "passes over `axis`",
                only=lambda call: _differs_from("dims", call),
                given=lambda call: without(call, "axis"),
            ),
        ),
        keep_old="Copy `dims` to `axis`.",
        about=("axis", "dims"),
        rewrite=_by_dims,
    ),
    Row(
        id="SHAPE8",
        title="roll and flip need an axis",
        kernels=("roll", "flip"),
        condition="no axis is named",
        when=lambda axis: not axis,
        behaviours=(
            refuses(FLUID, only=lambda call: call.kernel.name == "roll"),
            Behaviour(FLUID, Effect.CRASHES, "crashes"),
        ),
    ),
    Row(
        id="SHAPE9",
        title="expand_as_v2 takes the saved shape, not that of Y",
        kernels=("expand_as",),
        condition="`target_shape` holds no -1, and Y has another shape",
        when=_target_is_stale,
        behaviours=(
            computes(
                between("2.6.2", "3.0.0"), "passes over Y", given=lambda call: without(call, "Y")
            ),
        ),
        explanation="A model that was exported with fixed sizes meets this when it is fed others.",
        size="The result has another shape.",
        keep_old="Remove the input Y.",
        rewrite=lambda g: g.again(Y=None),
    ),
    Row(
        id="SHAPE10",
        title="split does not wrap a negative axis",
        kernels=("split",),
        condition="the axis is negative",
        when=lambda axis: None if axis is OPEN else axis < 0,
        behaviours=(
            strays(FLUID, "reads a size from outside the shape"),
            refuses(SINCE_PHI, only=lambda num: num > 0),
            computes(SINCE_PHI, "fills the parts from the flattened tensor", gives=_cut_flat),
        ),
        explanation="Paddle's Python layers add the rank before they save the op.",
        keep_old="Add the rank to the axis.",
    ),
    Row(
        id="SHAPE11",
        title="split into equal parts lacks some dtypes",
        kernels=("split",),
        condition="X is int16 or complex, and `num` is given",
        when=lambda x, num: num > 0 and (x.dtype == np.int16 or x.dtype.kind == "c"),
        behaviours=(refuses(SINCE_PHI),),
    ),
    Row(
        id="SHAPE12",
        title="squeeze2 refuses an axis that it cannot drop",
        kernels=("squeeze",),
        condition="one of `axes` has another length than 1, or X is a scalar",
        when=_squeezes_a_long_axis,
        behaviours=(refuses(FLUID),),
        explanation="Later releases keep such an axis.",
    ),
    Row(
        id="SHAPE13",
        title="reshape2 cannot give a scalar",
        kernels=("reshape",),
        condition="the shape is empty",
        when=lambda shape: not shape,
        behaviours=(refuses(FLUID),),
    ),
    Row(
        id="SHAPE14",
        title="flatten2 makes a vector of a scalar",
        kernels=("flatten2",),
        condition="X is a scalar",
        when=lambda x: not x.ndim,
        behaviours=(
            computes(
                SINCE_PHI, "gives shape [1], not [1, 1]", shaped=lambda out: out.reshape((1,))
            ),
        ),
        keep_old="Use reshape2 with the shape [1, 1].",
        rewrite=lambda g, x: g.reshape(x, [1, 1]),
    ),
    Row(
        id="SHAPE15",
        title="meshgrid needs two inputs",
        kernels=("meshgrid",),
        condition="X holds one tensor",
        when=lambda x: len(x) == 1,
        behaviours=(refuses(BEFORE_3),),
    ),
    Row(
        id="SHAPE26",
        title="flip refuses a repeated axis",
        kernels=("flip",),
        condition="the same number stands twice in a row in the axes",
        when=lambda axis: any(one == other for one, other in pairwise(axis)),
        behaviours=(refuses(RELEASES),),
    ),
)
