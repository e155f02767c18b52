"""The pooling kernels and maxout as PyTorch's ops."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable

import torch
from torch.nn import functional

from .peer import Axis, Pool, grouped_shape, permutation, require, resolve_pool
from .torch_autograd import HALVES, backward, require_same_maxima, widened

if TYPE_CHECKING:
    from torch import Tensor

    from .peer import Work


def _torch_windows(axis: Axis, ceil_mode: bool) -> int:
    room = axis.length + 2 * axis.before - axis.size + (axis.stride - 1 if ceil_mode else 0)
    last = room // axis.stride
    return last if ceil_mode and last * axis.stride >= axis.length + axis.before else last + 1


def _sliding(pool: Pool) -> dict[str, Any]:
    """PyTorch's arguments for the same windows. It pads both ends alike."""
    require(
        all(2 * axis.before <= axis.size for axis in pool.axes),
        "PyTorch pads by at most half a window",
    )
    for ceil_mode in (False, True):
        if all(_torch_windows(axis, ceil_mode) == axis.windows for axis in pool.axes):
            return {
                "kernel_size": pool.each("size"),
                "stride": pool.each("stride"),
                "padding": pool.each("before"),
                "ceil_mode": ceil_mode,
            }
    raise NotImplementedError("no padding or ceil_mode of PyTorch's gives these windows")


def _max(pool: Pool, return_indices: bool = False) -> Callable[[Tensor], Any]:
    rank = len(pool.axes)
    if pool.adaptive:
        adaptive = getattr(functional, f"adaptive_max_pool{rank}d")
        return lambda x: adaptive(x, pool.each("windows"), return_indices)
    sliding, arguments = getattr(functional, f"max_pool{rank}d"), _sliding(pool)
    return lambda x: sliding(x, **arguments, return_indices=return_indices)


def _average(pool: Pool) -> Callable[[Tensor], Tensor]:
    rank = len(pool.axes)
    if pool.is_global and not pool.counts_padding:
        return lambda x: x.mean(list(range(2, rank + 2)), keepdim=True)
    if pool.adaptive:
        adaptive = getattr(functional, f"adaptive_avg_pool{rank}d")
        return lambda x: adaptive(x, pool.each("windows"))
    sliding = getattr(functional, f"avg_pool{rank}d")
    if pool.counts_padding and any(a.before != a.after or 2 * a.before > a.size for a in pool.axes):
        # Padding that counts in the divisor is no different from zeros in the input.
        pads = [pad for axis in reversed(pool.axes) for pad in (axis.before, axis.after)]
        axes = [Axis(a.before + a.length + a.after, a.windows, a.size, a.stride) for a in pool.axes]
        unpadded = _sliding(pool._replace(axes=axes))
        return lambda x: sliding(functional.pad(x, pads), **unpadded)
    arguments = _sliding(pool)
    return lambda x: sliding(x, **arguments, count_include_pad=pool.counts_padding)


def _in_layout(pool: Pool, function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """A permuted view is what PyTorch calls channels last, so nothing is copied."""
    if not pool.channels_last:
        return function
    there, back = pool.to_channels_first, permutation(pool.to_channels_first, inverse=True)
    return lambda x: function(x.permute(there)).permute(back).contiguous()


def _overlaps(pool: Pool) -> bool:
    return any(a.windows > 1 and (a.size > a.stride or not a.size) for a in pool.axes)


def pool(x: Tensor, pooling_type: str, **attrs: Any) -> Work:
    windows = resolve_pool(x.shape, **attrs)
    if pooling_type == "avg":
        function = _average(windows)
        # Only these sum half types as they are, or have no kernel for them.
        if not x.is_cuda and (windows.adaptive or x.dim() == 5):
            function = widened(function, x.dtype)
    elif windows.is_global:
        spatial = list(range(2, x.dim()))
        function = lambda x: x.amax(spatial, keepdim=True)  # noqa: E731
    else:
        function = _max(windows)
    function = _in_layout(windows, function)
    return lambda: function(x)


def pool_grad(x: Tensor, out: Tensor, out_grad: Tensor, pooling_type: str, **attrs: Any) -> Work:
    windows = resolve_pool(x.shape, **attrs)
    function = _in_layout(windows, _average(windows) if pooling_type == "avg" else _max(windows))
    if pooling_type == "max":
        require_same_maxima(function(x), out)
    # On a card, 2-D sliding windows are the ones whose gradients add up in float32.
    adds_wide = x.is_cuda and x.dim() == 4 and not windows.adaptive
    if not adds_wide and (_overlaps(windows) or (pooling_type == "avg" and not x.is_cuda)):
        function = widened(function, x.dtype)
    return backward(function, [x], out_grad)


def max_pool_with_index(x: Tensor, **attrs: Any) -> Work:
    require(not x.isnan().any(), "PyTorch's max pool keeps NaN, where this op skips it")
    function = _max(resolve_pool(x.shape, **attrs), return_indices=True)
    return lambda: function(x)


def max_pool_with_index_grad(x: Tensor, mask: Tensor, out_grad: Tensor, **attrs: Any) -> Work:
    windows, indices = resolve_pool(x.shape, **attrs), mask.long()
    rank = len(windows.axes)
    require((mask >= 0).all(), "PyTorch has no index for an empty window")
    if windows.adaptive:
        op, arguments = getattr(torch.ops.aten, f"adaptive_max_pool{rank}d_backward"), {}
    else:
        op = getattr(torch.ops.aten, f"max_pool{rank}d_with_indices_backward")
        arguments = {**_sliding(windows), "dilation": [1] * rank}
    adds_wide = x.is_cuda and rank == 2 and not windows.adaptive
    if x.dtype in HALVES and _overlaps(windows) and not adds_wide:
        wide = x.float()
        return lambda: op(out_grad.float(), wide, **arguments, indices=indices).to(x.dtype)
    return lambda: op(out_grad, x, **arguments, indices=indices)


def maxout(x: Tensor, groups: int, axis: int) -> Work:
    grouped = x.view(grouped_shape(x.shape, groups, axis))
    if groups == 2:
        first, second = grouped.unbind(axis % 4 + 1)
        return lambda: torch.maximum(first, second)
    return lambda: grouped.amax(axis % 4 + 1)


def maxout_grad(x: Tensor, out: Tensor, out_grad: Tensor, groups: int, axis: int) -> Work:
    def forward(x: Tensor) -> Tensor:
        # Unlike amax, max sends all of the gradient to the first of equal values.
        return x.view(grouped_shape(x.shape, groups, axis)).max(axis % 4 + 1).values

    require_same_maxima(forward(x), out)
    return backward(forward, [x], out_grad)


BUILDERS: dict[str, Callable[..., Work]] = {
    "pool2d": pool,
    "pool3d": pool,
    "pool2d_double_grad": pool,
    "pool2d_grad": pool_grad,
    "pool3d_grad": pool_grad,
    "max_pool2d_with_index": max_pool_with_index,
    "max_pool3d_with_index": max_pool_with_index,
    "max_pool2d_with_index_grad": max_pool_with_index_grad,
    "max_pool3d_with_index_grad": max_pool_with_index_grad,
    "maxout": maxout,
    "maxout_grad": maxout_grad,
}
