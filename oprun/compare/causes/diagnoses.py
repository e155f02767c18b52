"""Kinds of mistake that any kernel can make. `--accept` passes them, so each test is strict."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

import numpy as np

from oprun.compare.outputs import wrong_elements
from oprun.compare.trial import Trial, run_isolated, same_kind
from oprun.core.errors import InputError, KernelError
from oprun.core.tensors import OPEN, Array, Shape, as_tensor
from oprun.core.tolerance import Tolerance
from oprun.devices.base import Device

ROUNDING_SLACK = 8
"""The multiple of an op's bound that clumsier arithmetic may reach."""
_FLOAT32_PER_FLOAT64 = 2.0**29
_OTHER_LAYOUT = {"NCHW": "NHWC", "NHWC": "NCHW", "NCDHW": "NDHWC", "NDHWC": "NCDHW"}
Order: TypeAlias = Callable[[Shape], Shape]
_ORDERS: tuple[Order, ...] = (
    lambda axes: axes,
    lambda axes: axes[::-1],
    lambda axes: (axes[0], *axes[2:], axes[1]),
    lambda axes: (axes[0], axes[-1], *axes[1:-1]),
)
"""As it should be, in Fortran order, with channels last and with channels first."""


def is_unwritten(trial: Trial, device: Device, outputs: Mapping[str, Array]) -> bool:
    """Every wrong element holds the byte that its memory was filled with, whichever that was."""
    fills = [fill for fill in device.fills if fill is not None]
    if len(fills) < 2 or not any(_holds_fill_where_wrong(trial, [(f, outputs)]) for f in fills):
        return False
    try:
        runs = [(fill, run_isolated(device, trial.call, fill)) for fill in fills]
        return _holds_fill_where_wrong(
            trial, [(f, {s: run[s] for s in outputs}) for f, run in runs]
        )
    except (InputError, KernelError, KeyError):
        return False


def _holds_fill_where_wrong(trial: Trial, runs: list[tuple[int, Mapping[str, Array]]]) -> bool:
    found = False
    for slot in runs[0][1]:
        wanted = trial.reference[slot]
        wrong = np.zeros(wanted.shape, bool)
        for _, outputs in runs:
            if not same_kind(outputs[slot], wanted):
                return False
            wrong |= wrong_elements(outputs[slot], wanted, trial.tolerances[slot])
        if any(np.any(outputs[slot][wrong].view(np.uint8) != fill) for fill, outputs in runs):
            return False
        found |= bool(wrong.any())
    return found


def is_rounding(trial: Trial, outputs: Mapping[str, Array]) -> bool:
    """Within a few times the bound, or float64 values that were worked out in float32.

    What the op only moves or selects has a bound of 0, and so is never excused.
    """
    for slot, actual in outputs.items():
        wanted, (error, moved, *_) = trial.reference[slot], trial.tolerances[slot]
        if not same_kind(actual, wanted):
            return False
        allowed = np.maximum(error * ROUNDING_SLACK, bound_of(trial, slot, actual))
        if wrong_elements(actual, wanted, Tolerance(allowed, moved)).any():
            return False
    return True


def bound_of(trial: Trial, slot: str, actual: Array) -> Array | float:
    """The op's bound, in the precision that `actual` was worked out in."""
    error = trial.tolerances[slot].error
    if not _went_through_float32(actual):
        return error
    # float64's bound admits a running sum, which in float32 would excuse any error.
    in_float32 = _in_float32(trial).tolerances[slot].error
    return np.maximum(error, np.minimum(error * _FLOAT32_PER_FLOAT64, in_float32))


def _in_float32(trial: Trial) -> Trial:
    with np.errstate(over="ignore"):
        inputs = {
            slot: x.astype(np.float32) if x.dtype.name == "float64" else x
            for slot, x in trial.call.inputs.items()
        }
    return Trial(trial.call.replace(inputs=inputs))


def _went_through_float32(values: Array) -> bool:
    with np.errstate(over="ignore"):
        return as_tensor(values).dtype == np.float64 and np.array_equal(
            values, values.astype(np.float32), equal_nan=True
        )


def is_layout(trial: Trial, outputs: Mapping[str, Array]) -> bool:
    """The reference gives these outputs once channels or memory order are mistaken."""
    if not all(x.size for x in outputs.values()):
        return False
    for misread in _misreadings(trial):
        # Misread, a call may have outputs of gigabytes, so their sizes are looked at first.
        known = {slot: meta for slot, meta in misread.produced.items() if OPEN not in meta.shape}
        if any(x.size != known.get(slot, x).size for slot, x in outputs.items()):
            continue
        wanted = misread.reference
        if any(x.size != wanted[slot].size for slot, x in outputs.items()):
            continue
        # One mistake is a diagnosis; two at once would fit too much.
        for order in _ORDERS if misread is trial else _ORDERS[:1]:
            restored = {s: _restored(x, wanted[s].shape, order) for s, x in outputs.items()}
            if all(
                x.shape in (trial.reference[s].shape, _reordered(wanted[s].shape, order))
                for s, x in outputs.items()
            ) and misread.agree(restored, wanted):
                return True
    return False


def _reordered(sizes: Shape, order: Order) -> Shape:
    return order(sizes) if len(sizes) > 1 else sizes


def _restored(actual: Array, shape: Shape, order: Order) -> Array:
    """The tensor of `shape` that `actual` holds, if its axes were written in this order."""
    axes = _reordered(tuple(range(len(shape))), order)
    return actual.reshape(_reordered(shape, order)).transpose([*map(axes.index, sorted(axes))])


def _misreadings(trial: Trial) -> Iterator[Trial]:
    """The call itself, and as a kernel sees it that is wrong about where the channels are."""
    yield trial
    call = trial.call
    variants = []
    if call.kernel.misread is not None:
        misread = call.signature.to_legacy_attrs(call.invoke(call.kernel.misread))
        variants.append(call.replace(attrs={**call.attrs, **misread}))
    for name, value in call.shown_attrs.items():
        if isinstance(value, str) and value in _OTHER_LAYOUT:
            other = call.replace(attrs={**call.attrs, name: _OTHER_LAYOUT[value]})
            source, destination = (-1, 1) if value.endswith("C") else (1, -1)
            reshaped = {
                slot: x.reshape(np.moveaxis(x, source, destination).shape) if x.ndim > 2 else x
                for slot, x in call.inputs.items()
            }
            variants += [other, other.replace(inputs=reshaped)]
    for variant in variants:
        with contextlib.suppress(InputError):
            yield Trial(variant)
