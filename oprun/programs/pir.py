"""Reads the JSON that Paddle 3 saves."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from oprun.core.tensors import BFLOAT16

from . import graph
from .graph import Attribute, DamagedError, Op, OversizedError, Program, Variable

T = TypeVar("T")

_DIALECTS = {"0": "builtin", "1": "pd_op", "2": "cf", "3": "custom_op", "4": "pd_dist"}
_DTYPES = {
    "bool": "bool",
    "f16": "float16",
    "bf16": BFLOAT16.name,
    "f8e4m3fn": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "f32": "float32",
    "f64": "float64",
    "i8": "int8",
    "ui8": "uint8",
    "ui16": "uint16",
    "ui32": "uint32",
    "ui64": "uint64",
    "i16": "int16",
    "i32": "int32",
    "i64": "int64",
    "c64": "complex64",
    "c128": "complex128",
}
# JSON has no NaN or infinity, so Paddle writes these words under another key.
_SPECIAL_FLOATS = {"NaN": np.nan, "INF": np.inf, "-INF": -np.inf}


def read(path: Path, encoded: bytes) -> Program:
    try:
        document = json.loads(encoded)
    except RecursionError:
        raise OversizedError("its JSON is nested too deep") from None
    except ValueError as error:
        raise DamagedError(f"its JSON is cut short or corrupt ({error})") from None
    header = document.get("base_code")
    if not isinstance(header, dict) or header.get("magic") != "pir":
        raise DamagedError('it is JSON, but has no "base_code" whose "magic" is "pir"')
    program = Program(path, is_pir=True, pir_version=_member(header, "version", int, 0))
    for op in _Reader().body(_member(document, "program", dict), 1):
        program.ops.append(op)
        if op.type in ("pd_op.data", "pd_op.feed"):
            program.inputs |= {variable.name: variable for variable in op.writes}
        elif op.type == "pd_op.fetch":
            program.outputs += op.reads
    weights = (variable for op in program.ops for variable in op.writes if variable.is_weight)
    program.weights = sorted(weights, key=lambda variable: variable.name)
    return program


def _member(holder: object, key: str, kind: type[T], default: T | None = None) -> T:
    value = holder.get(key, default) if isinstance(holder, dict) else None
    if not isinstance(value, kind):
        raise DamagedError(f'an object lacks the {kind.__name__} "{key}"')
    return value


class _Reader:
    def __init__(self) -> None:
        self.values: dict[int, Variable] = {}
        self.blocks = 0
        self.ops = 0

    def body(self, owner: object, depth: int) -> Iterator[Op]:
        for region in _member(owner, "regions", list, []):
            graph.require_depth(depth)
            for block in _member(region, "blocks", list, []):
                number, self.blocks = self.blocks, self.blocks + 1
                for argument in _member(block, "args", list, []):
                    self._define(argument, "#")
                for index, op in enumerate(_member(block, "ops", list, [])):
                    self.ops += 1
                    graph.require_at_most(graph.MAX_OPS, self.ops, "ops")
                    yield from self.body(op, depth + 1)
                    yield self._op(op, number, index)

    def _op(self, op: dict[str, Any], block: int, index: int) -> Op:
        name = _member(op, "#", str)
        if name == "p":
            label = str((_member(op, "A", list) or [""])[-1])
            weight = self._define(_member(op, "O", dict), "%", label, persistable=True)
            return Op("builtin.parameter", block, index, {}, {"0": (weight,)}, {})
        dialect, _, bare_name = name.partition(".")
        if dialect in _DIALECTS:
            name = f"{_DIALECTS[dialect]}.{bare_name}"
        attrs = {
            _member(attr, "N", str): _attribute(_member(attr, "AT", dict))
            for attr in _member(op, "A", list, [])
        }
        label = (
            str(attrs["name"].value) if bare_name in ("data", "feed") and "name" in attrs else ""
        )
        ids = [_member(operand, "%", int) for operand in _member(op, "I", list, [])]
        # Id 0 stands for an optional operand that is absent.
        inputs = {str(place): (self._value(id_),) for place, id_ in enumerate(ids) if id_}
        results = [self._define(result, "%", label) for result in _member(op, "O", list, [])]
        outputs = {str(place): (result,) for place, result in enumerate(results)}
        return Op(name, block, index, inputs, outputs, attrs)

    def _value(self, id_: int) -> Variable:
        return self.values.get(id_) or self.values.setdefault(id_, Variable(f"%{id_}"))

    def _define(self, value: Any, key: str, name: str = "", persistable: bool = False) -> Variable:
        id_ = _member(value, key, int)
        shape = dtype = None
        type_ = value.get("TT")
        if isinstance(type_, dict) and type_.get("#") == "0.t_dtensor":
            element, sizes, *_ = *_member(type_, "D", list), None, None
            if not isinstance(sizes, list) or not all(_is_int64(size) for size in sizes):
                raise DamagedError(f"the shape of value {id_} is not a list of integers")
            shape = graph.declared_shape(sizes)
            dtype_name = _DTYPES.get(_member(element, "#", str).removeprefix("0.t_"))
            dtype = np.dtype(dtype_name) if dtype_name else None
        self.values[id_] = Variable(name or f"%{id_}", shape, dtype, persistable)
        return self.values[id_]


def _is_int64(value: object) -> bool:
    return type(value) is int and value.bit_length() < 64


def _attribute(typed: dict[str, Any]) -> Attribute:
    kind = _member(typed, "#", str).partition(".a_")[2]
    value = _literal(typed)
    if isinstance(value, list):
        items = (_literal(item) if isinstance(item, dict) else item for item in value)
        return Attribute(f"pir {kind}", tuple(map(_flat, items)))
    return Attribute(f"pir {kind}", _flat(value))


def _flat(value: object) -> object:
    """No attribute that oprun reads has more structure than a list."""
    return value if isinstance(value, str | int | float) else "..."


def _literal(typed: dict[str, Any]) -> Any:
    return _SPECIAL_FLOATS.get(str(typed["VD"])) if "VD" in typed else typed.get("D")
