"""rnn: layers of plain, GRU or LSTM cells over a padded batch, with time on the first axis."""

from typing import Any

import numpy as np

from oprun.core.errors import InputError
from oprun.core.kernel import kernel
from oprun.core.tensors import FLOATS, Array, DType, Meta, Shape
from oprun.sampling import Draw, Sample

from ..validation import (
    require_choice,
    require_dtype,
    require_index_dtype,
    require_rank,
    require_shape,
)
from .cells import drawn_steps, drawn_weights, drawn_width, recurrent_tolerance, relu, sigmoid

GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}


def _weight_shapes(mode: str, features: int, width: int, layers: int, ways: int) -> list[Shape]:
    """For each layer and direction the input's weights and the state's; then their biases."""
    rows = GATES[mode] * width
    reads = [features] * ways + [ways * width] * ways * (layers - 1)
    weights: list[Shape] = [(rows, n) for read in reads for n in (read, width)]
    return [*weights, *[(rows,)] * len(weights)]


def _infer(
    x: Meta,
    pre_state: list[Meta],
    weight_list: list[Meta],
    sequence_length: Meta | None,
    **attrs: Any,
) -> dict[str, Any]:
    mode, width, layers = attrs["mode"], attrs["hidden_size"], attrs["num_layers"]
    ways = 1 + attrs["is_bidirec"]
    require_choice("mode", mode, tuple(GATES))
    require_rank("x", x, 3)
    if min(width, layers) < 1 or 0 in x.shape:
        raise InputError("`hidden_size`, `num_layers` and each size of `x` must be at least 1")
    if not 0 <= attrs["dropout_prob"] <= 1:
        raise InputError(f"`dropout_prob` must lie in [0, 1], not {attrs['dropout_prob']}")
    if attrs["dropout_prob"] and layers > 1 and not attrs["is_test"]:
        raise InputError("dropout between layers is random; set `is_test`, or `dropout_prob` to 0")
    time, batch, features = x.shape
    state = x.reshape((layers * ways, batch, width))
    for name, given, count in (
        ("pre_state", pre_state, 1 + (mode == "LSTM")),
        ("weight_list", weight_list, 4 * layers * ways),
    ):
        if len(given) != count:
            raise InputError(f"`{name}` must have {count} tensors in this call, not {len(given)}")
    shapes = _weight_shapes(mode, features, width, layers, ways)
    for name, meta, shape in (
        *(("pre_state", meta, state.shape) for meta in pre_state),
        *(("weight_list", *pair) for pair in zip(weight_list, shapes, strict=True)),
    ):
        require_dtype(name, meta, x.dtype)
        require_shape(name, meta, shape)
    if sequence_length is not None:
        require_index_dtype("sequence_length", sequence_length)
        require_shape("sequence_length", sequence_length, (batch,))
    return {"out": x.reshape((time, batch, ways * width)), "state": [state] * len(pre_state)}


def _check_lengths(x: Array, sequence_length: Array | None) -> None:
    if sequence_length is not None and np.any((sequence_length < 0) | (sequence_length > len(x))):
        raise InputError(f"`sequence_length` must lie in [0, {len(x)}], the steps of `x`")


def _sample(draw: Draw, dtype: DType) -> Sample:
    mode, layers = draw.pick("mode", tuple(GATES)), draw.pick("layers", (1, 1, 2, 3))
    ways, is_test = draw.pick("ways", (1, 2)), draw.flag("is_test")
    width = max(drawn_width(draw) // (layers if draw.fills_budget else 1), 1)
    features = draw.length(width + 2)
    room = max(draw.budget // (4 * ways * max(width, features)), 6)
    time = draw.length(min(room // 2, 40))
    batch = room // time if draw.fills_budget else draw.length(room // time)
    inputs: dict[str, Any] = {
        "x": drawn_steps(draw, (time, batch, features), dtype, saturating=mode != "RNN_RELU"),
        "pre_state": [
            drawn_weights(draw, (layers * ways, batch, width), dtype, 1)
            for _ in range(1 + (mode == "LSTM"))
        ],
        "weight_list": [
            drawn_weights(draw, shape, dtype, shape[-1])
            for shape in _weight_shapes(mode, features, width, layers, ways)
        ],
    }
    if draw.flag("lengths"):
        lengths = draw.rng.integers(0 if draw.flag("empty sequences", 4) else 1, time + 1, batch)
        inputs["sequence_length"] = lengths.astype(draw.pick("of lengths", ("int32", "int64")))
    dropout = draw.choice((0.0, 0.3)) if is_test or layers == 1 else 0.0
    attrs = {"mode": mode, "hidden_size": width, "num_layers": layers, "is_bidirec": ways == 2}
    return Sample(inputs, attrs | {"is_test": is_test, "dropout_prob": dropout})


def _cell(mode: str, fed: Array, recalled: Array, state: list[Array]) -> list[Array]:
    """The next state, from the weighted input and the weighted hidden state."""
    if mode == "LSTM":
        admit, forget, candidate, emit = np.split(fed + recalled, 4, axis=1)
        cell = sigmoid(forget) * state[1] + sigmoid(admit) * np.tanh(candidate)
        return [sigmoid(emit) * np.tanh(cell), cell]
    if mode == "GRU":
        width = state[0].shape[1]
        reset, update = np.split(sigmoid((fed + recalled)[:, :-width]), 2, axis=1)
        candidate = np.tanh(fed[:, -width:] + reset * recalled[:, -width:])
        return [(1 - update) * candidate + update * state[0]]
    return [relu(fed + recalled) if mode == "RNN_RELU" else np.tanh(fed + recalled)]


@kernel(
    infer=_infer,
    outputs=("out", "state"),
    lists=("state",),
    dtypes=FLOATS,
    check_values=_check_lengths,
    tolerance=recurrent_tolerance,
    sample=_sample,
)
def rnn(
    x: Array,
    pre_state: list[Array],
    weight_list: list[Array],
    sequence_length: Array | None,
    dropout_prob: float,
    is_bidirec: bool,
    hidden_size: int,
    num_layers: int,
    mode: str,
    is_test: bool,
) -> dict[str, Any]:
    """Past a sequence's end, a mask of 0 multiplies the output and keeps the state."""
    ways, (time, batch, _) = 1 + is_bidirec, x.shape
    lengths = np.full(batch, time) if sequence_length is None else sequence_length
    masks = np.arange(time)[:, None, None] < lengths[:, None]
    weights, biases = weight_list[: 2 * num_layers * ways], weight_list[2 * num_layers * ways :]
    last_states = []
    for layer in range(num_layers):
        out = np.empty((time, batch, ways, hidden_size))
        for way in range(ways):
            at = layer * ways + way
            fed = x @ weights[2 * at].T + biases[2 * at]
            state = [first[at] for first in pre_state]
            for step in range(time)[:: -1 if way else 1]:
                recalled = state[0] @ weights[2 * at + 1].T + biases[2 * at + 1]
                new, mask = _cell(mode, fed[step], recalled, state), masks[step]
                out[step, :, way] = new[0] * mask
                if step >= lengths.min():
                    new = [now * mask + old * ~mask for now, old in zip(new, state, strict=True)]
                state = new
            last_states.append(state)
        x = out.reshape(time, batch, -1)
    return {"out": x, "state": [np.stack(parts) for parts in zip(*last_states, strict=True)]}
