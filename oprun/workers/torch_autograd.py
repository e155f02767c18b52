"""Gradients and half precision, for the kernels that are PyTorch's ops."""

from __future__ import annotations

from typing import TYPE_CHECKING, Callable

import torch

from .peer import require

if TYPE_CHECKING:
    from torch import Tensor

    from .peer import Work

HALVES = (torch.float16, torch.bfloat16)


def widened(function: Callable[..., Tensor], dtype: torch.dtype) -> Callable[..., Tensor]:
    """For an op that would round each partial sum to a half type: ours round once."""
    if dtype not in HALVES:
        return function
    return lambda *tensors: function(*(tensor.float() for tensor in tensors)).to(dtype)


def backward(forward: Callable[..., Tensor], inputs: list[Tensor], out_grad: Tensor) -> Work:
    """The forward op runs now, so that the work is the backward op alone."""
    require(out_grad.is_floating_point(), "PyTorch has no gradients of integers")
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    out = forward(*leaves)
    return lambda: [
        gradient.contiguous()
        for gradient in torch.autograd.grad(out, leaves, out_grad, retain_graph=True)
    ]


def require_same_maxima(computed: Tensor, given: Tensor) -> None:
    require(
        torch.equal(computed, given),
        "PyTorch's gradient follows its own maxima, and those given are other values or NaN",
    )
