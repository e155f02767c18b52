"""`torch` and `torch-gpu`: each kernel as PyTorch's own op, where that means the same."""

from __future__ import annotations

import contextlib
import functools
import importlib
import math
import re
from typing import TYPE_CHECKING, Any, Callable, Iterator

import numpy as np
import torch

from . import torch_pooling
from .base import L2_SWEEP_BYTES, CardClock
from .peer import KernelPeer, corner, permutation, require
from .torch_autograd import backward, require_same_maxima, widened

if TYPE_CHECKING:
    from torch import Tensor

    from .peer import Work
    from .wire import Array

_REDUCTIONS = {"add": "sum", "mul": "prod", "multiply": "prod"}


def _permute(x: Tensor, order: list[int]) -> Work:
    view = x.permute(order)
    return lambda: view.clone() if view.is_contiguous() else view.contiguous()


def _from_zero(index: Tensor, size: int) -> Tensor:
    index = index.long()
    return torch.where(index < 0, index + size, index)


def take(x: Tensor, index: Tensor, axis: int) -> Work:
    return functools.partial(x.gather, axis, _from_zero(index, x.shape[axis]))


def take_grad(x: Tensor, index: Tensor, out_grad: Tensor, axis: int) -> Work:
    index = _from_zero(index, x.shape[axis])
    scatter = widened(lambda g: g.new_zeros(x.shape).scatter_add_(axis, index, g), x.dtype)
    return lambda: scatter(out_grad)


def _put(
    like: Tensor, index: Tensor, axis: int, reduce: str, include_self: bool
) -> Callable[[Tensor, Tensor], Tensor]:
    """`index` counts from zero."""

    def scatter(x: Tensor, value: Tensor) -> Tensor:
        if value.shape != index.shape:
            value = value[corner(index.shape)]
        if reduce == "assign":
            return x.scatter(axis, index, value)
        if reduce == "add" and include_self:
            return x.scatter_add(axis, index, value)
        how = _REDUCTIONS.get(reduce, reduce)
        return x.scatter_reduce(axis, index, value, how, include_self=include_self)

    if reduce == "mean" and not like.is_floating_point():
        most = torch.iinfo(like.dtype).max
        require(index.shape[axis] < most, f"PyTorch counts a mean's terms in {like.dtype}")
    return scatter if reduce == "assign" else widened(scatter, like.dtype)


def put(x: Tensor, index: Tensor, value: Tensor, axis: int, **attrs: Any) -> Work:
    return functools.partial(_put(x, _from_zero(index, x.shape[axis]), axis, **attrs), x, value)


def put_grad(
    x: Tensor,
    index: Tensor,
    value: Tensor | None,
    out: Tensor | None,
    out_grad: Tensor,
    axis: int,
    reduce: str,
    include_self: bool,
) -> Work:
    require(index.numel(), "PyTorch has no gradient for an empty index")
    index = _from_zero(index, x.shape[axis])
    value = x.new_zeros(index.shape) if value is None else value
    forward = _put(x, index, axis, reduce, include_self)
    hits = torch.zeros_like(x, dtype=torch.long).scatter_add_(axis, index, torch.ones_like(index))
    if reduce == "assign":
        require(hits.max() <= 1, "PyTorch gives a gradient to values that were overwritten")
    elif reduce in ("amax", "amin"):
        require_same_maxima(forward(x, value), out)
        require(out_grad.isfinite().all(), "PyTorch multiplies the gradient of losers by 0")
        require(
            include_self or not ((x == out) & (hits > 0)).any(),
            "PyTorch counts an excluded input among the ties",
        )
    elif reduce in ("mul", "multiply") and x.is_floating_point():
        product = forward(x.where(x != 0, 1), value.where(value != 0, 1)) * out_grad
        require(
            (
                product.isfinite()
                & ((product.abs() >= torch.finfo(x.dtype).tiny) | (out_grad == 0))
            ).all(),
            "PyTorch divides the product by each term, and it overflows or underflows",
        )
    return backward(forward, [x, value], out_grad)


def _segments(like: Tensor, segment_ids: Tensor, pooltype: str) -> Callable[[Tensor], Tensor]:
    ids = segment_ids.reshape(-1).long()
    shape = (int(ids[-1]) + 1 if len(ids) else 0, *like.shape[1:])
    spread = ids.view(-1, *[1] * (like.dim() - 1)).expand(like.shape)
    how = {"SUM": "sum", "MEAN": "mean", "MAX": "amax", "MIN": "amin"}[pooltype]

    def pool(x: Tensor) -> Tensor:
        if pooltype == "SUM":
            return x.new_zeros(shape).scatter_add_(0, spread, x)
        return x.new_zeros(shape).scatter_reduce_(0, spread, x, how, include_self=False)

    if pooltype == "MEAN":
        require(like.is_floating_point(), "PyTorch rounds an integer mean down, not toward zero")
    return widened(pool, like.dtype) if pooltype in ("SUM", "MEAN") else pool


def segment_pool(x: Tensor, segment_ids: Tensor, pooltype: str) -> Work:
    pool = _segments(x, segment_ids, pooltype)
    if pooltype == "MEAN":
        counts = segment_ids.reshape(-1).bincount().view(-1, 1).to(x.dtype)
        return lambda: (pool(x), counts)
    return lambda: pool(x)


