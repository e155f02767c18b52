"""`ref@RELEASE`: what a Paddle release's CPU kernels do, with no Paddle installed."""

from collections.abc import Collection

from oprun import catalog
from oprun.core.call import Call
from oprun.core.declaration import RELEASES
from oprun.core.errors import InputError, KernelCrashError, UnsupportedError
from oprun.core.tensors import Array
from oprun.devices.base import Device, Settings, by_legacy_slot
from oprun.devices.ref import Reference
from oprun.releases import table
from oprun.releases.imitation import NoResultError, foretell
from oprun.releases.rows import Effect

_ERRORS: dict[Effect, type[Exception]] = {
    Effect.LACKS: UnsupportedError,
    Effect.STRAYS: UnsupportedError,
    Effect.UNMODELLED: UnsupportedError,
    Effect.REFUSES: InputError,
    Effect.CRASHES: KernelCrashError,
}


class Imitated(Device):
    fills = (None,)
    judges_bad_calls = True

    def __init__(self, release: str) -> None:
        self.name = f"ref@{release}"
        self.paddle_release = self._release = release

    def describe(self) -> str:
        return f"{Reference().describe()}, with the known behaviour of Paddle {self._release}"

    def dtypes(self, op: str) -> Collection[str]:
        declared = catalog.signature(op).declared.get(self._release)
        return declared.dtypes if declared else ()

    def undefined_outputs(self, call: Call) -> tuple[str, ...]:
        return table.omitted(call, self._release)

    def run(self, call: Call, fill: int | None = None) -> dict[str, Array]:
        try:
            outputs = by_legacy_slot(call, foretell(call, self._release))
        except NoResultError as failure:
            if failure.effect is Effect.RETURNS_NOTHING:
                return {}
            raise as_error(failure, call, self._release) from None
        except InputError as error:
            raise call.signature.explain(error) from None
        undefined = self.undefined_outputs(call)
        return {slot: array for slot, array in outputs.items() if slot not in undefined}


def as_error(failure: NoResultError, call: Call, release: str) -> Exception:
    """What a device raises where the release gives no result."""
    row = table.rows()[failure.row]
    behaviour = None if row.kernels else row.behaviour(call, release)
    why = f"it {behaviour.text}" if behaviour else row.title
    error = _ERRORS.get(failure.effect, InputError)
    return error(f"Paddle {release} {failure.effect.value} ({row.id}: {why})")


def open_device(name: str, settings: Settings) -> Imitated:
    release = name.removeprefix("ref@")
    if release not in RELEASES:
        known = ", ".join(f"ref@{each}" for each in RELEASES)
        raise InputError(
            f"there is no model of Paddle {release!r}; choose from {known}, or run that release "
            "itself with paddle@PYTHON"
        )
    return Imitated(release)
