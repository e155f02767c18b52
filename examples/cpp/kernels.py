"""The glue between oprun and kernels.cc. Build that first, as its first lines say.

    oprun fuzz pool2d --device examples/cpp/kernels.py --accept like@3.3.1

A function that names `out` is handed it allocated, and one that names `resolved` gets the
attributes with their paddings and axes worked out.
"""

import ctypes
import math
from pathlib import Path

import numpy as np

library = ctypes.CDLL(str(Path(__file__).with_name("libkernels.so")))


def call(name, x, out, *arguments):
    """Lists go as arrays of int64, and numbers and flags as int64."""
    if x.dtype != np.float32:
        raise NotImplementedError("only float32 is ported")
    rest = [np.int64(a).ctypes if isinstance(a, list) else ctypes.c_int64(a) for a in arguments]
    library[name](x.ctypes, out.ctypes, *rest)


def pool2d(x, out, resolved):
    r, at = resolved, 1 if resolved.data_format == "NHWC" else 2
    axes = [
        [
            x.shape[at + i],
            out.shape[at + i],
            r.kernel_size[i],
            r.strides[i],
            *r.paddings[2 * i :][:2],
        ]
        for i in range(2)
    ]
    outer, inner = math.prod(x.shape[:at]), math.prod(x.shape[at + 2 :])
    call("pool2d", x, out, outer, inner, axes, r.pooling_type == "max", r.exclusive, r.adaptive)


def transpose(x, out, resolved):
    steps = [math.prod(x.shape[axis + 1 :]) for axis in resolved.axis]
    call("transpose", x, out, x.ndim, list(out.shape), steps)
