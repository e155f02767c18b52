"""Resizing."""

import functools
from typing import Any

import ml_dtypes
import numpy as np

from oprun.core.call import Call
from oprun.core.declaration import BEFORE_3, FLUID, SINCE_3, SINCE_PHI, before, since
from oprun.core.rule import Rule
from oprun.core.tensors import FLOAT32, FLOATS, HALVES, INT32, INT64, OPEN, Meta, entries
from oprun.core.tolerance import Tolerance
from oprun.releases.rows import (
    Behaviour,
    Effect,
    Maybe,
    Row,
    Trigger,
    any_of,
    computes,
    has_empty_input,
    refuses,
    strays,
)

from . import rewrites

_V2 = tuple(f"{method}_interp" for method in ("bilinear", "nearest", "bicubic", "trilinear"))
_V1 = tuple(f"legacy_{name}" for name in _V2)
_RENAMES = {"Scale": "scale_tensor", "data_layout": "data_format"}
_LONGEST_SIDE = 1 << 16
"""An open size is taken to be no larger."""

RULES = (
    *(Rule(name, f"legacy_{name}", renames=_RENAMES) for name in _V2),
    *(Rule(f"{name}_v2", name, renames=_RENAMES) for name in _V2),
)


def _spatial(call: Call) -> slice:
    return slice(2, None) if call["data_format"].upper().startswith("NC") else slice(1, -1)


def _sizes(call: Call) -> list[tuple[int, int]]:
    """Before and after, for each resized axis."""
    spatial = _spatial(call)
    return list(zip(call.x.shape[spatial], call.outputs["out"].shape[spatial], strict=True))


def _scales(call: Call) -> tuple[Any, ...]:
    """For each resized axis, if a scale counts."""
    if "size_tensor" in call:
        return ()
    scales = entries(call["scale_tensor"]) if "scale_tensor" in call else call["scale"]
    if not isinstance(scales, tuple):
        scales = (scales,) if scales > 0 else ()
    return tuple(scales * (call.x.ndim - 2) if len(scales) == 1 else scales)


def _holding(values: Any, dtype: Any) -> Any:
    values = tuple(values)
    return Meta((len(values),), dtype, values) if OPEN in values else np.array(values, dtype)


def _is_resized(call: Call) -> Maybe:
    return any_of(None if OPEN in pair else pair[0] != pair[1] for pair in _sizes(call))


def _both(one: Maybe, other: Maybe) -> Maybe:
    return False if False in (one, other) else one and other


def _steps_differ(call: Call) -> Maybe:
    def along(old: int, new: int, scale: float) -> Maybe:
        if new == 1 or ("out_size" not in call and scale is not OPEN and scale.is_integer()):
            return False
        if OPEN in (old, new, scale):
            return None
        steps = np.array([old / new, 1 / scale], np.float32)
        if call["interp_method"] == "nearest":
            return bool(np.ptp(np.floor(np.outer(steps, np.arange(new, dtype="f4"))), 0).any())
        return bool(np.ptp(steps) > np.spacing(steps[0]) * (call.dtype in FLOATS))

    if call["align_corners"] or not (scales := _scales(call)):
        return False
    pairs = zip(_sizes(call), scales, strict=True)
    return _both(any_of(along(*sizes, scale) for sizes, scale in pairs), _is_resized(call))


def _by_sizes_alone(call: Call) -> dict[str, Any]:
    out_size = _holding((new for _, new in _sizes(call)), INT32)
    return {"out_size": out_size, "scale_tensor": None, "scale": 0.0}


@functools.lru_cache(maxsize=256)
def _rounds_up(size: int, scale: float) -> Maybe:
    """Whether the product has another whole part in float32."""
    if scale is OPEN:
        return None
    sizes = np.arange(_LONGEST_SIDE) if size is OPEN else np.array([size])
    rounded = (sizes * float(np.float32(scale))).astype(np.float32)
    found = bool(np.any(np.floor(rounded) != np.floor(sizes * scale)))
    return None if found and size is OPEN else found


