"""Compiled kernels on disk.

Numba's own cache misses edits to a helper in another file, and its index can be corrupted by two
processes. Here each kernel is one file, named by a digest of all that went into it.
"""

import hashlib
import inspect
import marshal
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import serialize
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from oprun.files.cache import cache_folder, read_entry, write_entry
from oprun.jit import machine

_LIBRARIES = ("numba.", "numpy.", "llvmlite.")
_VERSIONS = (sys.version, numba.__version__, llvmlite.__version__)
# Operators and types shape a kernel without being named in it. Read now, as they are imported.
_TOOLKIT = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
).hexdigest()


def path_for(function: Callable[..., Any], signature: tuple[Any, ...]) -> Path:
    code = [*_reachable(function, set()), *_field_names(signature)]
    ingredients = (_VERSIONS, _TOOLKIT, machine.identity(), function.__module__, code, signature)
    digest = hashlib.sha256(repr(ingredients).encode()).hexdigest()
    return cache_folder() / "cpu" / f"{function.__name__.strip('_')}-{digest[:32]}"


def read(path: Path) -> Any:
    """The compiled kernel, or None if the file is missing or damaged."""
    if (payload := read_entry(path)) is None:
        return None
    # Code that can raise links against Numba's run-time library.
    rtsys.initialize(cpu_target.target_context)
    # Numba's format. The file holds machine code, so it is trusted like the installation itself.
    return CompileResult._rebuild(cpu_target.target_context, *pickle.loads(payload))


def write(path: Path, compiled: Any) -> None:
    write_entry(path, serialize.dumps(compiled._reduce()))


def _reachable(value: Any, seen: set[object]) -> Iterator[object]:
    """The code of a function and of all that it calls, and the constants that they name.

    It comes from memory: a file may have changed since this process imported it.
    """
    value = inspect.unwrap(value)
    if not inspect.isfunction(value) or value in seen or value.__module__.startswith(_LIBRARIES):
        return
    seen.add(value)
    yield marshal.dumps(value.__code__, 2)  # Later versions depend on reference counts.
    for name in _names(value.__code__):
        used = value.__globals__.get(name)
        if isinstance(used, int | float | tuple):
            yield name, used
        elif inspect.isclass(used) and issubclass(used, tuple):
            yield name, getattr(used, "_fields", None)
        yield from _reachable(used, seen)


def _field_names(kinds: Iterable[Any]) -> Iterator[object]:
    """The name of a NamedTuple's type leaves them out, though their order shapes the code."""
    for kind in kinds:
        if isinstance(kind, numba.types.BaseNamedTuple):
            yield kind.fields
            yield from _field_names(kind)


def _names(code: Any) -> Iterator[str]:
    yield from code.co_names
    for nested in filter(inspect.iscode, code.co_consts):
        yield from _names(nested)
