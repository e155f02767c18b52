"""The releases that the two devices of a replay stand for, and what they cannot show."""

from oprun.core.errors import InputError
from oprun.devices.base import Device
from oprun.devices.imitated import Imitated
from oprun.devices.outside.paddle import PaddleDevice
from oprun.devices.ref import Reference
from oprun.programs import obstacles
from oprun.programs.graph import Program
from oprun.releases import targets
from oprun.results import Run

from .sides import Side


def old_device(program: Program, named: str | None, since: str | None, run: Run) -> str:
    if named is not None and since is not None:
        raise InputError("--against names the old release already; drop it, or --from")
    if named is not None:
        return named
    if since is None and (since := obstacles.writer(program)) is None:
        raise InputError(
            f"{program.path} does not say which release saved it; give --from or --against"
        )
    try:
        release = targets.release(since)
    except InputError as error:
        raise InputError(f"{error}; name the old release with --from or --against") from None
    if release.name != release.measured:
        run.notes.append(
            f"Paddle {release.name} was not measured, so it is judged as {release.measured}."
        )
    return f"ref@{release.measured}"


def describe_move(program: Program, old: Device, new: Device, run: Run) -> None:
    run.totals = {"model": str(program.path), "from": _release_of(old), "to": _release_of(new)}


def _release_of(device: Device) -> str:
    if isinstance(device, PaddleDevice):
        return device.version
    if not isinstance(device, Imitated | Reference):
        raise InputError(f"{device.name} cannot run a model; give paddle@PYTHON or ref@RELEASE")
    return device.paddle_release or device.name


def limits(old: Side, new: Side) -> list[str]:
    notes = []
    if imitations := [side.device.name for side in (old, new) if not side.is_real]:
        notes.append(
            f"Imitated: {' and '.join(dict.fromkeys(imitations))}. An imitation knows only the "
            "executor, and the differences in the table."
        )
    untried = ["a GPU"] * (not new.device.on_card) + ["TensorRT", "INT8"]
    unless = f", unless {new.configure} turns them on" if new.configure else ""
    return [*notes, f"No route checked {', '.join(untried[:-1])} or {untried[-1]}{unless}."]
