"""Reads the JSON that Paddle 3 saves."""

import json
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from oprun.core.tensors import BFLOAT16

from .. import graph
from ..ends import find_ends
from ..graph import Attribute, Block, DamagedError, Op, OversizedError, Program, Variable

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
    program = Program(
        path, is_pir=True, pir_version=_member(header, "version", int, 0), encoded=encoded
    )
    _Reader(program.blocks).bodies(_member(document, "program", dict), -1, 1)
    weights = (variable for op in program.ops for variable in op.writes if variable.is_weight)
    program.weights = sorted(weights, key=lambda variable: variable.name)
    find_ends(program)
    return program


def _member(holder: object, key: str, kind: type[T], default: T | None = None) -> T:
    value = holder.get(key, default) if isinstance(holder, dict) else None
    if not isinstance(value, kind):
        raise DamagedError(f'an object lacks the {kind.__name__} "{key}"')
    return value


class _Reader:
    def __init__(self, blocks: list[Block]) -> None:
        self.values: dict[int, Variable] = {}
        self.blocks = blocks
        self.ops = 0

    def bodies(self, owner: object, parent: int, depth: int) -> tuple[Block, ...]:
        found = []
        for region in _member(owner, "regions", list, []):
            graph.require_depth(depth)
            for stored in _member(region, "blocks", list, []):
                block = Block(len(self.blocks), parent)
                self.blocks.append(block)
                block.arguments = tuple(
                    self._define(x, "#") for x in _member(stored, "args", list, [])
                )
                for index, op in enumerate(_member(stored, "ops", list, [])):
                    self.ops += 1
                    graph.require_at_most(graph.MAX_OPS, self.ops, "ops")
                    bodies = self.bodies(op, block.number, depth + 1)
                    block.ops.append(self._op(op, block.number, index, bodies))
                block.variables = [*block.arguments, *(v for op in block.ops for v in op.writes)]
                found.append(block)
        return tuple(found)

    def _op(self, op: dict[str, Any], block: int, index: int, bodies: tuple[Block, ...]) -> Op:
        name = _member(op, "#", str)
        if name == "p":
            label = str((_member(op, "A", list) or [""])[-1])
            weight = self._define(_member(op, "O", dict), "%", label, persistable=True)
            return Op("builtin.parameter", block, index, {}, {"0": (weight,)}, {}, bodies, True, op)
        dialect, _, bare_name = name.partition(".")
        if dialect in _DIALECTS:
            name = f"{_DIALECTS[dialect]}.{bare_name}"
        attrs = {
            _member(attr, "N", str): _attribute(_member(attr, "AT", dict))
            for attr in _member(op, "A", list, [])
        }
        ids = [_member(operand, "%", int) for operand in _member(op, "I", list, [])]
        # Id 0 stands for an optional operand that is absent.
        inputs = {str(place): (self._value(id_),) for place, id_ in enumerate(ids) if id_}
        # An op that names its result and reads nothing stands for an input.
        label = str(attrs["name"].value) if "name" in attrs and not ids else ""
        results = [self._define(result, "%", label) for result in _member(op, "O", list, [])]
        outputs = {str(place): (result,) for place, result in enumerate(results)}
        return Op(name, block, index, inputs, outputs, attrs, bodies, True, op)

    def _value(self, id_: int) -> Variable:
        return self.values.get(id_) or self.values.setdefault(id_, Variable(f"%{id_}"))

    def _define(self, value: Any, key: str, name: str = "", persistable: bool = False) -> Variable:
        id_ = _member(value, key, int)
        self.values[id_] = _variable(name or f"%{id_}", value.get("TT"), persistable)
        return self.values[id_]


def _variable(name: str, type_: object, persistable: bool = False, depth: int = 0) -> Variable:
    kind = type_.get("#") if isinstance(type_, dict) else None
    if kind == "0.t_vec" and not depth:
        parts = tuple(_variable(name, part, depth=1) for part in _member(type_, "D", list, []))
        return Variable(name, is_list=True, parts=parts)
    if kind != "0.t_dtensor":
        return Variable(name, persistable=persistable, is_list=str(kind).endswith("array"))
    element, sizes, *_ = *_member(type_, "D", list), None, None
    if not isinstance(sizes, list) or not all(_is_int64(size) for size in sizes):
        raise DamagedError(f"the shape of value {name} is not a list of integers")
    dtype_name = _DTYPES.get(_member(element, "#", str).removeprefix("0.t_"))
    dtype = np.dtype(dtype_name) if dtype_name else None
    return Variable(name, graph.declared_shape(sizes), dtype, persistable)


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
