"""What a run was asked to check and did not. Each is a phrase for `Run.unchecked`."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from oprun import catalog
from oprun.cases import Case
from oprun.compare.trial import run_isolated
from oprun.core.errors import InputError, KernelError, UnsupportedError
from oprun.devices.base import Device
from oprun.devices.outside.kernels import KernelFileDevice
from oprun.results import Result


def is_worth_trying(op: str, device: Device, against: Device | None) -> bool:
    """For a run over all ops. Few devices have more than the tuned ones, so the rest that they
    lack are not worth a line each, unless the kernel file that they are held against has them."""
    kernel = catalog.signature(op).kernel
    is_expected = isinstance(against, KernelFileDevice) and against.offers(kernel)
    return catalog.is_tuned(kernel) or device.offers(kernel) or is_expected


def passed_over(ops: Collection[str], device: Device) -> list[str]:
    """A note on the ops that were not worth trying, if there are any."""
    count = f"{len(ops):,} op{'s' * (len(ops) > 1)}"
    return [f"{device.name} has no kernel for {count} that ref has."] if ops else []


def idle_devices(results: Sequence[Result], devices: Iterable[str]) -> list[str]:
    """The devices that checked nothing. Refusing invalid calls does not make up for the rest."""
    return [
        f"anything on {name} ({_why(own)})"
        for name, own in _by_device(results, devices).items()
        if own and _all_skipped(own)
    ]


def missed_gradients(results: Sequence[Result], devices: Iterable[str], op: str) -> list[str]:
    """For `--grad`: the devices that checked `op`, which may be `all`, and no gradient of it."""

    def is_gradient(result: Result) -> bool:
        kernel = catalog.signature(result.op).kernel
        is_asked = op == "all" or kernel is not catalog.signature(op).kernel
        return is_asked and kernel.gradient_of is not None and not result.must_refuse

    gaps = []
    for name, own in _by_device(results, devices).items():
        gradients = list(filter(is_gradient, own))
        if not _all_skipped(own) and _all_skipped(gradients):
            why = _why(gradients) if gradients else f"there is no call of a gradient of {op}"
            gaps.append(f"any gradient on {name} ({why})")
    return gaps


def missed_forward_calls(results: Sequence[Result], devices: Iterable[str], op: str) -> list[str]:
    """For one call with `--grad`: the devices that checked its gradient, and not the call."""
    return [
        f"{op} on {name} ({result.reason})"
        for name, own in _by_device(results, devices).items()
        for result in own
        if result.op == op and result.status == "skipped" and not _all_skipped(own)
    ]


class OneSidedKernels:
    """Finds the kernels that only one has, of a device and the kernel file that it is held against.

    Those are two versions of one port, so a kernel that just one has was lost or misnamed.
    """

    def __init__(self, against: Device | None) -> None:
        self._against = against if isinstance(against, KernelFileDevice) else None
        self.found: dict[tuple[str, str], str | None] = {}
        """By kernel and device. None once both sides have run the kernel."""

    def see(self, case: Case, device: Device, result: Result) -> None:
        if self._against is None or case.error is not None or case.call.mapping is None:
            return
        key = case.call.kernel.name, device.name
        if result.status != "skipped":
            self.found[key] = None
        elif key not in self.found:
            ours, theirs = (_why_unsupported(side, case) for side in (device, self._against))
            if not (ours and theirs):
                self.found[key] = ours or theirs

    def gaps(self) -> list[str]:
        return one_sided_text(self.found)


def one_sided_text(found: Mapping[tuple[str, str], str | None]) -> list[str]:
    return [f"{kernel} on {name} ({why})" for (kernel, name), why in found.items() if why]


def _why_unsupported(device: Device, case: Case) -> str | None:
    try:
        run_isolated(device, case.call, None)
    except (InputError, KernelError) as error:
        return str(error) if isinstance(error, UnsupportedError) else None
    return None


def _by_device(results: Sequence[Result], devices: Iterable[str]) -> dict[str, list[Result]]:
    """Each one's valid calls, or else its invalid ones. As the yardstick, `ref` is left out."""
    is_yardstick = any(r.against == "ref" and r.status != "skipped" for r in results)
    by_device = {}
    for name in devices:
        own = [result for result in results if result.device == name]
        if not (name == "ref" and is_yardstick):
            by_device[name] = [result for result in own if not result.must_refuse] or own
    return by_device


def _all_skipped(results: Iterable[Result]) -> bool:
    return all(result.status == "skipped" for result in results)


def _why(skipped: Iterable[Result]) -> str | None:
    """The commonest reason, though one that names a likely slip comes before it."""
    reasons = [reason for reason, _ in Counter(r.reason for r in skipped).most_common()]
    return next((reason for reason in reasons if "did you mean" in str(reason)), reasons[0])
