"""Shapes, and the attributes that place windows on them, for generated calls."""

import math
from typing import Any, NamedTuple

import numpy as np

from oprun.sampling import Draw
from oprun.sampling.draw import COMMON

from ..windows import resolve_windows

FAR = 2**20
"""An adaptive axis this long has window edges that neither float32 nor int32 can work out."""
_LONG = 2000
"""From this many cells, a float32 running sum over a window is visibly wrong."""
_OF_NETWORKS = (*(f"window {n}" for n in COMMON[:5]), "global 7", "global 14", "adaptive 7")


class Geometry(NamedTuple):
    """A channels-first shape, and the attributes that place windows on it."""

    shape: list[int]
    attrs: dict[str, Any]


def sliding(size: int, stride: int, padding: int, rank: int = 2) -> dict[str, Any]:
    return {"kernel_size": [size] * rank, "strides": [stride] * rank, "paddings": [padding] * rank}


def window_mode(draw: Draw) -> str:
    if draw.common:
        return draw.pick("windows", _OF_NETWORKS)
    if draw.budget >= FAR and draw.in_turn("far", [True, False]):
        return "far"
    usual = ["sliding", "sliding", "sliding", "common", "common", "adaptive", "adaptive", "global"]
    return draw.pick("windows", usual + ["long", "image"] * (draw.budget >= _LONG))


