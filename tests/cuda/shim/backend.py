"""The seam on the host shim."""

import ctypes

from oprun.core.errors import KernelError
from oprun.cuda.seam import Backend

from .build import library, runtime


class Memory:
    def __init__(self, nbytes):
        self._free = runtime().shim_free
        self.address = runtime().shim_allocate(ctypes.c_size_t(nbytes))
        if self.address is None:
            raise KernelError(f"the shim cannot map {nbytes} bytes")

    def __del__(self):
        if self.address is not None:
            self._free(ctypes.c_void_p(self.address))


class ShimBackend(Backend):
    description = "the host shim"
    multiprocessors = 2

    def __init__(self, last_blocks=None):
        """With `last_blocks`, only so many run, at the end of each grid."""
        runtime().shim_allocate.restype = ctypes.c_void_p
        runtime().shim_launch.restype = ctypes.c_char_p
        self.last_blocks = last_blocks
        self.launched = set()
        self.reversed = False
        """The order of blocks, warps and lanes. It turns around from one call to the next."""
        self._last_order = True

    def allocate(self, nbytes):
        memory = Memory(nbytes)
        return memory.address, memory

    def upload(self, address, source):
        ctypes.memmove(address, source.ctypes.data, source.nbytes)
        runtime().shim_protect(ctypes.c_void_p(address))

    def download(self, destination, address):
        ctypes.memmove(destination.ctypes.data, address, destination.nbytes)
        self.reversed = not self._last_order

    def fill(self, address, byte, nbytes):
        ctypes.memset(address, byte, nbytes)

    def copy(self, destination, source, nbytes):
        ctypes.memmove(destination, source, nbytes)

    def launch(self, instance, blocks, threads, arguments):
        kernels = library(instance.template)
        pointers = (ctypes.c_void_p * len(arguments))(*(a.ctypes.data for a in arguments))
        first = max(blocks - (self.last_blocks or blocks), 0)
        self.launched.add(instance)
        self._last_order = self.reversed
        fault = runtime().shim_launch(
            kernels.entries[instance],
            pointers,
            kernels.shared_anchor(),
            first,
            blocks,
            threads,
            ctypes.c_bool(self.reversed),
        )
        if fault:
            raise KernelError(f"{instance}, {fault.decode()}")
