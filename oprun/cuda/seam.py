"""The few things that differ between a real card and the host shim of the tests."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence

from oprun.core.errors import KernelCrashError, UnsupportedError
from oprun.core.tensors import Array
from oprun.cuda.template import Instance


class CardSpoiledError(KernelCrashError):
    """After a fault such as an illegal address, CUDA refuses all further work in this process."""


class Backend(ABC):
    """Checks nothing: `Card` does that, once for all backends. Failures are `KernelError`s."""

    description: str
    multiprocessors: int

    @abstractmethod
    def allocate(self, nbytes: int) -> tuple[int, object]:
        """An address, and the object whose life is that of the memory."""

    @abstractmethod
    def upload(self, address: int, source: Array) -> None: ...

    @abstractmethod
    def download(self, destination: Array, address: int) -> None:
        """Waits for everything before it, and so raises the faults of earlier launches."""

    @abstractmethod
    def fill(self, address: int, byte: int, nbytes: int) -> None: ...

    @abstractmethod
    def copy(self, destination: int, source: int, nbytes: int) -> None: ...

    def prepare(self, instances: Collection[Instance]) -> None:  # noqa: B027 (only a hint)
        """These are about to be launched, and may be compiled side by side."""

    @abstractmethod
    def launch(
        self, instance: Instance, blocks: int, threads: int, arguments: Sequence[Array]
    ) -> None:
        """Each argument is an array of one element, with the bytes of its parameter."""

    def time(self, work: Callable[[], None], repeats: int) -> float:
        """The seconds that the card spends on one call of `work`, starting with a cold cache."""
        raise UnsupportedError(f"{self.description} is not a card, and has no timings")


class Rehearsal(Backend):
    """Does nothing but note the launches, to learn what a call would need."""

    description = "a rehearsal"

    def __init__(self, multiprocessors: int) -> None:
        self.multiprocessors = multiprocessors
        self.launches: list[tuple[Instance, int, int, Sequence[Array]]] = []

    def allocate(self, nbytes: int) -> tuple[int, object]:
        return 0, None

    def upload(self, address: int, source: Array) -> None: ...

    def download(self, destination: Array, address: int) -> None: ...

    def fill(self, address: int, byte: int, nbytes: int) -> None: ...

    def copy(self, destination: int, source: int, nbytes: int) -> None: ...

    def launch(
        self, instance: Instance, blocks: int, threads: int, arguments: Sequence[Array]
    ) -> None:
        self.launches.append((instance, blocks, threads, arguments))
