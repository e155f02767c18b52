"""What every device offers, and what oprun's tuned ones have in common."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeAlias

from oprun import catalog
from oprun.core.call import Call
from oprun.core.errors import InputError, UnsupportedError
from oprun.core.kernel import BadValuesError, Implementation, Kernel
from oprun.core.tensors import Array
from oprun.environment import available_cores

Stopwatch: TypeAlias = Callable[[int], float]
"""Makes a prepared call so many times, and returns the seconds for one."""


@dataclass(frozen=True)
class Settings:
    threads: int | None = None
    """CPU threads; None for one on each core that this process may use."""
    timeout: float = 30.0
    """Seconds that a call may take in a child process."""
    on_compile: Callable[[str | None], None] | None = None
    """Told what is being compiled, and then None when that is done."""
    streams_stderr: bool = False
    """Whether a child's standard error appears on ours as it is written."""

    @property
    def thread_count(self) -> int:
        return self.threads or available_cores()


class Device(ABC):
    name: str
    """As the user typed it."""

    paddle_release: str | None = None
    """The Paddle release whose CPU kernels this device runs or imitates."""

    on_card = False
    """Whether the stopwatch times a GPU by events, with the data already on it."""

    fills: tuple[int | None, ...] = (0xFF, 0x5A)
    """A check runs a call once with each of these, so that no unwritten output can pass."""

    judges_bad_calls = False
    """Whether this device's refusing an invalid call says anything about the device."""

    validates = True
    """Whether it looks at a call before it runs it."""

    remarks: tuple[str, ...] = ()
    """What the device noticed in its last run that may explain a mismatch."""

    @abstractmethod
    def run(self, call: Call, fill: int | None = None) -> dict[str, Array]:
        """The outputs by legacy slot. Their memory starts out as the byte `fill`, if one is given.

        Raises `InputError` to refuse the call, `UnsupportedError` to skip it, and `KernelError`
        if the kernel failed.
        """

    @abstractmethod
    def describe(self) -> str:
        """What really runs: the library and its version, the card."""

    @property
    def identity(self) -> str:
        """Equal for two names of the same device."""
        return self.name

    def offers(self, kernel: Kernel) -> bool:
        """False if it is sure to skip every call of the kernel."""
        return True

    def dtypes(self, op: str) -> Collection[str] | None:
        """The names of those in which it has the op. None if only a call can tell."""
        return None

    def forget(self) -> None:  # noqa: B027 (only a child can be made to)
        """Lose whatever earlier calls have left behind."""

    def undefined_outputs(self, call: Call) -> tuple[str, ...]:
        """Slots that this device is known to leave without content."""
        return ()

    def stopwatch(self, call: Call) -> Stopwatch:
        """All that `oprun.run` does once it has the device."""
        given = call.op, call.inputs, call.attrs, call.lod or None
        return wall_clock(lambda: self.run(catalog.bind_given(*given)))

    def come_to_rest(self) -> None:  # noqa: B027 (oprun's own spin only briefly)
        """Wait for idle threads to stop spinning, as they would slow whoever is timed next."""

    def copy_stopwatch(self, nbytes: int) -> Stopwatch | None:
        """A plain copy that reads and writes `nbytes` in all. None if `cpu`'s stands for it."""
        return None

    def warm_up(self, calls: Iterable[Call]) -> None:  # noqa: B027 (only a hint)
        """These calls, valid or not, are about to be run. Lazy: ignoring them costs nothing.

        They come last first, so a device that works through them meanwhile repeats no work.
        """

    def close(self) -> None:  # noqa: B027 (most devices hold nothing)
        """Release whatever the device holds."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def wall_clock(work: Callable[[], object]) -> Stopwatch:
    def measure(repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        return (time.perf_counter() - start) / repeats

    return measure


def by_legacy_slot(call: Call, outputs: Mapping[str, Any]) -> dict[str, Array]:
    """A kernel's outputs as `Device.run` returns them."""
    tensors = {name: x for name, x in outputs.items() if not name.endswith("_lod")}
    return call.signature.to_legacy(tensors)


class TunedDevice(Device):
    """A device whose kernels are in the tuned families of ops/."""

    module: ClassVar[str]
    """The module of each family that holds them."""

    judges_bad_calls = True

    def offers(self, kernel: Kernel) -> bool:
        return catalog.is_tuned(kernel)

    def dtypes(self, op: str) -> Collection[str]:
        return [dtype.name for dtype in catalog.dtypes(catalog.signature(op).kernel, self.module)]

    def implementation(self, call: Call) -> Implementation:
        found = catalog.implementation(call.kernel, self.module)
        if found is None:
            raise UnsupportedError(f"{self.name} has no {call.kernel.name} kernel; ref has one")
        if found.dtypes is not None and call.dtype not in found.dtypes:
            raise UnsupportedError(
                f"{self.name} has no {call.kernel.name} kernel for {call.dtype}; "
                f"it takes {', '.join(dtype.name for dtype in found.dtypes)}"
            )
        return found

    def run(self, call: Call, fill: int | None = None) -> dict[str, Array]:
        try:
            return call.signature.to_legacy(self._checked(call, fill))
        except InputError as error:
            raise call.signature.explain(error) from None

    def _checked(self, call: Call, fill: int | None) -> Mapping[str, Array]:
        implementation = self.implementation(call)
        if not (call.has_work and implementation.checks_values):
            call.check_values()
        if not call.has_work:
            return call.compute()
        try:
            return self.compute(call, implementation, fill)
        except BadValuesError:
            call.check_values()
            raise

    @abstractmethod
    def compute(
        self, call: Call, implementation: Implementation, fill: int | None
    ) -> Mapping[str, Array]:
        """The outputs by kernel name, for a valid call with something to write."""
