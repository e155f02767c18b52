"""How the two operands of a legacy op line up, given its `axis`."""

from oprun.core.errors import InputError
from oprun.core.tensors import OPEN, Array, Shape, differ, fits, shape_text


def by_rank(x: Shape, y: Shape) -> tuple[Shape, Shape]:
    """The shape that leads, and the one that is laid along it."""
    return (x, y) if len(x) >= len(y) else (y, x)


def overhang(x: Shape, y: Shape, axis: int) -> int:
    """How many axes of the shorter shape lie past the end of the longer one."""
    return max(axis - abs(len(x) - len(y)), 0)


def aligned_shapes(x: Shape, y: Shape, axis: int = -1) -> tuple[Shape, Shape]:
    """Both at one rank. The shorter starts at `axis`, or for -1 it ends where the longer does."""
    longer, shorter = by_rank(x, y)
    if axis not in (-1, 0) and fits(x, y):
        return x, x
    if axis != -1 and not 0 <= axis < len(longer):
        raise InputError(f"`axis` must lie in [-1, {len(longer)}), not {axis}")
    start = len(longer) - len(shorter) if axis == -1 else axis
    if extra := overhang(x, y, axis):
        # Only ones may overhang, and only after a run of the longer shape's own sizes.
        run = shorter[: max((at + 1 for at, n in enumerate(shorter) if differ(n, 1)), default=0)]
        if not fits(run, longer[start : start + len(run)]):
            raise _mismatch(x, y, axis)
        shorter = shorter[:-extra]
    padded = (*[1] * start, *shorter, *[1] * (len(longer) - start - len(shorter)))
    return (x, padded) if len(x) >= len(y) else (padded, y)


def broadcast_shape(x: Shape, y: Shape, axis: int = -1) -> Shape:
    if not x and not y:
        return ()
    pairs = list(zip(*aligned_shapes(x, y, axis), strict=True))
    if any(differ(one, other) and 1 not in (one, other) for one, other in pairs):
        raise _mismatch(x, y, axis)
    return tuple(other if one == 1 or (one is OPEN and other != 1) else one for one, other in pairs)


def aligned(x: Array, y: Array, axis: int = -1) -> tuple[Array, Array]:
    """Views that NumPy broadcasts as the op does."""
    if x.shape == y.shape:
        return x, y
    x_shape, y_shape = aligned_shapes(x.shape, y.shape, axis)
    return x.reshape(x_shape), y.reshape(y_shape)


def _mismatch(x: Shape, y: Shape, axis: int) -> InputError:
    where = "" if axis == -1 else f" at `axis` {axis}"
    return InputError(f"`x` ({shape_text(x)}) and `y` ({shape_text(y)}) do not broadcast{where}")
