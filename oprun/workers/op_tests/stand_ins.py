"""What a test file gets for Paddle, and for any other module that is not installed."""

from __future__ import annotations

import contextlib
import enum
import inspect
import math
import types
from typing import Any, Callable, NoReturn

import numpy as np

NEWEST = 99_999
"""Any version that a test asks for, so that it skips nothing."""

_NUMBERS = {
    ("BOOL", "bool"): 0,
    ("INT16", "int16"): 1,
    ("INT32", "int32"): 2,
    ("INT64", "int64"): 3,
    ("FP16", "FLOAT16", "float16"): 4,
    ("FP32", "FLOAT32", "float32"): 5,
    ("FP64", "FLOAT64", "float64"): 6,
    ("LOD_TENSOR", "DENSE_TENSOR"): 7,
    ("UINT8", "uint8"): 20,
    ("INT8", "int8"): 21,
    ("BF16", "BFLOAT16", "bfloat16", "uint16"): 22,
    ("COMPLEX64", "complex64"): 23,
    ("COMPLEX128", "complex128"): 24,
}
_TYPES = {name: number for names, number in _NUMBERS.items() for name in names}
VarType: Any = enum.IntEnum("VarType", _TYPES)  # type: ignore[misc]


class MissingModuleError(Exception):
    """A test used a value that only the real module could have given."""


class Orphan:
    """The base of a class whose own base is in a module that is not installed."""

    missing: str


class Absent:
    """Can be called, indexed, entered and used as a decorator. It never passes for a value."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        known = _WITHOUT.get(self._name.partition(".")[0], {})
        return known[name] if name in known else Absent(f"{self._name}.{name}")

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        is_decorated = len(arguments) == 1 and not keywords
        if is_decorated and (inspect.isfunction(arguments[0]) or inspect.isclass(arguments[0])):
            return arguments[0]
        return self

    def __getitem__(self, key: object) -> Absent:
        return self

    def __enter__(self) -> Absent:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def __bool__(self) -> bool:
        return False

    def __instancecheck__(self, instance: object) -> bool:
        return False

    def __int__(self) -> int:
        return NEWEST if "version" in self._name else self.refuse()

    def __mro_entries__(self, bases: object) -> tuple[type, ...]:
        return (type("Orphan", (Orphan,), {"missing": self._name}),)

    def refuse(self, *_: object, **__: object) -> NoReturn:
        raise MissingModuleError(self._name)

    __array__ = __iter__ = __len__ = __float__ = __neg__ = __lt__ = __le__ = __gt__ = refuse
    __ge__ = __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = refuse
    __truediv__ = __rtruediv__ = refuse


class Lent:
    """A module of the real Paddle, which claims to have whatever device a test asks for."""

    def __init__(self, module: types.ModuleType, cpu: Callable[[], object]) -> None:
        self._module, self._cpu = module, cpu

    def __getattr__(self, name: str) -> Any:
        if name in _ANY_DEVICE:
            return _ANY_DEVICE[name]
        if name.endswith("Place") and name not in ("Place", "CPUPlace"):
            return type(name, (), {"__new__": lambda *_: self._cpu()})
        if not (name.startswith("__") or hasattr(self._module, name)):
            return Absent(f"{self._module.__name__}.{name}")
        found = getattr(self._module, name)
        return Lent(found, self._cpu) if isinstance(found, types.ModuleType) else found


def _answering(answer: object) -> Callable[..., object]:
    return lambda *_, **__: answer


def _var_type(dtype: Any) -> Any:
    if isinstance(dtype, VarType):
        return dtype
    return VarType[dtype if isinstance(dtype, str) and dtype in _TYPES else np.dtype(dtype).name]


_ANY_DEVICE: dict[str, Any] = {
    "is_compiled_with_cuda": _answering(True),
    "is_compiled_with_custom_device": _answering(True),
    "is_compiled_with_cudnn_frontend": _answering(True),
    "is_float16_supported": _answering(True),
    "is_bfloat16_supported": _answering(True),
    "supports_bfloat16": _answering(True),
    "op_support_gpu": _answering(True),
    "cudnn_version": _answering(NEWEST),
    "get_device_capability": _answering((NEWEST, 0)),
    "set_device": _answering(None),
}
_WITHOUT: dict[str, dict[str, Any]] = {
    "paddle": {
        **_ANY_DEVICE,
        **{name: VarType[name] for name in _TYPES if name.islower()},
        "VarType": VarType,
        "signature_safe_contextmanager": contextlib.contextmanager,
        "DataType": VarType,
        "convert_np_dtype_to_dtype_": _var_type,
    },
    "scipy": {
        "erf": np.vectorize(math.erf, otypes=[float]),
        "expit": lambda x: 1 / (1 + np.exp(-x)),
    },
}
"""The little of each module that tests need in order to state a call and its result."""