def _stored_scales(call: Call) -> tuple[Any, ...]:
    """A PIR file may hold doubles, where the legacy attribute has float32."""
    scales = _scales(call)
    if not scales or "scale_tensor" in call or call.attr_kinds.get("scale") != "pir":
        return scales
    return tuple(np.broadcast_to(call.attrs["scale"], len(scales)).tolist())


def _loses_a_pixel(call: Call) -> Maybe:
    old = call.x.shape[_spatial(call)]
    return "out_size" not in call and any_of(map(_rounds_up, old, _stored_scales(call)))


def _by_exact_product(call: Call) -> dict[str, Any]:
    pairs = zip(call.x.shape[_spatial(call)], _stored_scales(call), strict=True)
    return {"out_size": _holding((OPEN if OPEN in p else int(p[0] * p[1]) for p in pairs), INT32)}


def _overruns(call: Call) -> Maybe:
    def along(old: int, new: int, scale: float) -> Maybe:
        if OPEN in (old, new, scale):
            return None
        step = np.float32(1 / scale)
        by_centres = call["interp_method"] != "nearest" and call["align_mode"] == 0
        last = float(step) * (new - 0.5) - 0.5 if by_centres else step * np.float32(new - 1)
        return bool(new > 1 and last >= old)

    scales = _scales(call) if "out_size" in call else ()
    if not scales or call["align_corners"] or call["interp_method"] == "bicubic":
        return False
    pairs = zip(_sizes(call), scales, strict=True)
    return _both(any_of(along(*sizes, scale) for sizes, scale in pairs), _is_resized(call))


def _shrinks_to_one(call: Call) -> Maybe:
    is_affected = call["interp_method"] in ("linear", "trilinear")
    if not is_affected or call["align_corners"] or call["align_mode"] != 0:
        return False
    scales = _scales(call) or (0.0,) * (call.x.ndim - 2)
    return any_of(
        False
        if old == 1 or new > 1 or (scale >= 1 and "out_size" not in call)
        else (None if OPEN in (old, new) else True)
        for (old, new), scale in zip(_sizes(call), scales, strict=True)
    )


def _with_more_pixels(call: Call) -> tuple[Call, tuple[slice, ...]]:
    """A call with the same steps and no axis of one pixel, and the part that was asked for."""
    sizes = _sizes(call)
    longer = call.with_args(
        out_size=_holding((max(old + 1, new) for old, new in sizes), INT32),
        scale_tensor=_holding(_scales(call) or (new / old for old, new in sizes), FLOAT32),
        size_tensor=None,
    )
    return longer, tuple(map(slice, call.outputs["out"].shape))


def _from_the_middle(call: Call) -> Any:
    longer, part = _with_more_pixels(call)
    return longer.compute()["out"][part]


def _tolerance_from_the_middle(call: Call) -> Tolerance:
    longer, part = _with_more_pixels(call)
    return Tolerance(_error(longer)[part])


def _error(call: Call) -> Any:
    assert callable(call.kernel.tolerance)
    return call.invoke(call.kernel.tolerance).error


def _in_half_precision(call: Call) -> Tolerance:
    coarser = float(ml_dtypes.finfo(call.dtype).eps) / float(np.finfo(np.float32).eps)
    return Tolerance(_error(call) * coarser / 2 if call.has_work else 0.0)


def _off_by_one() -> Tolerance:
    return Tolerance(1.0)


def _is_v1(call: Call) -> bool:
    return call.kernel.name in _V1


def _is_v2(call: Call) -> bool:
    return call.kernel.name in _V2


def _written_sizes(call: Call) -> list[int]:
    return [call["out_d"], call["out_h"], call["out_w"]][2 - call.x.ndim :]


