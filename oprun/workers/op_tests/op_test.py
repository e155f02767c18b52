"""What a test file gets for Paddle's `op_test`: an `OpTest` that notes its checks and runs none."""

from __future__ import annotations

import contextlib
import copy
import random
import unittest
from typing import Any, Callable

import numpy as np

from .stand_ins import Absent

_OUTPUT_ARGUMENTS = ("atol", "rtol", "no_check_set")
_GRAD_ARGUMENTS = (
    "inputs_to_check",
    "output_names",
    "no_grad_set",
    "numeric_grad_delta",
    "in_place",
    "max_relative_error",
    "user_defined_grads",
    "user_defined_grad_outputs",
)

_NUMERIC = Absent("op_test.get_numeric_gradient")

checks: list[dict[str, Any]] = []
"""The arguments of each check so far, with the call as the test had it then."""


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return Absent(f"op_test.{name}")


def seed() -> None:
    """With Paddle's own seeds, so that a test sees the values that it was tuned on."""
    np.random.seed(123)
    random.seed(124)


def convert_float_to_uint16(float_list: Any, data_format: str = "NCHW") -> Any:
    """bfloat16 bits, cut off and not rounded."""
    return np.asarray(np.array(float_list, np.float32).view(np.uint32) >> 16).astype(np.uint16)


def convert_uint16_to_float(in_list: Any) -> Any:
    return np.asarray(np.asarray(in_list).astype(np.uint32) << np.uint32(16)).view(np.float32)


def get_numeric_gradient(*_: object, **__: object) -> Absent:
    """Like a `check_grad` with no gradients of its own, this states no value for a case."""
    return _NUMERIC


def skip_check_grad_ci(reason: str | None = None) -> Callable[[Any], Any]:
    return lambda decorated: decorated


skip_check_inplace_ci = skip_check_grad_ci
paddle_static_guard = contextlib.nullcontext


def _sequences(lengths: list[list[int]], shape: Any) -> Any:
    values = np.random.uniform(0.1, 1, shape or (sum(lengths[0]), 10))
    return values.astype(np.float32), lengths


class OpTest(unittest.TestCase):
    op_type: str
    dtype: Any = None
    is_calc_ref = check_prim = check_prim_pir = check_pir_onednn = call_once = False

    @classmethod
    def setUpClass(cls) -> None:
        cls.dtype, cls.outputs = None, {}  # type: ignore[attr-defined]

    def check_output(self, *arguments: Any, **keywords: Any) -> None:
        self._note(dict(zip(_OUTPUT_ARGUMENTS, arguments), **keywords), _OUTPUT_ARGUMENTS)

    def check_output_with_place(self, place: object, *arguments: Any, **keywords: Any) -> None:
        OpTest.check_output(self, *arguments, **keywords)

    def check_grad(self, *arguments: Any, **keywords: Any) -> None:
        given = dict(zip(_GRAD_ARGUMENTS, arguments), **keywords)
        stated = given.get("user_defined_grads")
        if stated is not None and not any(each is _NUMERIC for each in stated):
            self._note(given, (*_GRAD_ARGUMENTS, "atol"))

    def check_grad_with_place(self, place: object, *arguments: Any, **keywords: Any) -> None:
        OpTest.check_grad(self, *arguments, **keywords)

    def check_output_customized(self, *_: object, **__: object) -> None:
        raise unittest.SkipTest("it judges the outputs with a function of its own")

    check_output_with_place_customized = check_output_customized

    def _note(self, given: dict[str, Any], names: tuple[str, ...]) -> None:
        call = {name: getattr(self, name, None) or {} for name in ("inputs", "attrs", "outputs")}
        arguments = {name: given[name] for name in names if given.get(name) is not None}
        call["inputs"], call["outputs"] = copy.deepcopy((call["inputs"], call["outputs"]))
        checks.append({"op": self.op_type, **call, "attrs": dict(call["attrs"]), **arguments})

    def is_bfloat16_op(self) -> bool:
        return self.dtype is not None and self.dtype in (np.uint16, "uint16", "bfloat16")

    def is_float16_op(self) -> bool:
        return self.dtype is not None and self.dtype in (np.float16, "float16")

    def get_sequence_batch_size_1_input(self, lod: Any = None, shape: Any = None) -> Any:
        return _sequences(lod or [[13]], shape)

    def get_sequence_instance_size_0_input(self, lod: Any = None, shape: Any = None) -> Any:
        return _sequences(lod or [[0, 0, 4, 0, 3, 0, 0, 5, 0, 0]], shape)

    def _check_grad_helper(self) -> None:
        pass

    def _get_places(self) -> list[Absent]:
        return [Absent("paddle.CPUPlace")]

    @staticmethod
    def np_dtype_to_base_dtype(array: Any) -> Any:
        return array

    np_dtype_to_fluid_dtype = np_value_to_base_value = np_dtype_to_base_dtype

    def __getattr__(self, name: str) -> Any:
        if name in ("calc_output", "_calc_output", "_get_gradient", "_calc_dygraph_output"):
            raise unittest.SkipTest("it runs the op itself, and judges the outputs in its own way")
        raise AttributeError(f"{type(self).__name__} has no attribute {name}")
