"""A verdict on one pool made concrete: how large the change is, or which sizes meet it."""

from itertools import islice

import numpy as np

from oprun.core.errors import InputError, KernelError
from oprun.core.tensors import OPEN, Meta, Shape, shape_text
from oprun.devices import open_device
from oprun.programs.covered import Call
from oprun.programs.targets import Release

from .cases import legacy_call
from .verdict import judge

_LARGEST_PLANE = 1 << 18
_LONGEST_REACH = 16
_TRIAL_SIZES = tuple(range(32, 40))


def changing_sizes(call: Call, old: Release, new: Release) -> str | None:
    """Shows the pattern in the open sizes at which a conditional pool changes."""
    if "ksize" not in call.attrs or call.fed_attrs or OPEN not in call.inputs["X"].shape[1:]:
        return None
    changing = {
        size
        for example, _ in islice(call.examples(_TRIAL_SIZES), len(_TRIAL_SIZES))
        for size, declared in zip(example.inputs["X"].shape, call.inputs["X"].shape, strict=True)
        if declared == OPEN
        and size in _TRIAL_SIZES
        and judge(example, old, new).status == "changed"
    }
    if not changing:
        return None
    tried = f"{_TRIAL_SIZES[0]} to {_TRIAL_SIZES[-1]}"
    return f"Of the sizes {tried}, it changes at {', '.join(map(str, sorted(changing)))}."


def measured_effect(call: Call, old: str, new: str) -> str | None:
    """None for what is not a forward pool of known, modest size."""
    if "ksize" not in call.attrs or call.kernel.gradient_of or call.fed_attrs:
        return None
    channels_last = call.attrs.get("data_format") in ("NHWC", "NDHWC")
    spatial = slice(1, -1) if channels_last else slice(2, None)
    lengths: Shape = call.inputs["X"].shape[spatial]
    plane = Meta((1, *lengths, 1) if channels_last else (1, 1, *lengths), np.dtype(np.float32))
    reach = max(*call.attrs["ksize"], *call.attrs.get("paddings", ()), 0)
    if OPEN in lengths or plane.size > _LARGEST_PLANE or reach > _LONGEST_REACH:
        return None
    try:
        legacy = legacy_call(call.replace(inputs={"X": plane}))
        # On ones, an average shows its divisor alone.
        legacy = legacy.replace(inputs={"X": np.ones(*plane)})
        before, after = (open_device(f"ref@{name}").run(legacy)["Out"] for name in (old, new))
    except (InputError, KernelError, KeyError):
        return None
    if before.shape != after.shape:
        sizes = [shape_text(out.shape[spatial]) for out in (before, after)]
        return f"Each plane of the output goes from {sizes[0]} to {sizes[1]}."
    differing = ~np.isclose(after, before, rtol=1e-5, equal_nan=True)
    with np.errstate(all="ignore"):
        ratios = after[differing] / before[differing]
    if not ratios.size or not np.isfinite(ratios).all():
        return None
    span = " to ".join(dict.fromkeys(f"{ratio:.3g}" for ratio in (ratios.min(), ratios.max())))
    share = f"{ratios.size:,} of the {before.size:,} values in each plane"
    return f"{share} become {span} times what they were."