def _as_written(call: Call, out: Any) -> Any:
    shape = list(out.shape)
    shape[_spatial(call)] = _written_sizes(call)
    return out.reshape(tuple(shape))


ROWS = (
    Row(
        id="IMG1",
        title="Paddle 3 has no bicubic_interp and no trilinear_interp",
        kernels=_V1[2:],
        condition="always",
        behaviours=(Behaviour(SINCE_3, Effect.LACKS, "has no such op"),),
        keep_old="Use bicubic_interp_v2 or trilinear_interp_v2, with the size in place of a scale.",
    ),
    Row(
        id="IMG2",
        title="Ranks and layouts that the first resizing ops refuse",
        kernels=_V1,
        condition="X has rank 3, or rank 5 for `nearest`; or `data_layout` is NCDHW or NDHWC",
        when=lambda x, interp_method, data_format: (
            x.ndim == 3 or (x.ndim == 5 and interp_method == "nearest") or len(data_format) == 5
        ),
        behaviours=(
            refuses(FLUID),
            refuses(
                ("2.6.2",), only=lambda x, interp_method: x.ndim == 5 and interp_method == "nearest"
            ),
        ),
    ),
    Row(
        id="IMG3",
        title="The layout NCDHW is read as channels last",
        kernels=(*_V2[::-1], *_V1),
        condition="`data_layout` is NCDHW",
        when=lambda data_format: data_format.upper() == "NCDHW",
        behaviours=(
            computes(SINCE_PHI, "resizes axes 1 to 3", given=lambda: {"data_format": "NHWC"}),
        ),
        explanation="Paddle's own layers write NCHW for a volume too.",
    ),
    Row(
        id="IMG4",
        title="Sizes in int64 or in scalars are refused",
        kernels=(*_V1, *_V2),
        condition="a SizeTensor is int64 or, for an op without _v2, has rank 0",
        when=lambda call, size_tensor: any(
            size.dtype == INT64 or (size.ndim == 0 and _is_v1(call)) for size in size_tensor or ()
        ),
        behaviours=(refuses(BEFORE_3),),
    ),
    Row(
        id="IMG5",
        title="Only the first entry of Scale counts",
        kernels=_V1,
        condition="Scale holds a factor for each axis, and they differ",
        when=lambda call, scale_tensor: (
            scale_tensor is not None
            and scale_tensor.size > 1
            and (None if OPEN in _scales(call) else len(set(_scales(call))) > 1)
        ),
        behaviours=(
            computes(
                BEFORE_3,
                "scales every axis by the first",
                given=lambda call: {"scale_tensor": _holding(_scales(call)[:1], FLOAT32)},
            ),
        ),
        keep_old="Slice Scale to its first entry.",
        rewrite=rewrites.by_first_factor,
    ),
    Row(
        id="IMG6",
        title="The step between pixels follows the scale, not the two sizes",
        kernels=_V1,
        condition="a scale is given, `align_corners` is false, and size · scale is not the result",
        when=_steps_differ,
        behaviours=(computes(BEFORE_3, "steps by old size / new size", given=_by_sizes_alone),),
        explanation="Paddle 3 runs these ops as their _v2, which step by 1 / scale.",
        size="Up to one output pixel at the far edge. [0, 1, 2] times 1.5 is [0, 0.75, 1.5, 2] "
        "before, and [0, 0.67, 1.33, 2] after.",
        keep_old="Give the size in `out_h` and `out_w` or in OutSize, and clear the scale.",
        rewrite=rewrites.by_sizes_alone,
    ),
    Row(
        id="IMG7",
        title="A resize by a scale loses a pixel",
        kernels=(*_V2, *_V1),
        condition="size · scale is whole, but the scale rounds down in float32, as 0.7 and 1.4 do",
        when=_loses_a_pixel,
        behaviours=(
            computes(since("3.3.1"), "truncates the exact product", given=_by_exact_product),
        ),
        size="One pixel along the axis: 10 times 0.7 gives 6, not 7.",
        keep_old="Give the size in OutSize as well.",
        rewrite=rewrites.with_rounded_sizes,
    ),
    Row(
        id="IMG8",
        title="OutSize beside a scale reads past the image",
        kernels=(*_V2, *_V1),
        condition="OutSize is larger than the scale makes the image, and `align_corners` is false",
        when=_overruns,
        behaviours=(
            strays(SINCE_3, "steps by 1 / scale beyond the edge"),
            strays(SINCE_PHI, "steps by 1 / scale beyond the edge", only=_is_v2),
        ),
        explanation="oprun repeats the last pixel.",
        keep_old="Clear the scale.",
        rewrite=rewrites.by_sizes_alone,
    ),
    Row(
        id="IMG9",
        title="A linear or trilinear resize to one pixel reads the middle, not the first",
        kernels=(*_V2[::-1], *_V1),
        condition="an axis shrinks to 1, `align_corners` is false and `align_mode` is 0",
        when=_shrinks_to_one,
        behaviours=(
            computes(
                since("3.3.1"),
                "reads the middle",
                gives=_from_the_middle,
                tolerance=_tolerance_from_the_middle,
            ),
        ),
        size="[0, 1, 2, 3] gives 1.5, not 0.",
        keep_old="Slice the axis to its first pixel before the resize.",
        rewrite=rewrites.from_first_pixel,
    ),
    Row(
        id="IMG10",
        title="Half types are blended in their own precision",
        kernels=(*_V2, *_V1),
        condition="X is float16 or bfloat16, and the method is not `nearest`",
        when=lambda x, interp_method: x.dtype in HALVES and interp_method != "nearest",
        trigger=Trigger.ROUNDING,
        behaviours=(computes(before("3.2.2"), "rounds every step", tolerance=_in_half_precision),),
    ),
    Row(
        id="IMG11",
        title="An empty batch is not resized",
        kernels=(*_V2, *_V1),
        condition="X has no images or no channels",
        when=has_empty_input,
        trigger=Trigger.EMPTY,
        behaviours=(
            refuses(("2.6.2",), only=_is_v2),
            refuses(("3.0.0",)),
            refuses(SINCE_3, only=lambda x: 0 in x.shape[2:]),
            computes(
                SINCE_3,
                "takes the sizes from the attributes",
                only=lambda call: "size_tensor" in call and min(_written_sizes(call)) >= 0,
                shaped=_as_written,
            ),
            strays(
                SINCE_3,
                "gives the output no valid shape",
                only=lambda call: any(name in call for name in call.kernel.sizes),
            ),
        ),
        no_rewrite="It would take a branch around the op for empty tensors.",
    ),
    Row(
        id="IMG12",
        title="A line of integers is not blended",
        kernels=(*_V2[1::-1], _V2[3], *_V1),
        condition="X has rank 3 and holds integers",
        when=lambda x: x.ndim == 3 and x.dtype not in FLOATS,
        behaviours=(Behaviour(since("3.3.1"), Effect.UNMODELLED, "truncates the weights"),),
        keep_old="Cast X to float32, and the result back.",
        rewrite=lambda g, x: g.again(X=g.cast(x, FLOAT32)),
    ),
    Row(
        id="IMG23",
        title="Blended integers may be off by one",
        kernels=(*_V1, *_V2),
        condition="X holds integers that are blended, `align_corners` is false, `align_mode` is 0",
        when=lambda x, interp_method, align_corners, align_mode: (
            x.dtype not in FLOATS
            and interp_method != "nearest"
            and not (align_corners or align_mode)
        ),
        trigger=Trigger.ROUNDING,
        behaviours=(
            computes(BEFORE_3, "rounds positions once", only=_is_v1, tolerance=_off_by_one),
            computes(since("3.3.1"), "rounds positions otherwise", tolerance=_off_by_one),
        ),
        explanation="The blend is truncated, so the last bit of a weight can show.",
    ),
)
