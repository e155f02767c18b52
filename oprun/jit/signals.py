"""Short waits without sleeping, because waking a thread can take as long as a whole call."""

from llvmlite import ir
from numba import types

from oprun.jit import machine
from oprun.jit.compiler import kernel
from oprun.jit.primitives import I32, Emitter, Value, primitive
from oprun.jit.values import Pointer

PATIENCE = 3000
"""Looks at a signal before giving up: a tenth or two of a millisecond."""


@primitive
def _look(e: Emitter, signal: Value) -> Value:
    # A pause leaves the core to any other thread that shares it.
    if machine.is_x86():
        e.call("x86.sse2.pause", [], ir.VoidType())
    elif machine.is_arm():
        e.call("aarch64.isb", [], ir.VoidType(), I32(15))
    return Value(types.int64, e.builder.load_atomic(signal.ir, "monotonic", align=8))


@kernel
def set_and_wait(flag: Pointer, signal: Pointer, old: int) -> None:
    """Set `flag`, and spin for a while or until `signal` is no longer `old`.

    Both happen with the GIL released, so a thread that sees the flag can take the GIL at once.
    """
    flag[0] = 1
    for _ in range(PATIENCE):
        if _look(signal) != old:
            break
