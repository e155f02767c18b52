"""Which rows of the table of release differences account for what a device did."""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from oprun import differences
from oprun.checks.compare import wrong_elements
from oprun.checks.trial import Trial, same_kind
from oprun.devices.release import foretell
from oprun.differences import RELEASES, Behaviour, Effect, Outline
from oprun.errors import InputError, KernelError
from oprun.imitation import Faults, NoResultError, imitate
from oprun.mapping import LegacyCall
from oprun.tensors import FLOATS, Array, widen
from oprun.tolerance import Tolerance, rounding_error

MODEL_ROUNDINGS = 4
"""Allowed on a value that a fault computes, which the op's own tolerance knows nothing of."""


def reproducing(
    trial: Trial, outputs: Mapping[str, Array], release: str | None
) -> dict[str, Behaviour | None] | None:
    """The fewest rows whose model gives these outputs.

    `release` is the device's, if it is Paddle. Any other device may have copied any release.
    """
    call = Outline.from_call(trial.legacy)
    plain = {trial.rule.kernel_names[slot]: x for slot, x in trial.reference.items()}
    for imitated, rows in _choices(call, release):
        try:
            model = imitate(call, Faults(imitated, rows, lambda: plain))
        except (NoResultError, InputError):
            continue
        if trial.agree({slot: model[slot] for slot in outputs}, trial.reference):
            continue  # these rows make no difference here, and would only widen the tolerance
        if all(_is_modelled(trial, slot, x, model[slot]) for slot, x in outputs.items()):
            renamed = {n: differences.rows()[n].elsewhere for n in rows if release is None}
            return {renamed.get(n) or n: None if renamed.get(n) else b for n, b in rows.items()}
    if release in RELEASES and (stray := _blamed(trial.legacy, release, Effect.STRAYS)):
        return dict.fromkeys(stray)
    return None


def _choices(call: Outline, release: str | None) -> Iterator[tuple[str, dict[str, Behaviour]]]:
    """Every set of modelled rows that the call meets on a release, smallest first."""
    modelled = (Effect.COMPUTES, Effect.MISPLACES)
    met = {
        each: [
            (n, b) for n, b in differences.departures(call, each).items() if b.effect in modelled
        ]
        for each in ((release,) if release in RELEASES else reversed(RELEASES))
    }
    tried = set()
    for count in range(1, max(map(len, met.values())) + 1):
        for each, rows in met.items():
            for chosen in itertools.combinations(rows, count):
                if chosen not in tried:
                    tried.add(chosen)
                    yield each, dict(chosen)


def _is_modelled(trial: Trial, slot: str, actual: Array, model: Array) -> bool:
    if not same_kind(actual, model):
        return False
    tolerance, plain = trial.tolerance(slot, model), trial.reference[slot]
    if np.any(trial.tolerances[slot].error):
        changed = wrong_elements(model, plain, tolerance) if same_kind(model, plain) else True
        own = rounding_error(model.dtype, MODEL_ROUNDINGS, np.abs(widen(model)))
        tolerance = tolerance._replace(error=tolerance.error + np.where(changed, own, 0))
    return not wrong_elements(actual, model, tolerance).any()


def _blamed(legacy: LegacyCall, release: str, *effects: Effect) -> list[str]:
    """The row by which the release gives no result, if that is in one of these ways."""
    try:
        foretell(legacy, release)
    except NoResultError as failure:
        return [failure.row] if failure.effect in effects else []
    except InputError:
        pass
    return []


def lacking(legacy: LegacyCall, release: str | None) -> str | None:
    """Why a valid call is beyond the release, whatever words Paddle refuses it in."""
    return differences.lacking(Outline.from_call(legacy), release) if release in RELEASES else None


def explain_failure(legacy: LegacyCall, release: str | None, error: Exception) -> list[str]:
    """For a refusal, crash or hang. Only Paddle itself has an excuse for those."""
    if release not in RELEASES:
        return []
    died = isinstance(error, KernelError) and error.status in ("crash", "timeout")
    return _blamed(legacy, release, Effect.STRAYS, Effect.CRASHES if died else Effect.REFUSES)


def explain_no_output(legacy: LegacyCall, release: str | None) -> list[str]:
    if release not in RELEASES:
        return []
    return _blamed(legacy, release, Effect.STRAYS, Effect.RETURNS_NOTHING)


def explain_acceptance(
    legacy: LegacyCall, release: str | None, outputs: Mapping[str, Array]
) -> list[str]:
    """For a call that was not refused, though it is invalid."""
    if release not in RELEASES:
        return []
    try:
        model = foretell(legacy, release)
    except NoResultError:
        return explain_no_output(legacy, release)
    except InputError:
        return []
    if not all(_is_close(x, model[slot]) for slot, x in outputs.items() if slot in model):
        return []
    return differences.admitting(differences.departures(Outline.from_call(legacy), release))


def _is_close(actual: Array, model: Array) -> bool:
    error: Array | float = 0.0
    if model.dtype in FLOATS:
        error = rounding_error(model.dtype, MODEL_ROUNDINGS, np.abs(widen(model)))
    return same_kind(actual, model) and not wrong_elements(actual, model, Tolerance(error)).any()
