"""What a replay starts from, and whether those values prove anything. Needs no Paddle."""

import pickle
import shutil

import numpy as np
import pytest

from oprun import InputError
from oprun.checks.replay.evidence import Evidence
from oprun.checks.replay.start import gather
from oprun.programs.loading import load

from .building import EXPORTED, Builder


def program_of(folder, shapes, *ops, dtype="int64"):
    """Each op is its type, its inputs, and perhaps attributes. The nth writes the variable `n`."""
    builder = Builder()
    for name, shape in shapes.items():
        builder.variable(name, shape, "float32" if name == "w" else dtype, weight=name == "w")
    for number, (op_type, inputs, *attrs) in enumerate(ops):
        output = builder.variable(str(number), [-1], dtype)
        builder.op(op_type, inputs, {"Out": output}, **dict(*attrs))
    return load(builder.save(folder))


def seeded(*arguments, **keywords):
    tensors = gather(program_of(*arguments, **keywords), {}, {}, None).tensors
    return {name: tensor.array for name, tensor in tensors.items()}


@pytest.mark.parametrize("shape", [[1], [2, 4], [50, 50]])
def test_a_quotient_can_be_negative_and_no_divisor_is_zero(tmp_path, shape):
    found = seeded(tmp_path, {"x": shape, "d": shape}, ("elementwise_mod", {"X": "x", "Y": "d"}))
    assert found["d"].all()
    assert (found["x"] // found["d"] != np.trunc(found["x"] / found["d"])).any()


@pytest.mark.parametrize(("factor", "offset"), [(1.0, 0.0), (4.0, 0.25), (0.125, 0.0)])
def test_what_is_rounded_has_halves_of_both_signs(tmp_path, factor, offset):
    ops = ("scale", {"X": "x"}, {"scale": factor, "bias": offset}), ("round", {"X": "0"})
    x = seeded(tmp_path, {"x": [2, 4]}, *ops, dtype="float32")["x"]
    assert {0.5, -2.5} < set((x * factor + offset).flat)


def test_any_float_input_has_edges_among_ordinary_values(tmp_path):
    x = seeded(tmp_path, {"x": [8, 8]}, ("tanh", {"X": "x"}), dtype="float32")["x"]
    assert {0, 0.5, -2.5, 1, 8.5} < set(x.flat)
    assert len(set(x.flat)) > 50


@pytest.mark.parametrize(
    ("reader", "last"),
    [
        (("lookup_table_v2", {"Ids": "0", "W": "w"}), 49),
        (("gather", {"Index": "0", "X": "w"}, {"axis": 1}), 4),
        (("one_hot_v2", {"X": "0"}, {"depth": 6}), 5),
        (("cross_entropy", {"Label": "0", "X": "w"}), 4),
        (("never_seen", {"Positions": "0"}), 1),
    ],
)
def test_ids_are_valid_and_reach_both_ends(tmp_path, reader, last):
    x = seeded(tmp_path, {"x": [2, 4], "w": [50, 5]}, ("reshape2", {"X": "x"}), reader)["x"]
    assert (x.min(), x.max()) == (0, last)


def test_ids_that_are_computed_with_stay_small(tmp_path):
    ops = ("elementwise_add", {"X": "x", "Y": "x"}), ("lookup_table", {"Ids": "0", "W": "w"})
    assert set(seeded(tmp_path, {"x": [8, 8], "w": [50, 5]}, *ops)["x"].flat) == {0, 1}


VARIED, ZEROS = np.float32([1, 2]), np.zeros(2, np.float32)


def evidence_of(folder, values, *ops):
    program = program_of(folder, {"x": [2], "w": [2]}, *ops, dtype="float32")
    found = Evidence(program, lambda _, variable: values.get(variable.name, VARIED))
    blind = sorted(op.type for op in found.saw_only_zeros)
    return blind, found.why_no_proof(program.ops[-1].writes[0], values.get("end", VARIED))


def test_an_output_that_only_weights_move_proves_nothing(tmp_path):
    ops = ("relu", {"X": "x"}), ("pool2d", {"X": "0"}), ("add", {"X": "1", "Y": "w"})
    assert evidence_of(tmp_path, {}, *ops) == ([], None)
    blind, reason = evidence_of(tmp_path, {"0": ZEROS, "1": ZEROS}, *ops)
    assert blind == ["add", "pool2d"]
    assert "only as zeros" in reason
    assert "constant" in evidence_of(tmp_path, {"end": np.float32([3, 3])}, *ops)[1]


def test_zeros_that_no_input_moves_are_no_gap(tmp_path):
    ops = (
        ("fill_zeros_like", {"X": "x"}),
        ("mul", {"X": "0", "Y": "w"}),
        ("add", {"X": "1", "Y": "x"}),
    )
    assert evidence_of(tmp_path, {"0": ZEROS, "1": ZEROS, "w": ZEROS}, *ops) == ([], None)


@pytest.fixture
def model(tmp_path):
    """A program whose weights are not beside it."""
    return shutil.copy(EXPORTED / "joined_sizes_v1/model.pdmodel", tmp_path / "model.pdmodel")


WEIGHTS = (EXPORTED / "joined_sizes_v1/model.pdiparams").read_bytes()


@pytest.mark.parametrize("name", ["inference.pdiparams", "MODEL.PDIPARAMS", "weights", "best.bin"])
def test_weights_of_any_name_are_used(model, name):
    model.with_name(name).write_bytes(WEIGHTS)
    model.with_name(f"._{name}").write_bytes(b"macOS")
    assert f"Weights: {model.with_name(name)}." in gather(load(model), {}, {}, None).notes


@pytest.mark.parametrize(
    "files",
    [
        {"a.pdiparams": WEIGHTS, "b.pdiparams": WEIGHTS},
        {"other.pdiparams": WEIGHTS, "other.pdmodel": b""},
        {"model.pdparams": pickle.dumps({})},
        {"inference.pdiparams": b"version https://git-lfs"},
        {"model.pdiparams.gz": b""},
        {"trained/inference.pdiparams": WEIGHTS},
    ],
    ids=lambda files: next(iter(files)),
)
def test_weights_that_may_be_the_models_stop_the_run(model, files):
    for name, content in files.items():
        (model.parent / name).parent.mkdir(exist_ok=True)
        (model.parent / name).write_bytes(content)
    with pytest.raises(InputError, match="name them with --weights, or give --seed-weights"):
        gather(load(model), {}, {}, None)
    assert "Seeded weights: as asked." in gather(load(model), {}, {}, None, seed_weights=True).notes
