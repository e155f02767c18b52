"""The pools of earlier releases, in the ops of later ones."""

from typing import Any

from oprun.core.call import Call
from oprun.core.declaration import FLUID
from oprun.core.tensors import OPEN
from oprun.releases.rewriting import NoRewriteError, Value

from ..building import Builder, Size
from . import windows


def by_whole_windows(g: Builder, call: Call, x: Value) -> Any:
    """An average that divides by the whole window: no window may overhang."""
    if g.old not in FLUID or call.kernel.name not in ("pool2d", "pool3d"):
        raise NoRewriteError("only the forward averages of Paddle 1 are rewritten")
    if not call.knows("kernel_size"):
        raise NoRewriteError("only the run tells its window")
    channels_last = windows.channels_last(call)
    first = 1 if channels_last else 2
    borders = [_border(g, call, number, x, first + number) for number in range(x.ndim - 2)]
    padded = g.pad(x, borders, channels_last=channels_last)
    out = g.again(
        X=padded, paddings=[0] * len(borders), ceil_mode=False, padding_algorithm="EXPLICIT"
    )
    for number, (before, after) in enumerate(borders):
        size, stride = call["kernel_size"][number], call["strides"][number]
        is_open = x.shape[first + number] is OPEN and not isinstance(after, Value)
        if is_open and stride > 1 and 1 + before + after < size:
            # An input that is shorter than the window still gets one, which then overhangs.
            covered = g.binary("min", g.size(padded, first + number), size)
            out = out * (g.cast(covered, x.dtype) / size)
    return out


def _border(g: Builder, call: Call, number: int, x: Value, axis: int) -> tuple[Size, Size]:
    """The zeros that reach to the end of the last window, and leave room for no further one."""
    length = x.shape[axis]
    a = windows.axis(call, number, call["kernel_size"][number] if length is OPEN else length)
    if length is not OPEN:
        return a.before, max(a.last_end - length, 0)
    rounding = (a.stride - 1) * call["ceil_mode"]
    if call["padding_algorithm"] != "SAME" or a.stride == 1:
        return a.before, a.after + rounding
    last = g.size(x, axis) - 1
    total = g.binary("max", last / a.stride * a.stride + (a.size - 1) - last, 0)
    before = total / 2
    return before, total - before + rounding
