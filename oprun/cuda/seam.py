"""The few things that differ between a real card and the host shim of the tests."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from oprun.cuda.template import Instance
from oprun.tensors import Array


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

    @abstractmethod
    def launch(
        self, instance: Instance, blocks: int, threads: int, arguments: Sequence[Array]
    ) -> None:
        """Each argument is an array of one element, with the bytes of its parameter."""

    @abstractmethod
    def time(self, work: Callable[[], None], repeats: int) -> float:
        """The seconds that the card spends on one call of `work`, starting with a cold cache."""
