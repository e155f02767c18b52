"""Seeded inputs and weights, plausible enough to keep a deep model's values finite."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from oprun.core.errors import InputError
from oprun.core.limits import require_bytes, require_memory
from oprun.core.roles import Operand, Takes
from oprun.core.tensors import FLOATS, OPEN, Array, Meta, Shape

from .graph import Op, Program, Variable
from .jobs import Tensor
from .pir_calls import with_legacy_names
from .roles import operand

BATCH = 2
_SEQUENCE_LENGTH = 4
_OPEN_SIZE_BY_RANK = defaultdict(lambda: 16, {4: 224, 5: 32})
_POSITIVE_SLOTS = re.compile(r"Variance|Scale|Moment2?|MeanSquare|InfNorm|AvgSquared.*|.*Pow")
_IMAGE_SIZES = re.compile(r".*(im|img|image)_?(shape|size|info).*", re.IGNORECASE)
# In the order in which a small tensor gets them.
_HALVES = (0.5, -2.5, 2.5, -0.5, 1.5, -1.5, 4.5, -4.5)
_FLOAT_EDGES = (0.5, -2.5, 0.0, 8.5, -1.0, 2.5, -8.5, 1.0, -0.5, 1.5, -1.5, 0.25, -0.75, 3.0, -3.0)
_INTEGER_EDGES = (-101, 7, -1, 0, 1, -6, 6, -7, 100)
_DIVISOR_EDGES = (3, -3, 1, -1)
_INTEGER_RANGE = (-9, 10)


class _Reader(NamedTuple):
    """An op that a variable's values reach."""

    op: Op
    operand: Operand
    line: tuple[float, float] | None
    """The factor and offset with which they arrive, or None after other arithmetic."""

    @property
    def size(self) -> int:
        """How many values from 0 up are safe. 0 and 1 suit nearly any index, label or mask."""
        source, axis = self.operand.size_of, self.operand.axis
        if source is None or self.line != (1, 0):
            return 2
        size = self.op.attr(source)
        if targets := self.op.inputs.get(source):
            sizes = targets[0].shape or ()
            axis = self.op.attr(axis) if isinstance(axis, str) else axis
            if self.op.inputs.get("Axis") or not isinstance(axis, int):
                size = min(sizes, default=OPEN)
            else:
                size = sizes[axis] if -len(sizes) <= axis < len(sizes) else OPEN
        return size if isinstance(size, int) and size > 0 else 2


