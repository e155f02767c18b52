"""pool2d, pool3d and their gradients on CUDA."""

from typing import Any

from oprun.core.kernel import implements
from oprun.cuda import Buffer, Card

from ...windows import resolve_windows
from . import backward, forward
from .forward import Kind, Results
from .windows import Windows, lay_out, slices


def _windows(x: Buffer, pooling_type: str, attrs: dict[str, Any]) -> Windows:
    # A maximum knows an empty window by its count of real cells.
    exclusive = attrs["exclusive"] or pooling_type == "max"
    return lay_out(resolve_windows(x.shape, **attrs | {"exclusive": exclusive}))


@implements("pool2d", "pool3d", "pool2d_double_grad")
def pool(card: Card, x: Buffer, out: Buffer, pooling_type: str, **attrs: Any) -> None:
    kind = Kind.MAX if pooling_type == "max" else Kind.MEAN
    for windows, (x_part, out_part) in slices(card, _windows(x, pooling_type, attrs), x, out):
        forward.pool(card, kind, x_part, windows, Results(out_part))


@implements("pool2d_grad", "pool3d_grad")
def pool_grad(
    card: Card,
    x: Buffer,
    out: Buffer,
    out_grad: Buffer,
    x_grad: Buffer,
    pooling_type: str,
    **attrs: Any,
) -> None:
    whole = _windows(x, pooling_type, attrs)
    if pooling_type == "max":
        for windows, parts in slices(card, whole, x, out, out_grad, x_grad):
            backward.max_gradient(card, windows, *parts)
    else:
        for windows, parts in slices(card, whole, out_grad, x_grad):
            backward.mean_gradient(card, windows, *parts)
