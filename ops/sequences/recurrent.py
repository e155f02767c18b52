"""lstm and gru. Their input has been multiplied by its weights already, and has offsets."""

from typing import Any

import numpy as np

from oprun.core.call import Call
from oprun.core.errors import InputError
from oprun.core.kernel import kernel
from oprun.core.slots import Lod
from oprun.core.tensors import FLOATS, Array, DType, Meta
from oprun.sampling import Draw, Sample

from ..validation import require_choice, require_dtype, require_rank, require_shape
from .cells import ACTIVATIONS, drawn_steps, drawn_weights, drawn_width, recurrent_tolerance
from .offsets import drawn_offsets, require_offsets, sequence_count, steps


def _hidden(call: Call, gates: int, biases: int, x: Meta, weight: Meta, **others: Any) -> Meta:
    """Checks what both ops take. `others` are the bias and the first states."""
    require_rank("x", x, 2)
    require_rank("weight", weight, 2)
    width = weight.shape[0]
    if width < 1:
        raise InputError("`weight` must not be empty")
    require_shape("x", x, (x.shape[0], gates * width))
    state = (sequence_count("x", call["x_lod"]), width)
    shapes = {"weight": (width, gates * width), "bias": (1, biases * width)}
    for name, meta in {"weight": weight, **others}.items():
        if meta is not None:
            require_dtype(name, meta, x.dtype)
            require_shape(name, meta, shapes.get(name, state))
    for name, value in call.settings.items():
        if name.endswith("activation"):
            require_choice(name, value, tuple(ACTIVATIONS))
    return x.reshape((x.shape[0], width))


def _sample(draw: Draw, dtype: DType, gates: int, biases: int, **usual: str) -> Sample:
    """With the initial `h0`, and the activations that `usual` names."""
    is_usual = not draw.flag("other activations")
    attrs = {name: x if is_usual else draw.choice(list(ACTIVATIONS)) for name, x in usual.items()}
    width = drawn_width(draw)
    # Gates that are not bounded let the state grow without limit.
    is_bounded = attrs["gate_activation"] == "sigmoid"
    room = max(draw.budget // (gates * width), 5)
    offsets = drawn_offsets(draw, room, longest=40 if is_usual else 4 if is_bounded else 2)
    x = drawn_steps(draw, (offsets[-1], gates * width), dtype, saturating=is_usual)
    inputs = {
        "x": x if is_bounded else (x / 4).astype(dtype),
        "h0": drawn_weights(draw, (len(offsets) - 1, width), dtype, 1) if draw.flag("h0") else None,
        "weight": drawn_weights(draw, (width, gates * width), dtype, width),
        "bias": drawn_weights(draw, (1, biases * width), dtype, 1),
    }
    return Sample(inputs, {**attrs, "is_reverse": draw.flag("is_reverse")}, lod={"x": [offsets]})


def _first_state(given: Array | None, lod: Lod, width: int) -> Array:
    return np.zeros((len(lod[0]) - 1, width)) if given is None else given.copy()


def _infer_lstm(
    x: Meta, h0: Meta | None, c0: Meta | None, weight: Meta, bias: Meta, call: Call
) -> dict[str, Meta]:
    if (h0 is None) != (c0 is None):
        raise InputError("give both `h0` and `c0`, or neither")
    hidden = _hidden(call, 4, 7 if call["use_peepholes"] else 4, x, weight, bias=bias, h0=h0, c0=c0)
    return {"hidden": hidden, "cell": hidden}


def _sample_lstm(draw: Draw, dtype: DType) -> Sample:
    peeps = draw.flag("use_peepholes")
    usual = {"gate_activation": "sigmoid", "cell_activation": "tanh"}
    sample = _sample(draw, dtype, 4, 7 if peeps else 4, **usual, candidate_activation="tanh")
    if (h0 := sample.inputs["h0"]) is not None:
        sample.inputs["c0"] = drawn_weights(draw, h0.shape, dtype, 1)
    sample.attrs["use_peepholes"] = peeps
    return sample


@kernel(
    infer=_infer_lstm,
    outputs=("hidden", "cell"),
    dtypes=FLOATS,
    check_values=lambda x_lod: require_offsets("x", x_lod),
    tolerance=recurrent_tolerance,
    sample=_sample_lstm,
)
def lstm(
    x: Array,
    x_lod: Lod,
    h0: Array | None,
    c0: Array | None,
    weight: Array,
    bias: Array,
    use_peepholes: bool,
    is_reverse: bool,
    gate_activation: str,
    cell_activation: str,
    candidate_activation: str,
) -> dict[str, Array]:
    """The columns are the candidate's, then the input, forget and output gates'.

    The peepholes' weights follow the biases.
    """
    gate, width = ACTIVATIONS[gate_activation], len(weight)
    peep_in, peep_forget, peep_out = bias.reshape(-1, width)[4:] if use_peepholes else np.zeros(3)
    h, c = _first_state(h0, x_lod, width), _first_state(c0, x_lod, width)
    hidden, cell = np.empty((2, len(x), width))
    for live, rows in steps(x_lod, backwards=is_reverse):
        old, summed = c[live], x[rows] + bias[:, : 4 * width] + h[live] @ weight
        candidate, admit, forget, emit = np.split(summed, 4, axis=1)
        new = ACTIVATIONS[candidate_activation](candidate) * gate(admit + old * peep_in)
        new += old * gate(forget + old * peep_forget)
        cell[rows] = c[live] = new
        hidden[rows] = h[live] = gate(emit + new * peep_out) * ACTIVATIONS[cell_activation](new)
    return {"hidden": hidden, "cell": cell}


def _sample_gru(draw: Draw, dtype: DType) -> Sample:
    sample = _sample(draw, dtype, 3, 3, gate_activation="sigmoid", activation="tanh")
    if draw.flag("no bias", 4):
        del sample.inputs["bias"]
    sample.attrs["origin_mode"] = draw.flag("origin_mode")
    return sample


@kernel(
    infer=lambda x, h0, weight, bias, call: _hidden(call, 3, 3, x, weight, bias=bias, h0=h0),
    outputs=("hidden",),
    dtypes=FLOATS,
    check_values=lambda x_lod: require_offsets("x", x_lod),
    tolerance=recurrent_tolerance,
    sample=_sample_gru,
)
def gru(
    x: Array,
    x_lod: Lod,
    h0: Array | None,
    weight: Array,
    bias: Array | None,
    activation: str,
    gate_activation: str,
    is_reverse: bool,
    origin_mode: bool,
) -> Array:
    """The columns are the update gate's, the reset gate's and the candidate's.

    Despite its shape, `weight` holds two matrices one after the other: the gates', the candidate's.
    """
    width = len(weight)
    of_gates, of_candidate = (
        w.reshape(width, -1) for w in np.split(weight.ravel(), [2 * width**2])
    )
    for_gates, for_candidate = np.split(x if bias is None else x + bias, [2 * width], axis=1)
    h, hidden = _first_state(h0, x_lod, width), np.empty((len(x), width))
    for step, (live, rows) in enumerate(steps(x_lod, backwards=is_reverse)):
        old = h[live]
        gates = ACTIVATIONS[gate_activation](for_gates[rows] + old @ of_gates)
        update, reset = np.split(gates, 2, axis=1)
        recalled = (reset * old) @ of_candidate if step or h0 is not None else 0
        candidate = ACTIVATIONS[activation](for_candidate[rows] + recalled)
        start, end = (candidate, old) if origin_mode else (old, candidate)
        hidden[rows] = h[live] = start - update * start + update * end
    return hidden
