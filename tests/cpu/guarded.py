"""Arrays next to memory that may not be touched, so that a stray access ends the process."""

import ctypes
import mmap
from unittest import mock

import numpy as np

from oprun.devices import cpu, cpu_routines

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


def guarded(meta, at_end):
    """An unset array that starts right after a forbidden page, or ends right before one."""
    page = mmap.PAGESIZE
    room = -(-meta.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for offset in (0, page + room):
        assert _mprotect(memory.ctypes.data + offset, page, 0) == 0
    start = page + room - meta.nbytes if at_end else page
    return memory[start : start + meta.nbytes].view(meta.dtype).reshape(meta.shape)


class GuardedCpu(cpu.Cpu):
    """A check runs twice: once with every tensor's start guarded, and once with its end."""

    def run(self, call, fill=None):
        at_end = fill == self.fills[0]
        inputs = {name: guarded(array, at_end) for name, array in call.inputs.items()}
        for name, array in inputs.items():
            array[...] = call.inputs[name]
        with mock.patch.object(cpu_routines, "allocate", lambda meta: guarded(meta, at_end)):
            return super().run(call.replace(inputs=inputs), fill)
