"""What every device offers, and what oprun's own three have in common."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import ClassVar, Self, TypeAlias

import numpy as np

from oprun import catalog
from oprun.environment import available_cores
from oprun.errors import InputError, UnsupportedError
from oprun.kernel import BadValuesError, Call, Implementation, Kernel
from oprun.mapping import LegacyCall, Rule, checked_call
from oprun.tensors import Array, DType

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

    remarks: tuple[str, ...] = ()
    """What the device noticed in its last run that may explain a mismatch."""

    @abstractmethod
    def run(self, legacy: LegacyCall, fill: int | None = None) -> dict[str, Array]:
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

    def undefined_outputs(self, legacy: LegacyCall) -> tuple[str, ...]:
        """Slots that this device is known to leave without content."""
        return ()

    def stopwatch(self, legacy: LegacyCall) -> Stopwatch:
        """All that `oprun.run` does once it has the device."""
        op, inputs, attrs = legacy
        return wall_clock(lambda: self.run(checked_call(op, inputs, attrs)))

    def come_to_rest(self) -> None:  # noqa: B027 (oprun's own spin only briefly)
        """Wait for idle threads to stop spinning, as they would slow whoever is timed next."""

    def copy_stopwatch(self, nbytes: int) -> Stopwatch | None:
        """A plain copy that reads and writes `nbytes` in all. None if `cpu`'s stands for it."""
        return None

    def warm_up(self, calls: Iterable[LegacyCall]) -> None:  # noqa: B027 (only a hint)
        """These calls, valid or not, are about to be run. Lazy: ignoring them costs nothing."""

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


class OwnDevice(Device):
    """A device whose kernels are in ops/."""

    module: ClassVar[str]
    """The file of each family that holds them."""

    judges_bad_calls = True

    @classmethod
    def dtypes(cls, kernel: Kernel) -> tuple[DType, ...]:
        return catalog.dtypes(kernel, cls.module)

    def implementation(self, call: Call) -> Implementation:
        found = catalog.implementation(call.kernel, self.module)
        if found is None:
            having = [name for name, kernel in catalog.kernels().items() if self.dtypes(kernel)]
            raise UnsupportedError(
                f"{self.name} has no {call.kernel.name} kernel; it has {', '.join(having)}"
            )
        if found.dtypes is not None and call.dtype not in found.dtypes:
            raise UnsupportedError(
                f"{self.name} has no {call.kernel.name} kernel for {call.dtype}; "
                f"it takes {', '.join(dtype.name for dtype in found.dtypes)}"
            )
        return found

    def run(self, legacy: LegacyCall, fill: int | None = None) -> dict[str, Array]:
        return self.run_translated(*catalog.translate(legacy, check_values=False), fill)

    def run_translated(self, rule: Rule, call: Call, fill: int | None) -> dict[str, Array]:
        try:
            return rule.to_legacy(self._run_bound(call, fill))
        except InputError as error:
            raise rule.explain(error) from None

    def _run_bound(self, call: Call, fill: int | None) -> Mapping[str, Array]:
        implementation = self.implementation(call)
        if not (implementation.checks_values and call.has_work):
            call.check_values()
        if not call.has_work:
            return {name: np.empty(*meta) for name, meta in call.outputs.items()}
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
