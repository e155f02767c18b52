"""Turns Python functions into machine code, once for each combination of argument types."""

import contextlib
import gc
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba import types
from numba.core.compiler_lock import global_compiler_lock

from oprun.jit import cache, settings
from oprun.jit.handoff import Orders
from oprun.jit.pipeline import Pipeline
from oprun.jit.values import PointerType
from oprun.jit.work import WorkType

Function = TypeVar("Function", bound=Callable[..., Any])

# No reference counting and no check for division by zero: each costs compile time and branches.
_OPTIONS = {
    "_nrt": False,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "pipeline_class": Pipeline,
}


class Const(int):
    """An argument that is compiled into the kernel, so each value costs a compilation."""


class Jitted:
    """A function that runs as machine code, without the GIL.

    It takes C-ordered arrays of any rank, which it sees as `Pointer`s, and Python numbers, `Const`s
    and None. It also takes a NamedTuple of them, whose fields must always have the same types.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._compiled: dict[tuple[object, ...], Any] = {}

    def __call__(self, *arguments: object) -> Any:
        return self.compiled_for(arguments)(*arguments)

    def compiled_for(self, arguments: Sequence[Any]) -> Callable[..., Any]:
        key = tuple(
            [
                value.dtype
                if (kind := type(value)) is np.ndarray
                else value
                if kind is Const
                else kind
                for value in arguments
            ]
        )
        if key not in self._compiled:
            with global_compiler_lock, _interrupts_deferred():
                if key not in self._compiled:
                    self._compiled[key] = self._build(tuple(map(_type_of, arguments)))
        entry_point: Callable[..., Any] = self._compiled[key].entry_point
        return entry_point

    def _build(self, signature: tuple[Any, ...]) -> Any:
        path = cache.path_for(self.function, signature)
        if (cached := cache.read(path)) is not None:
            return cached
        report = settings.current.get().on_compile or (lambda _: None)
        report(self.function.__name__.strip("_").replace("_", " "))
        collected = gc.isenabled()
        try:
            gc.disable()  # Its sweeps over Numba's many objects would take a tenth of the time.
            dispatcher = numba.njit(nogil=True, **_OPTIONS)(self.function)
            dispatcher.compile(signature)
            compiled = dispatcher.overloads[signature]
            cache.write(path, compiled)
        finally:
            if collected:
                gc.enable()
            report(None)
        return compiled


@contextlib.contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """LLVM calls back into Python, where Ctrl-C would be lost and leave a kernel half built."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    frames = []
    signal.signal(signal.SIGINT, lambda _, frame: frames.append(frame))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if frames:
            handler(signal.SIGINT, frames[0])


def _type_of(value: Any) -> Any:
    if isinstance(value, Orders):
        return WorkType()
    if isinstance(value, np.ndarray):
        if type(value) is not np.ndarray:
            raise TypeError(f"a kernel takes plain arrays, not {type(value).__name__}")
        return PointerType(value.dtype)
    if isinstance(value, Const):
        return types.IntegerLiteral(int(value))
    if isinstance(value, tuple):
        if type(value) is tuple:
            raise TypeError("a kernel takes a NamedTuple, whose length is fixed, not a tuple")
        return types.BaseTuple.from_types(list(map(_type_of, value)), type(value))
    return numba.typeof(value)


def kernel(function: Callable[..., Any]) -> Jitted:
    """Marks a function that Python calls. It is compiled on first use, and cached on disk."""
    if function.__closure__:
        raise TypeError("the cache cannot tell closures apart; pass a Const instead")
    return Jitted(function)


def helper(function: Function) -> Function:
    """Marks a function that only kernels call. It is inlined, and constants stay constant."""
    return cast(
        Function, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
    )


if hasattr(os, "register_at_fork"):
    # A child must not inherit the lock from a thread that it does not have.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )
