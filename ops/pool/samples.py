"""Generated calls and benchmark workloads for the pools."""

from typing import Any

from oprun.sampling import Draw, Sample, Workload
from oprun.tensors import DType, Shape

from ..windows import LAYOUTS


def sliding(size: int, stride: int, padding: int, rank: int = 2) -> dict[str, Any]:
    return {"kernel_size": [size] * rank, "strides": [stride] * rank, "paddings": [padding] * rank}


_MAX, _AVG = {"pooling_type": "max"}, {"pooling_type": "avg"}

WORKLOADS = {
    2: (
        Workload("max3x3s2", (16, 64, 112, 112), _MAX | sliding(3, 2, 1)),
        Workload(
            "max3x3s2-nhwc", (16, 112, 112, 64), {**_MAX, **sliding(3, 2, 1), "data_format": "NHWC"}
        ),
        Workload("avg2x2", (16, 256, 32, 32), _AVG | sliding(2, 2, 0)),
        Workload(
            "global-avg", (16, 2048, 7, 7), {**_AVG, "kernel_size": [7, 7], "global_pooling": True}
        ),
        Workload(
            "adaptive-avg", (4, 512, 64, 128), {**_AVG, "kernel_size": [32, 32], "adaptive": True}
        ),
    ),
    3: (Workload("max3d", (2, 32, 56, 56, 56), _MAX | sliding(3, 2, 1, rank=3)),),
}


def window_attrs(draw: Draw, lengths: Shape, uneven_padding: bool) -> dict[str, Any]:
    """Windows that fit `lengths`, with the attributes that every pool has."""
    rank = len(lengths)
    mode = draw.choice(["sliding"] * 4 + ["common"] * 2 + ["adaptive"] * 2 + ["global"])
    if mode == "common":
        size, stride = draw.choice([(2, 2), (3, 2), (3, 1), (2, 1), (5, 1)])
        attrs = sliding(size, stride, draw.choice([0, size // 2]), rank)
    else:
        attrs = {
            "kernel_size": [draw.length(n + 2 if draw.chance(0.2) else 4) for n in lengths],
            "strides": [draw.integer(1, 4) for _ in lengths],
            "paddings": [draw.choice([0, 0, 1, 1, 2, 3]) for _ in lengths],
        }
    before = after = attrs["paddings"]
    if uneven_padding and draw.chance(0.3):
        after = [draw.integer(0, 2) for _ in lengths]
        attrs["paddings"] = [pad for pair in zip(before, after, strict=True) for pad in pair]
    if mode == "adaptive":
        attrs["kernel_size"] = [draw.length(n + 2) for n in lengths]
    elif mode == "global":
        attrs["kernel_size"] = [draw.choice([1, -1, 2])] * rank
    else:
        padded = map(sum, zip(lengths, before, after, strict=True))
        attrs["kernel_size"] = _fit(attrs, tuple(padded))
    return attrs | {
        "ceil_mode": draw.chance(0.35),
        "global_pooling": mode == "global",
        "adaptive": mode == "adaptive",
    }


def _fit(attrs: dict[str, Any], lengths: Shape) -> list[int]:
    """The windows, cut down to the largest that still give an output."""
    axes = zip(attrs["kernel_size"], attrs["strides"], lengths, strict=True)
    return [min(size, length + stride - 1) for size, stride, length in axes]


def pool(rank: int, draw: Draw, dtype: DType) -> Sample:
    batch, channels, *lengths = draw.shape(rank + 2, never_empty=range(2, rank + 2))
    attrs = window_attrs(draw, tuple(lengths), uneven_padding=True)
    algorithm = draw.choice(["EXPLICIT"] * 3 + ["SAME", "VALID"])
    if algorithm == "VALID" and not attrs["adaptive"]:
        attrs["kernel_size"] = _fit(attrs, tuple(lengths))
    channels_last = draw.chance(0.4)
    attrs |= {
        "exclusive": draw.chance(0.5),
        "data_format": LAYOUTS[rank][channels_last],
        "pooling_type": draw.choice(["max", "avg"]),
        "padding_algorithm": algorithm,
    }
    shape = (batch, *lengths, channels) if channels_last else (batch, channels, *lengths)
    return Sample({"x": draw.values(shape, dtype)}, attrs)
