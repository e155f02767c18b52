"""Seeded inputs and weights, plausible enough to keep a deep model's values finite."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from oprun.errors import InputError
from oprun.limits import require_bytes, require_memory
from oprun.tensors import FLOATS, OPEN, Array, Meta, Shape

from .graph import Op, Program, Variable
from .jobs import Tensor

BATCH = 2
_SEQUENCE_LENGTH = 4
_OPEN_SIZE_BY_RANK = defaultdict(lambda: 16, {4: 224, 5: 32})
_POSITIVE_SLOTS = re.compile(r"Variance|Scale|Moment2?|MeanSquare|InfNorm|AvgSquared.*|.*Pow")
_IMAGE_SIZES = re.compile(r".*(im|img|image)_?(shape|size|info).*", re.IGNORECASE)


class Seeder:
    """Goes by how the program uses each variable. `batch` settles an open first size."""

    def __init__(self, program: Program, batch: int) -> None:
        self._rng = np.random.default_rng(0)
        self._batch = batch
        self._bytes = 0
        self._uses: dict[Variable, list[tuple[Op, str]]] = defaultdict(list)
        for op in program.ops:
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
            array = np.ones(*meta)
        else:
            array = self._normal(meta, 1.0)
        return with_sequences(variable, array, self._batch)

    def weight(self, variable: Variable) -> Tensor:
        meta = self._meta(variable, None)
        slots = {slot for _, slot in self._uses[variable]}
        if meta.dtype not in FLOATS:
            return Tensor(self._integers(variable, meta))
        if "LearningRate" in slots:
            return Tensor(np.full(meta.shape, 0.1, meta.dtype))
        is_offset = any(
            slot in ("Bias", "Mean") or op.type in ("elementwise_add", "reshape2")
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

    def _integers(self, variable: Variable, meta: Meta) -> Array:
        """0 and 1 suit nearly any index, label or mask. A lone integer is a size or a flag."""
        uses = self._uses[variable]
        if meta.size == 1:
            return np.full(meta.shape, 1 + any(slot in op.attrs for op, slot in uses), meta.dtype)
        tables = [
            op.inputs["W"][0].shape for op, slot in uses if slot == "Ids" and "W" in op.inputs
        ]
        bound = min((shape[0] for shape in tables if shape and shape[0] > 0), default=2)
        values = self._rng.integers(0, bound, meta.shape).astype(meta.dtype)
        return np.sort(values, axis=0) if any(slot == "SegmentIds" for _, slot in uses) else values


def with_sequences(variable: Variable, array: Array, count: int) -> Tensor:
    """Splits the rows into so many sequences, if the variable has sequences."""
    if not (0 < variable.lod_level < 9 and array.ndim):
        return Tensor(array)
    offsets = [len(array) * place // count for place in range(count + 1)]
    return Tensor(array, [*[list(range(count + 1))] * (variable.lod_level - 1), offsets])
