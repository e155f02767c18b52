"""A card as the ops see it. Every launch is checked here, above the seam."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from oprun.core.tensors import Array, DType, Shape, as_tensor
from oprun.cuda.buffer import Buffer
from oprun.cuda.parameters import LaunchError
from oprun.cuda.seam import Backend
from oprun.cuda.template import Instance

WARP = 32
MAX_THREADS = 1024
PACK_BYTES = 16


@dataclass(frozen=True, eq=False)
class Threshold:
    """A size at which a launch takes another path."""

    value: int
    lowered: int
    """A value that sends tiny calls down the other path, for checking it."""


MAX_BLOCKS = Threshold(2**31 - 1, lowered=2)
# Half of the range, so that a loop's last step cannot overflow.
MAX_INT32_SIZE = Threshold(2**30, lowered=0)


def power_of_two(at_most: int) -> int:
    """The largest one up to `at_most`, and at least 1."""
    return 1 << max(at_most.bit_length() - 1, 0)


def pack_length(dtype: DType, *lengths: int) -> int:
    """The elements in 16 bytes if every length is a multiple of that, or else 1."""
    full = PACK_BYTES // dtype.itemsize
    return 1 if any(length % full for length in lengths) else full


@dataclass
class Card:
    """Collects the steps of one call. `run` carries them out, as often as a benchmark likes."""

    backend: Backend
    thresholds: Mapping[Threshold, int] = field(default_factory=dict)
    """Replace the values that they were declared with."""
    poison: int | None = None
    """The byte that new memory is filled with, so that stale contents cannot pass as a result."""
    _steps: list[Callable[[], None]] = field(default_factory=list, init=False)
    _buffers: list[Buffer] = field(default_factory=list, init=False)

    @property
    def multiprocessors(self) -> int:
        return self.backend.multiprocessors

    def limit(self, threshold: Threshold) -> int:
        return self.thresholds.get(threshold, threshold.value)

    def index_type(self, *sizes: int) -> DType:
        """int32 if offsets up to these sizes fit it with room to spare, or else int64."""
        return np.dtype(np.int32 if max(sizes) <= self.limit(MAX_INT32_SIZE) else np.int64)

    def empty(self, shape: Shape, dtype: DType) -> Buffer:
        """An output or a workspace, with undefined contents."""
        buffer = self._allocate(shape, dtype, writable=True)
        if self.poison is not None and buffer.nbytes:
            self.backend.fill(buffer.address, self.poison, buffer.nbytes)
        return buffer

    def upload(self, array: Array) -> Buffer:
        """A read-only copy, made at once: it is no step of the call, and is not timed."""
        array = as_tensor(array)
        buffer = self._allocate(array.shape, array.dtype, writable=False)
        if buffer.nbytes:
            self.backend.upload(buffer.address, array)
        return buffer

    def _allocate(self, shape: Shape, dtype: DType, *, writable: bool) -> Buffer:
        """It lives as long as the steps do. An empty one is a null pointer."""
        nbytes = math.prod(shape) * dtype.itemsize
        address, owner = self.backend.allocate(nbytes) if nbytes else (0, None)
        self._buffers.append(Buffer(shape, dtype, address, owner, writable))
        return self._buffers[-1]

    def download(self, buffer: Buffer) -> Array:
        array = np.empty(buffer.shape, buffer.dtype)
        if array.nbytes:
            self.backend.download(array, buffer.address)
        return array

    def fill(self, buffer: Buffer, byte: int) -> None:
        """Set every byte: 0 gives zeros in any dtype, and 0xFF gives -1 in signed integers."""
        if not buffer.writable:
            raise LaunchError("an input cannot be filled")
        if buffer.nbytes:
            self._add(self.backend.fill, buffer.address, byte, buffer.nbytes)

    def copy(self, destination: Buffer, source: Buffer) -> None:
        if destination.nbytes != source.nbytes or not destination.writable:
            raise LaunchError(f"cannot copy {source} to {destination}")
        if source.nbytes:
            self._add(self.backend.copy, destination.address, source.address, source.nbytes)

    def launch(
        self, instance: Instance, blocks: int, threads: int, *arguments: object, loops: bool = False
    ) -> None:
        """A kernel that `loops` over its grid may get fewer blocks. With none, nothing runs.

        Few do: the compiler keeps in registers whatever it can hoist out of such a loop.
        """
        grid = min(blocks, self.limit(MAX_BLOCKS)) if loops else blocks
        if not 0 <= grid <= MAX_BLOCKS.value or threads % WARP or not 0 < threads <= MAX_THREADS:
            raise LaunchError(f"{instance} cannot run as {blocks} blocks of {threads} threads")
        if threads > (bound := instance.template.launch_bound or MAX_THREADS):
            raise LaunchError(
                f"{instance} cannot run with {threads} threads: its __launch_bounds__ allow {bound}"
            )
        packed = instance.pack(arguments)
        if grid:
            self._add(self.backend.launch, instance, grid, threads, packed)

    def _add(self, step: Callable[..., None], *arguments: object) -> None:
        self._steps.append(functools.partial(step, *arguments))

    def run(self) -> None:
        for step in self._steps:
            step()
