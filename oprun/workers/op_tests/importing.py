"""Imports a test file, with stand-ins for what it imports and cannot have."""

from __future__ import annotations

import builtins
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from . import op_test
from .stand_ins import Absent, Lent, MissingModuleError

_HARNESS = ("op_test", "eager_op_test")
_RUNS_OPS = "testsuite"
"""Tests use it only to prepare for numeric gradients."""
_NUMPY_1 = {"product": np.prod, "float_": np.float64, "NaN": np.nan, "Inf": np.inf}
"""Names that tests use, and that NumPy 2 dropped."""
_real_import = builtins.__import__


def load(path: Path, folders: list[str], paddle: Any) -> ModuleType:
    """Once for a process. The file can import from its own folder, and then from `folders`."""
    sys.dont_write_bytecode = True
    sys.argv = [str(path)]
    vars(np).update({**_NUMPY_1, **vars(np)})
    installed = tuple({entry for entry in sys.path if entry.endswith("-packages")})
    installed += (str(Path(importlib.__file__).parent.parent), str(Path(__file__).parent))
    sys.path[:0] = [str(path.parent), *folders]

    def for_tests(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        importer = (globals or {}).get("__file__")
        # Libraries must still be able to find that an optional module is missing.
        if not importer or (importer != str(path) and importer.startswith(installed)):
            return _real_import(name, globals, locals, fromlist, level)
        if name.rpartition(".")[2] in _HARNESS:
            return op_test if fromlist or "." not in name else _Package(name)
        if fromlist and set(fromlist) <= set(_HARNESS):
            return _Package(name)
        absent = Absent(name if fromlist else name.partition(".")[0])
        is_paddle = name.partition(".")[0] == "paddle" and not level
        if (is_paddle and paddle is None) or name.rpartition(".")[2] == _RUNS_OPS:
            return absent
        # Tests add "../legacy_test" to the path, and count on being run from their own folder.
        sys.path[:] = [str(path.parent / entry) for entry in sys.path]
        try:
            module = _real_import(name, globals, locals, fromlist, 0 if name else level)
        except (ImportError, MissingModuleError):
            return Lent(paddle, paddle.CPUPlace) if is_paddle and not fromlist else absent
        return Lent(module, paddle.CPUPlace) if is_paddle else module

    builtins.__import__ = for_tests
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    op_test.seed()
    spec.loader.exec_module(module)
    return module


class _Package(Absent):
    """One that holds the harness, such as `tests`."""

    def __getattr__(self, name: str) -> Any:
        return op_test if name in _HARNESS else self