class Seeder:
    """Goes by how the program uses each variable. `batch` settles an open first size."""

    def __init__(self, program: Program, batch: int) -> None:
        self._rng = np.random.default_rng(0)
        self._batch = batch
        self._bytes = 0
        self._uses: dict[Variable, list[tuple[Op, str]]] = defaultdict(list)
        for op in map(with_legacy_names, program.ops):
            for slot, variables in (*op.inputs.items(), *op.held_attrs.items()):
                for variable in variables:
                    self._uses[variable].append((op, slot))

    def input(self, variable: Variable, shapes: Mapping[str, Shape]) -> Tensor:
        meta = self._meta(variable, shapes.get(variable.name))
        if _IMAGE_SIZES.fullmatch(variable.name):
            array = np.full(meta.shape, _OPEN_SIZE_BY_RANK[4], meta.dtype)
        elif meta.dtype not in FLOATS:
            array = self._integers(variable, meta)
        elif "scale" in variable.name:
            array = np.ones(meta.shape, meta.dtype)
        else:
            array = self._floats(variable, meta)
        return with_sequences(variable, array, self._batch)

    def weight(self, variable: Variable) -> Tensor:
        meta = self._meta(variable, None)
        slots = {slot for _, slot in self._uses[variable]}
        if meta.dtype not in FLOATS:
            return Tensor(self._integers(variable, meta))
        if "LearningRate" in slots:
            return Tensor(np.full(meta.shape, 0.1, meta.dtype))
        is_offset = any(
            slot in ("Bias", "Mean") or operand(op.type, slot).is_bias
            for op, slot in self._uses[variable]
        )
        if any(map(_POSITIVE_SLOTS.fullmatch, slots)) or (meta.ndim < 2 and not is_offset):
            return Tensor(np.asarray(self._rng.uniform(0.5, 1.0, meta.shape)).astype(meta.dtype))
        if meta.ndim < 2:
            return Tensor(self._normal(meta, 0.1))
        # A matrix is applied from the right, and a filter's first axis is its output.
        fan_in = meta.shape[0] if meta.ndim == 2 else math.prod(meta.shape[1:])
        return Tensor(self._normal(meta, 1.0 if "W" in slots else math.sqrt(2 / max(fan_in, 1))))

    def _meta(self, variable: Variable, shape: Shape | None) -> Meta:
        if variable.shape is None or variable.dtype is None:
            raise InputError(f"{variable.name} is not a tensor of numbers, so it cannot be made up")
        if shape is None:
            rows = self._batch * (_SEQUENCE_LENGTH if variable.lod_level else 1)
            rank = len(variable.shape)
            stand_ins = (rows, *(_OPEN_SIZE_BY_RANK[rank],) * rank)
            pairs = zip(variable.shape, stand_ins, strict=False)
            shape = tuple(stand_in if size == OPEN else size for size, stand_in in pairs)
        meta = Meta(shape, variable.dtype)
        require_memory({variable.name: meta})
        self._bytes += meta.size * 8
        require_bytes(self._bytes, "the model has inputs and weights to make up", "use --shape")
        return meta

    def _normal(self, meta: Meta, deviation: float) -> Array:
        values = self._rng.standard_normal(meta.shape, np.float32) * np.float32(deviation)
        return np.asarray(values, meta.dtype)

    def _floats(self, variable: Variable, meta: Meta) -> Array:
        readers = self._readers(variable)
        # What arrives as an exact half where it is rounded.
        halves = [
            (half - offset) / factor
            for half in _HALVES
            for _, (takes, *_), line in readers
            if takes is Takes.HALVES and line is not None and line[0]
            for factor, offset in [line]
        ]
        values = self._with_edges(self._normal(meta, 1.0), halves or _FLOAT_EDGES)
        needs = {reader.operand.takes for reader in readers if reader.line == (1, 0)}
        if needs & {Takes.POSITIVE, Takes.NONZERO}:
            values[values == 0] = 1
        return np.asarray(np.abs(values)) if Takes.POSITIVE in needs else values

    def _integers(self, variable: Variable, meta: Meta) -> Array:
        readers = self._readers(variable)
        needs = {reader.operand.takes for reader in readers}
        indexed = [
            r for r in readers if r.operand.takes in (Takes.INDEX, Takes.SORTED, Takes.UNKNOWN)
        ]
        if meta.size == 1 and (indexed or not needs & {Takes.SIGNED, Takes.NONZERO}):
            # A lone integer is a size, a count or a flag.
            is_size = any(slot in op.attrs for op, slot in self._uses[variable])
            return np.full(meta.shape, 1 + is_size, meta.dtype)
        low, high = _INTEGER_RANGE
        edges: Sequence[int] = _DIVISOR_EDGES if Takes.NONZERO in needs else _INTEGER_EDGES
        if indexed or meta.dtype.kind == "b":
            most = 2 if meta.dtype.kind == "b" else np.iinfo(meta.dtype).max + 1
            low, high = 0, min([most, *(reader.size for reader in indexed)])
            edges = (high - 1, 0, min(1, high - 1))
        elif meta.dtype.kind == "u" or Takes.POSITIVE in needs:
            low, edges = 0, [abs(edge) for edge in edges]
        values = self._with_edges(self._rng.integers(low, high, meta.shape), edges)
        if Takes.NONZERO in needs and any(r.line != (1, 0) for r in readers):
            values = np.asarray(np.abs(values))  # x + 1 is a divisor too
        if needs & {Takes.NONZERO, Takes.POSITIVE}:
            values[values == 0] = 1
        is_sorted = Takes.SORTED in needs
        return (np.sort(values, axis=0) if is_sorted else values).astype(meta.dtype)

    def _with_edges(self, values: Array, edges: Sequence[float]) -> Array:
        """Edges take up to half of a small tensor, and a sixteenth of a large one."""
        count = max(min((values.size + 1) // 2, len(edges)), values.size // 16)
        places = self._rng.choice(values.size, count, replace=False)
        # The first edges of two operands meet, which makes a quotient negative and inexact.
        places = np.append(0, places[places != 0])[:count]
        values = np.array(values)
        values.flat[places] = np.resize(edges, count)
        return values

    def _readers(self, source: Variable) -> list[_Reader]:
        """Through ops that pass values on, and through any arithmetic that gives integers."""
        readers = []
        start: tuple[Variable, tuple[float, float] | None] = (source, (1.0, 0.0))
        pending, visited = [start], {(source, True)}
        for variable, line in pending:
            for op, slot in self._uses[variable]:
                how = operand(op.type, slot)
                if variable is source or not _is_float(variable) or how.takes is not Takes.UNKNOWN:
                    readers.append(_Reader(op, how, line))
                onward, next_line = [], None
                if how.takes is Takes.PASSED_ON:
                    onward, next_line = op.writes, line and _passed_on(line, op, how)
                elif how.takes in (Takes.ANY, Takes.SIGNED) and not _is_float(variable):
                    onward = [v for v in op.writes if v.dtype is not None and v.dtype.kind in "iu"]
                for written in onward:
                    if (key := (written, next_line == (1, 0))) not in visited:
                        visited.add(key)
                        pending.append((written, next_line))
        return readers


def _is_float(variable: Variable) -> bool:
    return variable.dtype in FLOATS


def _passed_on(line: tuple[float, float], op: Op, how: Operand) -> tuple[float, float] | None:
    factor, offset = op.attr(how.factor or "", 1.0), op.attr(how.offset or "", 0.0)
    if not all(isinstance(number, int | float) for number in (factor, offset)):
        return None
    return line[0] * factor, line[1] * factor + offset


def with_sequences(variable: Variable, array: Array, count: int) -> Tensor:
    """Splits the rows into so many sequences, if the variable has sequences."""
    if not (0 < variable.lod_level < 9 and array.ndim):
        return Tensor(array)
    offsets = [len(array) * place // count for place in range(count + 1)]
    return Tensor(array, [*[list(range(count + 1))] * (variable.lod_level - 1), offsets])
