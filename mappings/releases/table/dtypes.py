"""The legacy ops that each release has, and the dtypes of their CPU kernels."""

from oprun.differences import RELEASES, SINCE_PHI
from oprun.tensors import ALL_DTYPES, dtypes

_FLOATS = dtypes("float32 float64")
_SUMMABLE = dtypes("float32 float64 int32 int64")
# 3.3.1 has kernels for these two, but a legacy program cannot be given such a tensor.
_UNDECLARABLE = dtypes("uint32 uint64")
_TRANSPOSABLE = dict.fromkeys(SINCE_PHI, tuple(d for d in ALL_DTYPES if d not in _UNDECLARABLE))
_POOL = dict.fromkeys(RELEASES, _FLOATS) | {"3.3.1": dtypes("float16 float32 float64")}
_ALONG_AXIS = {
    "2.6.2": _SUMMABLE + dtypes("uint8"),
    "3.3.1": _SUMMABLE + dtypes("uint8 int16"),
}
_FORWARD = {
    "pool2d": _POOL,
    "pool3d": _POOL,
    "max_pool2d_with_index": dict.fromkeys(RELEASES, _FLOATS),
    "max_pool3d_with_index": dict.fromkeys(RELEASES, _FLOATS),
    "maxout": dict.fromkeys(RELEASES, _FLOATS),
    "take_along_axis": _ALONG_AXIS,
    "put_along_axis": _ALONG_AXIS,
    "segment_pool": dict.fromkeys(SINCE_PHI, _SUMMABLE + dtypes("float16")),
    "transpose": {"1.8.5": _FLOATS, **_TRANSPOSABLE},
    "transpose2": {"1.8.5": _SUMMABLE, **_TRANSPOSABLE},
    "renorm": dict.fromkeys(SINCE_PHI, _FLOATS),
}

DTYPES = {
    **_FORWARD,
    **{f"{op}_grad": by_release for op, by_release in _FORWARD.items()},
    "pool2d_grad_grad": dict.fromkeys(SINCE_PHI, _FLOATS),
    "pool2d_double_grad": dict.fromkeys(SINCE_PHI, _FLOATS),
}