def segment_pool_grad(
    x: Tensor, segment_ids: Tensor, out: Tensor, out_grad: Tensor, pooltype: str, **_: Any
) -> Work:
    ids = segment_ids.reshape(-1).long()
    if pooltype == "SUM":
        return lambda: out_grad.index_select(0, ids)
    pool = _segments(x, segment_ids, pooltype)
    if pooltype != "MEAN":
        require_same_maxima(pool(x), out)
        require(out_grad.isfinite().all(), "PyTorch multiplies the gradient of losers by 0")
        # It also counts the zero that a segment starts from.
        ties = (out == 0).long().index_add_(0, ids, (x == out[ids]).long())
        require((ties <= 1).all(), "PyTorch splits the gradient among ties; here each gets it all")
    return backward(pool, [x], out_grad)


def _renorm(like: Tensor, p: float, axis: int, max_norm: float) -> Callable[[Tensor], Tensor]:
    """Not `torch.renorm`, which is slower and adds an epsilon to each norm."""
    limit = like.new_tensor(max_norm)
    others = [dimension for dimension in range(like.dim() + 1) if dimension != axis % like.dim()]

    def norms(x: Tensor) -> Tensor:
        return torch.linalg.vector_norm(x[..., None], p, others, keepdim=True)[..., 0]

    def scale(x: Tensor) -> Tensor:
        n = norms(x)
        return x * (limit / n.where(n > limit, limit))

    require(like.numel(), "PyTorch has no norm of an empty slice")
    require(0 < max_norm < math.inf, "PyTorch divides 0 by 0 or inf by inf at this max_norm")
    largest = torch.linalg.vector_norm(like[..., None], math.inf, others).double()
    powers, limits = largest[largest != 0] ** (p if p < math.inf else 1), torch.finfo(like.dtype)
    require(
        norms(like).square().isfinite().all() and (powers * limits.eps > limits.tiny).all(),
        "PyTorch's powers of these values are not finite, or underflow",
    )
    return scale


def renorm(x: Tensor, **attrs: Any) -> Work:
    return functools.partial(_renorm(x, **attrs), x)


def renorm_grad(x: Tensor, out_grad: Tensor, **attrs: Any) -> Work:
    require(attrs["p"] != 1 or x.all(), "PyTorch takes another slope of the 1-norm at 0")
    require(out_grad.isfinite().all(), "PyTorch multiplies the gradient of a copied slice by 0")
    return backward(_renorm(x, **attrs), [x], out_grad)


@contextlib.contextmanager
def _refusals_skip() -> Iterator[None]:
    """The call is valid, so if PyTorch refuses its shape or dtype, it cannot express it."""
    try:
        yield
    except (RuntimeError, IndexError) as error:
        failed = re.search("cuda ?error|memory|internal assert", str(error), re.IGNORECASE)
        if failed or "PyTorch" in str(error):
            raise
        raise NotImplementedError(f"PyTorch refuses it: {str(error).splitlines()[0]}") from None


class TorchClock(CardClock):
    def __init__(self) -> None:
        if not torch.cuda.is_available():
            raise RuntimeError("PyTorch finds no CUDA card")
        self.name = torch.cuda.get_device_name(0)

    def cache_sweep(self) -> Work:
        return functools.partial(torch.empty(L2_SWEEP_BYTES // 4, device="cuda").fill_, 0)

    def mark(self) -> Any:
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def seconds_between(self, start: Any, end: Any) -> float:
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3


class Peer(KernelPeer):
    def __init__(self, on_card: bool, threads: int) -> None:
        self.card = TorchClock() if on_card else None
        torch.set_num_threads(threads)
        # The first gradient imports much more of PyTorch, which is no call's time.
        backward(torch.neg, [torch.ones(1)], torch.ones(1))()
        self.builders = {
            **torch_pooling.BUILDERS,
            "transpose": lambda x, axis: _permute(x, permutation(axis)),
            "transpose_grad": lambda out_grad, axis: _permute(out_grad, permutation(axis, True)),
            "take_along_axis": take,
            "take_along_axis_grad": take_grad,
            "put_along_axis": put,
            "put_along_axis_grad": put_grad,
            "segment_pool": segment_pool,
            "segment_pool_grad": segment_pool_grad,
            "renorm": renorm,
            "renorm_grad": renorm_grad,
        }

    def library(self) -> tuple[str, str]:
        return "PyTorch", str(torch.__version__)

    def to_tensor(self, array: Array) -> Tensor:
        if array.dtype.name == "bfloat16":
            return self.to_tensor(array.view(np.int16)).view(torch.bfloat16)
        # The copy has the alignment that PyTorch gives its own tensors.
        return torch.from_numpy(array).to("cuda" if self.card else "cpu", copy=True)

    def to_array(self, tensor: Tensor) -> Array:
        if tensor.dtype == torch.bfloat16:
            bfloat16 = importlib.import_module("ml_dtypes").bfloat16
            return np.asarray(self.to_array(tensor.view(torch.int16)).view(bfloat16))
        return np.asarray(tensor.cpu().numpy())

    def run(self, **call: Any) -> list[Array]:
        with _refusals_skip():
            return super().run(**call)

    def start_timing(self, ticket: int, **call: Any) -> None:
        with _refusals_skip():
            super().start_timing(ticket, **call)
