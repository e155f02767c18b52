"""Which rows of the table of release differences account for what a device did."""

import itertools
from collections.abc import Iterator, Mapping

from oprun.compare.outputs import wrong_elements
from oprun.compare.trial import Trial, same_kind, tolerances_under
from oprun.core.call import Call
from oprun.core.declaration import RELEASES
from oprun.core.errors import InputError, KernelError
from oprun.core.tensors import Array
from oprun.devices.base import by_legacy_slot
from oprun.releases import table
from oprun.releases.imitation import Faults, NoResultError, faults_of, foretell, imitate
from oprun.releases.rows import Behaviour, Effect


def reproducing(
    trial: Trial, outputs: Mapping[str, Array], release: str | None
) -> dict[str, Behaviour | None] | None:
    """The fewest rows whose model gives these outputs.

    `release` is the device's, if it is Paddle. Any other device may have copied any release.
    """
    call = trial.call
    for faults in _choices(call, release):
        if _gives(trial, faults, outputs):
            renamed = {n: table.rows()[n].elsewhere for n in faults.rows if release is None}
            return {
                renamed.get(n) or n: None if renamed.get(n) else b for n, b in faults.rows.items()
            }
    if release in RELEASES and (stray := _blamed(call, release, Effect.STRAYS)):
        return dict.fromkeys(stray)
    return None


def is_like(trial: Trial, outputs: Mapping[str, Array], release: str) -> bool:
    """Whether some of the release's own rows give these outputs."""
    return any(_gives(trial, faults, outputs) for faults in _choices(trial.call, release))


def releases_giving(trial: Trial, outputs: Mapping[str, Array]) -> list[str]:
    """Those whose result, by all the rows that the call meets, is this wrong one."""
    verdicts: dict[object, bool] = {}
    found = []
    for release in RELEASES:
        faults = Faults(release, table.departures(trial.call, release))
        if (key := tuple(faults.rows.items())) not in verdicts:
            verdicts[key] = _gives(trial, faults, outputs)
        if verdicts[key] and not table.lacking(trial.call, release):
            found.append(release)
    return found


def _gives(trial: Trial, faults: Faults, outputs: Mapping[str, Array]) -> bool:
    call = trial.call
    try:
        model = by_legacy_slot(call, imitate(call, faults))
    except (NoResultError, InputError):
        return False
    if not model.keys() >= outputs.keys():
        return False
    is_inexact = any(behaviour.tolerance for behaviour in faults.rows.values())
    if not is_inexact and trial.agree({s: model[s] for s in outputs}, trial.reference):
        return False  # these rows make no difference here, and would only widen the tolerance
    return _is_modelled(call, faults, outputs, model)


def _choices(call: Call, release: str | None) -> Iterator[Faults]:
    """Every set of modelled rows that the call meets on a release, smallest first."""
    modelled = (Effect.COMPUTES, Effect.MISPLACES)
    met = {
        each: [(n, b) for n, b in table.departures(call, each).items() if b.effect in modelled]
        for each in ((release,) if release in RELEASES else reversed(RELEASES))
    }
    tried = set()
    for count in range(1, max(map(len, met.values())) + 1):
        for each, rows in met.items():
            for chosen in itertools.combinations(rows, count):
                if chosen not in tried:
                    tried.add(chosen)
                    yield Faults(each, dict(chosen))


def _is_modelled(
    call: Call, faults: Faults, outputs: Mapping[str, Array], model: Mapping[str, Array]
) -> bool:
    shared = {slot: x for slot, x in model.items() if slot in outputs}
    if not all(same_kind(outputs[slot], x) for slot, x in shared.items()):
        return False
    bounds = tolerances_under(call, faults, shared)
    return not any(wrong_elements(outputs[s], x, bounds[s]).any() for s, x in shared.items())


def _blamed(call: Call, release: str, *effects: Effect) -> list[str]:
    """The row by which the release gives no result, if that is in one of these ways."""
    try:
        foretell(call, release)
    except NoResultError as failure:
        return [failure.row] if failure.effect in effects else []
    except InputError:
        pass
    return []


def lacking(call: Call, release: str | None) -> str | None:
    """Why a valid call is beyond the release, whatever words Paddle refuses it in."""
    if release not in RELEASES:
        return None
    rows = _blamed(call, release, Effect.LACKS)
    by_row = rows and f"Paddle {release} {Effect.LACKS.value} ({rows[0]})"
    return table.lacking(call, release) or by_row or None


def explain_failure(call: Call, release: str | None, error: Exception) -> list[str]:
    """For a refusal, crash or hang. Only Paddle itself has an excuse for those."""
    if release not in RELEASES:
        return []
    died = isinstance(error, KernelError) and error.status in ("crash", "timeout")
    if blamed := _blamed(call, release, Effect.STRAYS, Effect.CRASHES if died else Effect.REFUSES):
        return blamed
    if died or call.refusal is not None:
        return []
    # A row may have turned the call into one that is not valid.
    faults = Faults(release, table.departures(call, release))
    changing = [name for name, behaviour in faults.rows.items() if behaviour.given]
    return changing if faults.acted_on(call).refusal else []


def explain_no_output(call: Call, release: str | None) -> list[str]:
    if release not in RELEASES:
        return []
    return _blamed(call, release, Effect.STRAYS, Effect.RETURNS_NOTHING)


def explain_acceptance(call: Call, release: str | None, outputs: Mapping[str, Array]) -> list[str]:
    """For a call that was not refused, though it is invalid."""
    if release not in RELEASES:
        return []
    try:
        faults = faults_of(call, release)
        model = by_legacy_slot(call, imitate(call, faults))
    except NoResultError:
        return explain_no_output(call, release)
    except InputError:
        return []
    if not _is_modelled(call, faults, outputs, model):
        return []
    return [name for name in faults.rows if table.rows()[name].admits]