def geometry(draw: Draw, rank: int, mode: str, algorithm: str | None = None) -> Geometry:
    """An op that has no padding `algorithm` has no uneven padding either."""
    if mode in _OF_NETWORKS:
        return _of_a_network(draw, rank, mode, algorithm)
    attrs: dict[str, Any] = {
        "strides": [draw.choice([1, 1, 2, 2, 3, 4, draw.length(20)]) for _ in range(rank)],
        "paddings": [draw.choice([0, 0, 0, 1, 1, 1, 2, 3]) for _ in range(rank)],
        "ceil_mode": draw.flag("ceil_mode"),
        "global_pooling": mode == "global",
        "adaptive": mode in ("adaptive", "far"),
    }
    if mode == "far":
        shape, attrs["kernel_size"] = [1] * (rank + 2), [1] * rank
        axis = draw.pick("far axis", range(rank))
        shape[2 + axis] = draw.integer(FAR - 999, FAR)
        attrs["kernel_size"][axis] = draw.integer(2100, 2200)
        return Geometry(shape, attrs)
    if mode == "long":
        planes = draw.rng.permutation([1, draw.integer(1, min(draw.budget // _LONG, 3))]).tolist()
        room = draw.budget // math.prod(planes)
        lengths = list(draw.shape(rank, max(room // 8, 1), never_empty=range(rank)))
        lengths[draw.integer(0, rank - 1)] *= room // math.prod(lengths)
        shape = planes + lengths
        attrs |= sliding(1, 1, 0, rank)
        attrs |= draw.choice(
            [{"global_pooling": True}, {"adaptive": True}, {"kernel_size": lengths}]
        )
        return Geometry(shape, attrs)

    shape = list(draw.shape(rank + 2, never_empty=range(2, rank + 2)))
    most_windows = 8 + 3 * math.isqrt(draw.budget)
    if mode == "image":
        # Several tiles of output along every axis.
        side = round(min(draw.budget / 2, 5000) ** (1 / rank))
        lengths = [draw.integer(side * 2 // 3, side) for _ in range(rank)]
        shape = [*draw.shape(2, draw.budget // math.prod(lengths), never_empty=(0, 1)), *lengths]
        most_windows = min(draw.budget // 4, 1500)
    elif draw.flag("many windows", 5):
        most_windows = min(4 * most_windows, draw.budget + 8, 4200)
    if mode in ("common", "image"):
        pairs = [(2, 2), (3, 2), (3, 1), (2, 1), (3, 3), (1, 1), (1, 2), (4, 4), (5, 1), (7, 2)]
        size, stride = draw.pick("size and stride", pairs)
        attrs |= sliding(size, stride, size // 2 * draw.flag("padded"), rank)
    elif mode == "adaptive":
        attrs["kernel_size"] = [draw.length(n + 3) for n in shape[2:]]
    elif mode == "global":
        attrs["kernel_size"] = [draw.choice([1, -1, 2])] * rank
    else:
        wide = draw.flag("wide windows", 3)
        attrs["kernel_size"] = [draw.length(n + 2 if wide else 4) for n in shape[2:]]
    if mode in ("sliding", "common") and draw.flag("output at an edge", 3):
        axis = draw.integer(0, rank - 1)
        size, stride, padding = (
            attrs[name][axis] for name in ("kernel_size", "strides", "paddings")
        )
        if (most := min(shape[2 + axis], most_windows)) > 8 and stride <= 2:
            count = draw.edge(f"output length of axis {axis}", most)
            shape[2 + axis] = max((count - 1) * stride + min(size, 7) - 2 * padding, 1)
    if algorithm is not None:
        attrs["padding_algorithm"] = algorithm
        if draw.flag("uneven padding"):
            pairs = [
                (before, draw.choice([0, 1, 1, 2, before + 1])) for before in attrs["paddings"]
            ]
            attrs["paddings"] = [padding for pair in pairs for padding in pair]
    found = Geometry(shape, attrs)
    _make_affordable(draw, found, most_windows)
    return found


def _of_a_network(draw: Draw, rank: int, mode: str, algorithm: str | None) -> Geometry:
    """Square windows on a square image. It is the largest that fits, half of the time."""
    kind, size = mode.split()[0], int(mode.split()[1])
    sides = [n for n in COMMON if n >= size and n**rank <= draw.budget] or [size]
    side = size if kind == "global" else draw.choice([sides[-1], draw.choice(sides)])
    if draw.budget > _LONG * 10:
        side = sides[-1]
    stride = draw.choice([2, size, *[1] * (side < 56)])
    attrs = sliding(size, stride, size // 2 * (kind == "window" and draw.chance(0.5)), rank)
    if kind == "adaptive":
        attrs["kernel_size"] = [draw.choice([1, 2, 3, size, size])] * rank
    attrs |= {"global_pooling": kind == "global", "adaptive": kind == "adaptive"}
    attrs |= {"ceil_mode": draw.flag("ceil_mode", 4)}
    attrs |= {"padding_algorithm": algorithm} if algorithm else {}
    if kind != "window":
        draw.kept.add("adaptive" if kind == "global" else "global_pooling")  # no network has both
    planes = draw.shape(2, max(draw.budget // side**rank, 2))
    return Geometry([*planes, *[side] * rank], attrs)


def stretched_axes(rank: int) -> list[int | None]:
    """Each axis of a channels-first shape, and None for the cells of one window."""
    return [*range(rank + 2), None]


def stretched_geometry(draw: Draw, rank: int, long: int | None) -> Geometry:
    """The axis is long in the output too."""
    axis = draw.integer(2, rank + 1) if long is None else long
    # The reference pays for each window, so a long plane comes alone.
    shape = list(draw.stretched_shape(rank + 2, axis, doubled=int(axis < 2)))
    attrs = sliding(1, 1, 0, rank) | {"kernel_size": [min(n, 2) for n in shape[2:]]}
    modes = ["sliding", "adaptive", "global"]
    mode = "global" if long is None else draw.in_turn(f"mode of {long}", modes[: 2 + (long < 2)])
    if mode == "adaptive":
        attrs["kernel_size"] = [max(n - 1, 1) for n in shape[2:]]
    return Geometry(
        shape, attrs | {"adaptive": mode == "adaptive", "global_pooling": mode == "global"}
    )


def _fit_windows(shape: list[int], attrs: dict[str, Any]) -> None:
    """Cut sliding windows down to the largest that still give an output."""
    if attrs["adaptive"] or attrs["global_pooling"]:
        return
    padded = np.reshape(attrs["paddings"], (len(shape) - 2, -1))[:, [0, -1]].sum(axis=1)
    if attrs.get("padding_algorithm") == "VALID":
        padded *= 0
    axes = zip(attrs["kernel_size"], attrs["strides"], shape[2:], padded.tolist(), strict=True)
    attrs["kernel_size"] = [min(size, n + pads + stride - 1) for size, stride, n, pads in axes]


def _make_affordable(draw: Draw, found: Geometry, most_windows: int) -> None:
    """Thin the windows out, since the reference pays for each one and for each cell in it."""
    shape, attrs = found
    most_reads = min(32 * draw.budget, 4 * draw.budget + 400_000)
    keep_lengths = draw.chance(0.6)
    while True:
        _fit_windows(shape, attrs)
        hashable = {name: tuple(v) if isinstance(v, list) else v for name, v in attrs.items()}
        axes = resolve_windows(tuple(shape), **hashable).axes
        counts = [axis.out_length for axis in axes]
        windows = math.prod(counts)
        outputs = shape[0] * shape[1] * windows
        cells = math.prod(min(a.size, a.length) or a.length // a.out_length + 1 for a in axes)
        light = outputs <= 2 * draw.budget and outputs * cells <= most_reads
        if windows <= most_windows and light:
            return
        *_, second, most = np.argsort(counts, kind="stable").tolist()
        # One axis that is far longer than the rest is worth keeping.
        axis = second if counts[most] > 4 * counts[second] > 4 else most
        if counts[most] <= 2:
            if max(shape[:2]) == 1:
                return
            shape[int(shape[1] > shape[0])] //= 2
        elif (
            windows > most_windows and not keep_lengths and shape[2 + axis] >= counts[axis] // 2 + 2
        ):
            shape[2 + axis] //= 2
            if draw.fills_budget:
                shape[draw.choice([0, 1, 1])] *= 2
            if attrs["adaptive"]:
                attrs["kernel_size"][axis] = (counts[axis] + 1) // 2
        else:
            axis = axis if counts[axis] > 2 else most
            if attrs["adaptive"]:
                attrs["kernel_size"][axis] = (counts[axis] + 1) // 2
            else:
                attrs["strides"][axis] += attrs["strides"][axis] // 2 + 1
