"""A kernel file that launches CUDA of your own through CuPy: maxout and its gradient.

    oprun maxout --grad --device examples/cuda_kernels.py
    oprun fuzz maxout --device examples/cuda_kernels.py

To check a kernel that you ported, put its source in SOURCE and launch it the same way.
The source is known to compile, but this file has not run on a card.
"""

import cupy
import numpy as np

SOURCE = r"""
// x is [outer, groups, inner], and out is [outer, inner]. One thread makes one output.
template <class T>
__global__ void maxout(const T* x, T* out, long long count, long long groups, long long inner) {
    long long at = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    if (at >= count) return;
    const T* group = x + at / inner * groups * inner + at % inner;
    T largest = group[0];
    for (long long member = 1; member < groups; ++member) {
        T value = group[member * inner];
        if (value > largest || value != value) largest = value;  // NaN wins, and then stays
    }
    out[at] = largest;
}

// The first member that equals the given maximum gets the gradient.
template <class T>
__global__ void maxout_grad(const T* x, const T* out, const T* out_grad, T* x_grad,
                            long long count, long long groups, long long inner) {
    long long at = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    if (at >= count) return;
    long long first = at / inner * groups * inner + at % inner;
    bool taken = false;
    for (long long member = 0; member < groups; ++member) {
        bool wins = !taken && x[first + member * inner] == out[at];
        x_grad[first + member * inner] = wins ? out_grad[at] : T(0);
        taken |= wins;
    }
}
"""
C_TYPES = {"float32": "float", "float64": "double"}
THREADS = 256

MODULE = cupy.RawModule(
    code=SOURCE,
    name_expressions=[
        f"{name}<{t}>" for name in ("maxout", "maxout_grad") for t in C_TYPES.values()
    ],
)
MODULE.compile()  # here, so that with no card or a typo the device is refused at once


def launch(name, inputs, result_shape, groups, axis):
    x = inputs[0]
    if x.dtype.name not in C_TYPES:
        raise NotImplementedError(f"no {name} for {x.dtype}")
    tiny = np.finfo(np.float32).tiny
    if x.dtype == np.float32 and ((x != 0) & (np.abs(x) < tiny)).any():
        raise NotImplementedError("CuPy compiles with subnormal floats flushed to zero")
    # CuPy's pool hands back old blocks, which may still hold the right answer. NaN shows
    # what the kernel did not write.
    result = cupy.full(result_shape, np.nan, x.dtype)
    count, inner = x.size // groups, np.prod(x.shape[axis % 4 + 1 :])
    if count:
        # CuPy checks no argument: each must have exactly the type that the kernel declares.
        sizes = [np.int64(size) for size in (count, groups, inner)]
        kernel = MODULE.get_function(f"{name}<{C_TYPES[x.dtype.name]}>")
        kernel((-(-count // THREADS),), (THREADS,), (*map(cupy.asarray, inputs), result, *sizes))
    return cupy.asnumpy(result)  # waits for the kernel, and raises if it faulted


def maxout(x, groups, axis):
    shape = list(x.shape)
    shape[axis] //= groups
    return launch("maxout", [x], shape, groups, axis)


def maxout_grad(x, out, out_grad, groups, axis):
    return launch("maxout_grad", [x, out, out_grad], x.shape, groups, axis)
