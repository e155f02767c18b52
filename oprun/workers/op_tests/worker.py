"""Finds a file's OpTest classes, runs their tests, and sends what those would have checked."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import itertools
import sys
import traceback
import unittest
import warnings
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ..serving import RefusedError
from . import importing, op_test
from .stand_ins import Absent, MissingModuleError, Orphan


class OpTests:
    """A process serves one file."""

    def __init__(self, folders: list[str]) -> None:
        warnings.simplefilter("ignore")
        self._folders = folders
        self._module: ModuleType | None = None
        self._paddle: Any = None
        self._declared: dict[str, Any] = {}
        if importlib.util.find_spec("paddle") is not None:
            real = importlib.import_module("paddle")
            registry = importlib.import_module("..paddle_registry", __package__)
            self._paddle = real
            if not hasattr(real, "CPUPlace"):
                real.CPUPlace = registry.fluid.CPUPlace  # type: ignore[attr-defined]
            self._declared = registry.fluid.framework.OpProtoHolder.instance().op_proto_map

    def introduce(self) -> str | None:
        return None if self._paddle is None else str(self._paddle.__version__)

    def classes(self, path: str) -> dict[str, list[str]]:
        """The file's own: those that are or may be OpTests, and its other test classes."""
        module = self._loaded(path)
        found: dict[str, list[str]] = {"op_tests": [], "others": []}
        for name, value in vars(module).items():
            if not inspect.isclass(value) or _is_imported(name, value, module):
                continue
            if issubclass(value, Orphan):
                is_layer = value.missing.startswith("paddle.") and "OpTest" not in value.missing
                found["op_tests"] += [] if is_layer else [name]
            elif issubclass(value, op_test.OpTest):
                found["op_tests"] += [name] if _tests(value) else []
            elif issubclass(value, unittest.TestCase):
                found["others"].append(name)
        return found

    def checks(self, path: str, name: str) -> dict[str, Any]:
        """What the class's tests would check, and why any of them did not get to its end."""
        test_class = getattr(self._loaded(path), name)
        if issubclass(test_class, Orphan):
            raise RefusedError(f"its base, {test_class.missing}, cannot be imported")
        found, problems = [], {}
        for method in _tests(test_class):
            op_test.checks.clear()
            try:
                try:
                    self._run(test_class, method)
                finally:
                    found += [self._plain(check) for check in op_test.checks]
            except Exception as error:
                problems[method] = self._reason(error)
        return {"checks": found, "problems": problems}

    def _loaded(self, path: str) -> ModuleType:
        if self._module is None:
            try:
                self._module = importing.load(Path(path), self._folders, self._paddle)
            except Exception as error:
                raise RefusedError(self._reason(error)) from None
        return self._module

    def _run(self, test_class: Any, method: str) -> None:
        """Each test starts from the same seeds, so a gradient is that of the forward case."""
        test = test_class(method)
        for part in (test_class, getattr(test, method)):
            if getattr(part, "__unittest_skip__", False):
                raise unittest.SkipTest(f"it is skipped: {part.__unittest_skip_why__}")
        op_test.seed()
        if hasattr(self._paddle, "seed"):
            self._paddle.seed(123)
        test_class.setUpClass()
        test.setUp()
        try:
            getattr(test, method)()
        finally:
            test.tearDown()

    def _reason(self, error: Exception) -> str:
        if isinstance(error, unittest.SkipTest):
            return str(error)
        if isinstance(error, MissingModuleError):
            name = str(error)
            if name.startswith("op_test."):
                return f"it needs {name}, which the stand-in for that module lacks"
            if name.startswith("paddle.") and self._paddle is not None:
                return f"it needs {name}, which Paddle {self.introduce()} lacks"
            return f"it needs {name}; give --python an interpreter that has it"
        reason = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        ours = (str(Path(__file__).parent), "<")
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [f for f in frames if not f.filename.startswith(ours)]
        tests = [f for f in theirs if Path(f.filename).parent == Path(theirs[0].filename).parent]
        return reason + "".join(f" ({Path(f.filename).name}, line {f.lineno})" for f in tests[-1:])

    def _plain(self, check: dict[str, Any]) -> dict[str, Any]:
        """As JSON and arrays."""
        inputs, outputs = _slots(check.pop("inputs")), _slots(check.pop("outputs"))
        gradients = {
            key: list(map(_array, found if isinstance(found, (list, tuple)) else [found]))
            for key in ("user_defined_grads", "user_defined_grad_outputs")
            for found in [check.pop(key, [])]
        }
        return {
            **_value(check),
            **gradients,
            "inputs": inputs.tensors,
            "lod": inputs.lod,
            "outputs": outputs.tensors,
            "input_names": inputs.names,
            "output_names": outputs.names,
            "differentiated": _value(check.get("output_names", [])),
            "declared": _declaration(self._declared.get(check["op"])),
        }


def _tests(test_class: type) -> list[str]:
    return list(unittest.TestLoader().getTestCaseNames(test_class))


def _is_imported(name: str, value: type, module: ModuleType) -> bool:
    """A class that another file's function made for this one is not."""
    home = sys.modules.get(value.__module__)
    return home is not module and getattr(home, value.__name__, None) is value


def _slots(given: dict[str, Any]) -> SimpleNamespace:
    """The tensors and their offsets as a case names them, and those names by the test's own."""
    found = SimpleNamespace(tensors={}, lod={}, names={})
    for slot, held in given.items():
        members = {slot: (slot, held)}
        if isinstance(held, list) and all(_is_named(each) for each in held):
            members = {f"{slot}.{place}": each for place, each in enumerate(held)}
        for name, (own, *rest) in members.items():
            tensor = rest[0] if len(rest) == 1 else tuple(rest)
            if isinstance(tensor, tuple) and len(tensor) == 2 and isinstance(tensor[1], list):
                tensor, lengths = tensor
                found.lod[name] = [[0, *itertools.accumulate(map(int, n))] for n in lengths]
            if tensor is not None:
                found.tensors[name], found.names[own] = _array(tensor), name
    return found


def _is_named(member: object) -> bool:
    return isinstance(member, (list, tuple)) and len(member) > 1 and isinstance(member[0], str)


def _array(value: Any) -> Any:
    if isinstance(value, Absent):
        value.refuse()
    array = np.asarray(value)
    if array.dtype.kind not in "biufc":
        raise unittest.SkipTest(f"it has a {type(value).__name__} that is no tensor of numbers")
    return array


def _value(value: Any) -> Any:
    if isinstance(value, Absent):
        value.refuse()
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(name): _value(each) for name, each in value.items() if each is not None}
    if isinstance(value, (list, tuple, set, range)):
        return [_value(each) for each in value]
    if value is None or isinstance(value, (bool, float, str)):
        return value
    if hasattr(value, "__int__") and not isinstance(value, (complex, type)):
        return int(value)  # also a VarType
    return {"unusable": type(value).__name__}  # Paddle passes over what the op does not declare


def _declaration(proto: Any) -> dict[str, Any] | None:
    return proto and {
        "inputs": [slot.name for slot in proto.inputs],
        "outputs": {slot.name: not slot.dispensable for slot in proto.outputs},
        "attrs": {attr.name: attr.type for attr in proto.attrs},
    }
