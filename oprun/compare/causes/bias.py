"""Whether errors lean one way. Rounding errs to both sides; a wrong constant or a cut does not."""

from collections.abc import Iterator, Mapping

import numpy as np

from oprun.compare.causes.diagnoses import bound_of
from oprun.compare.trial import Trial, run_isolated, same_kind
from oprun.core.errors import InputError, KernelError
from oprun.core.tensors import FLOATS, Array, widen
from oprun.devices.base import Device

ENOUGH = 20
"""Errors. Of so many that are not biased, 19 lie on one side less than once in 10,000 times."""
ONE_SIDED = 0.9
MOST_PROBES = 64
_PROBED_ELEMENTS = 1 << 20
_IDLE_PROBES = 8
"""After so many that show no large error, the call's own was a chance."""


def is_biased(trial: Trial, device: Device | None, outputs: Mapping[str, Array]) -> bool:
    """Where the call has too few large errors to tell, the device is asked for more like it."""
    errors = _large_errors(trial, outputs)
    own = len(errors)
    probes = _probes(trial, device) if device is not None and own < ENOUGH else ()
    for count, more in enumerate(probes, 1):
        errors = np.concatenate([errors, more])
        if len(errors) >= ENOUGH or (count == _IDLE_PROBES and len(errors) == own):
            break
    upward, outward = errors[:, 0] > 0, errors[:, 0] * np.sign(errors[:, 1]) > 0
    return len(errors) >= ENOUGH and any(
        max(side.mean(), 1 - side.mean()) > ONE_SIDED for side in (upward, outward)
    )


def _large_errors(trial: Trial, outputs: Mapping[str, Array]) -> Array:
    """A row of the error and the right value for each that uses over half of its bound.

    Equal sums round alike, so a row counts once.
    """
    rows = [np.empty((0, 2))]
    for slot, actual in outputs.items():
        wanted = trial.reference.get(slot)
        if wanted is not None and wanted.dtype in FLOATS and same_kind(actual, wanted):
            with np.errstate(all="ignore"):
                right = widen(wanted)
                error = widen(actual) - right
                is_large = np.isfinite(error) & (np.abs(error) > bound_of(trial, slot, actual) / 2)
            rows.append(np.stack([error[is_large], right[is_large]], axis=-1))
    return np.unique(np.concatenate(rows), axis=0)


def _probes(trial: Trial, device: Device) -> Iterator[Array]:
    """One factor for all the inputs keeps their ties and their signs, and rounds anew."""
    call, rng = trial.call, np.random.default_rng(0)
    size = sum(x.size for x in call.inputs.values())
    for factor in rng.uniform(0.6, 1, min(MOST_PROBES, _PROBED_ELEMENTS // (size + 1) + 1)):
        inputs = {
            slot: np.asarray(widen(x) * factor).astype(x.dtype) if x.dtype in FLOATS else x
            for slot, x in call.inputs.items()
        }
        try:
            scaled = Trial(call.replace(inputs=inputs))
            yield _large_errors(scaled, run_isolated(device, scaled.call, None))
        except (InputError, KernelError):
            return
