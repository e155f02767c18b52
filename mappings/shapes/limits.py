"""Ranks, and tensors in an attribute's place, that some releases do not take."""

from oprun.core.call import Call
from oprun.core.declaration import BEFORE_3, FLUID, RELEASES, SINCE_PHI
from oprun.core.tensors import OPEN
from oprun.releases.rows import Maybe, Row, any_of, computes, refuses

from .conditions import (
    exceeds,
    holder,
    holds_int64_in,
    is_built,
    lists_a_scalar,
    tensors_in,
    without,
)

_MOST_RANK = {
    "reshape": (8, 8, 8, 8, 8, 8),
    "flatten2": (8, 8, 8, 8, 8, 8),
    "flatten": (8, 8, 8, 8, 8, 8),
    "squeeze": (6, 6, 8, 8, 8, 8),
    "unsqueeze": (6, 6, 8, 8, 8, 8),
    "legacy_expand": (6, 6, 8, 8, 8, 8),
    "expand": (6, 6, 8, 8, 8, 8),
    "expand_as": (6, 6, 8, 8, 8, 8),
    "tile": (6, 6, 6, 7, 7, 7),
    "meshgrid": (6, 6, 6, 6, 6, 6),
}


def _rank(call: Call) -> int:
    """The one that is limited: of X for an op that adds no axis, and else of the result."""
    if call.kernel.name in ("reshape", "flatten2", "flatten", "squeeze"):
        return int(call.x.ndim)
    return next(iter(call.outputs.values())).ndim


def _old_axes(call: Call) -> Call:
    if call.attrs.get("axes"):
        return without(call, "AxesTensor", "AxesTensorList")
    return without(call, "AxesTensor")


def _has_two_axes(call: Call) -> Maybe:
    forms = [
        call.attrs.get("axes"),
        *(tensors_in(call, s) for s in ("AxesTensor", "AxesTensorList")),
    ]
    if sum(map(bool, forms)) < 2:
        return False
    old, new = _old_axes(call)["axes"], call["axes"]
    if len(old) != len(new):
        return True
    return any_of(None if OPEN in (a, b) else a != b for a, b in zip(old, new, strict=True))


def _overruled_shape_misfits(call: Call) -> bool:
    is_checked = is_built(call) and holder(call, "shape") == "Shape" and call.attrs.get("shape")
    return bool(is_checked) and without(call, "Shape").refusal is not None


ROWS = (
    Row(
        id="SHAPE1",
        title="A shape op refuses a high rank",
        kernels=tuple(_MOST_RANK),
        condition="X or the result has rank 7 or more; for reshape2 and the flattens, X has rank 9",
        when=exceeds(_MOST_RANK, RELEASES[0], _rank),
        behaviours=tuple(
            refuses((release,), only=exceeds(_MOST_RANK, release, _rank)) for release in RELEASES
        ),
        explanation="3.0 raised most limits from 6 to 8. That of tile became 7 in 3.1, and that of "
        "meshgrid is still 6.",
    ),
    Row(
        id="SHAPE2",
        title="Sizes in an int64 tensor are refused",
        kernels=("reshape", "legacy_expand"),
        condition="the shape of reshape2, or the counts of expand, are held in int64",
        when=holds_int64_in,
        behaviours=(
            refuses(FLUID),
            refuses(BEFORE_3, only=lambda call: call.kernel.name == "legacy_expand"),
        ),
    ),
    Row(
        id="SHAPE3",
        title="A size or axis in a scalar tensor is refused",
        kernels=("reshape", "unsqueeze", "split"),
        condition="a list of sizes or axes holds a scalar, or AxesTensor is one",
        when=lambda call: (
            lists_a_scalar(call) or any(not x.ndim for x in tensors_in(call, "AxesTensor"))
        ),
        behaviours=(refuses(FLUID, only=lambda call: not call.attrs.get("axes")),),
    ),
    Row(
        id="SHAPE4",
        title="unsqueeze2 obeys the attribute before the tensor",
        kernels=("unsqueeze",),
        condition="two of `axes`, AxesTensor and AxesTensorList are given, and they differ",
        when=_has_two_axes,
        behaviours=(computes(FLUID, "obeys `axes`, or else AxesTensorList", given=_old_axes),),
        size="The new axes are in other places.",
        keep_old="Remove the tensor that 1.8 passed over.",
        rewrite=lambda g, call: g.again(
            AxesTensor=None, **({"AxesTensorList": None} if call.attrs.get("axes") else {})
        ),
    ),
    Row(
        id="SHAPE5",
        title="reshape2 checks a shape that the input Shape overrules",
        kernels=("reshape",),
        condition="the op is being built with Shape, and the attribute `shape` does not fit X",
        when=_overruled_shape_misfits,
        behaviours=(refuses(RELEASES),),
    ),
    Row(
        id="SHAPE24",
        title="squeeze2 counts on dropping every axis that a tensor holds",
        kernels=("squeeze",),
        condition="the op is being built with `axes` in tensors, and they are more than X has",
        when=lambda call, x, axes: (
            is_built(call) and bool(holder(call, "axes")) and len(axes) > max(x.ndim, 1)
        ),
        behaviours=(refuses(SINCE_PHI),),
    ),
    Row(
        id="SHAPE25",
        title="split counts the sections that tensors overrule",
        kernels=("split",),
        condition="the attribute `sections` has another length than SectionsTensorList",
        when=lambda call, sections: len(call.attrs.get("sections") or sections) != len(sections),
        behaviours=(refuses(FLUID),),
    ),
)
