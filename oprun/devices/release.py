"""`ref@RELEASE`: what a Paddle release's CPU kernels do, with no Paddle installed."""

from oprun import catalog, differences
from oprun.devices.base import Device, Settings
from oprun.devices.ref import Reference
from oprun.differences import RELEASES, Effect, Outline
from oprun.errors import InputError, KernelCrashError, UnsupportedError
from oprun.imitation import Faults, NoResultError, Outputs, imitate
from oprun.mapping import LegacyCall
from oprun.tensors import Array

_ERRORS: dict[Effect, type[Exception]] = {
    Effect.LACKS: UnsupportedError,
    Effect.STRAYS: UnsupportedError,
    Effect.UNMODELLED: UnsupportedError,
    Effect.REFUSES: InputError,
    Effect.CRASHES: KernelCrashError,
}


class Release(Device):
    fills = (None,)
    judges_bad_calls = True

    def __init__(self, release: str) -> None:
        self.name = f"ref@{release}"
        self.paddle_release = self._release = release

    def describe(self) -> str:
        return f"{Reference().describe()}, with the known behaviour of Paddle {self._release}"

    def undefined_outputs(self, legacy: LegacyCall) -> tuple[str, ...]:
        return ("SummedIds",) if legacy.op == "segment_pool" else ()

    def run(self, legacy: LegacyCall, fill: int | None = None) -> dict[str, Array]:
        try:
            outputs = foretell(legacy, self._release)
        except NoResultError as failure:
            if failure.effect is Effect.RETURNS_NOTHING:
                return {}
            row = differences.rows()[failure.row]
            message = f"Paddle {self._release} {failure.effect.value} ({row.id}: {row.title})"
            raise _ERRORS[failure.effect](message) from None
        undefined = self.undefined_outputs(legacy)
        return {slot: array for slot, array in outputs.items() if slot not in undefined}


def foretell(legacy: LegacyCall, release: str) -> dict[str, Array]:
    """The release's outputs, by every row that the call meets. Fails as `imitate` does."""
    rule = catalog.rule(legacy.op, legacy.inputs)
    if rule.op not in differences.measured():
        raise UnsupportedError(f"what Paddle {release} does for {rule.op} has not been measured")
    rule.map_inputs(legacy.inputs, catalog.kernels()[rule.kernel].optional)
    rule.require_known_attrs(legacy.attrs)
    call = Outline.from_call(legacy)
    met = differences.departures(call, release)
    try:
        catalog.translate(legacy)
    except InputError:
        if missing := differences.lacking_op(call, release):
            raise UnsupportedError(missing) from None
        if differences.lacking(call, release) or not differences.admitting(met):
            raise
    if missing := differences.lacking(call, release):
        raise UnsupportedError(missing)

    def plain() -> Outputs:
        return {rule.kernel_names[slot]: x for slot, x in Reference().run(legacy).items()}

    return imitate(call, Faults(release, met, plain))


def open_device(name: str, settings: Settings) -> Release:
    release = name.removeprefix("ref@")
    if release not in RELEASES:
        known = ", ".join(f"ref@{each}" for each in RELEASES)
        raise InputError(
            f"there is no model of Paddle {release!r}; choose from {known}, or run that release "
            "itself with paddle@PYTHON"
        )
    return Release(release)
