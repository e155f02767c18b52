"""`run_model` gives what the real executors gave, whose outputs are in recorded/."""

import json
import shutil
import weakref
from pathlib import Path

import numpy as np
import pytest

import oprun
from oprun.programs import loops
from oprun.programs.ends import reaching_outputs
from oprun.programs.execute import execute
from oprun.programs.jobs import Tensor
from oprun.programs.loading import load

from .building import EXPORTED, OVERHANGING, SAVED, Builder, one_op

RECORDED, SERVED = (Path(__file__).with_name(name) for name in ("recorded", "served"))
WRITERS = {"1": "1.8.5", "2": "2.6.2", "3": "3.3.1"}
FLOW = RECORDED / "flow_v1"
X, N = np.ones((2, 4), np.float32), np.array([2])


def assert_as_recorded(outputs, recorded):
    assert len(outputs) == sum(name.startswith("arr_") for name in recorded)
    for column, found in enumerate(outputs.values()):
        np.testing.assert_allclose(found, recorded[f"arr_{column}"], 1e-4, 1e-5, strict=True)


def served(name):
    inputs = SERVED / name / "inputs"
    lod = {f.name.split(".")[0]: json.loads(f.read_text()) for f in inputs.glob("*.lod.json")}
    return {file.stem: np.load(file) for file in inputs.glob("*.npy")}, lod


def fetching(builder, folder, name="y"):
    return builder.op("fetch", {"X": name}, {}).save(folder)


@pytest.mark.parametrize(
    "sample", sorted(RECORDED.glob("*/*.npz")), ids=lambda f: f"{f.parent.name}-{f.stem}"
)
def test_a_loop_in_a_branch_in_a_loop_fills_a_tensor_array(sample):
    recorded, device = np.load(sample), f"ref@{WRITERS[sample.parent.name[-1]]}"
    outputs = oprun.run_model(sample.parent, {name: recorded[name] for name in "xn"}, device)
    assert_as_recorded(outputs, recorded)


@pytest.mark.parametrize("name", ["gru_v1", "decoder_v2", "bn_affine_v1"])
@pytest.mark.parametrize("device", ["ref", "ref@3.3.1"])
def test_sequences_and_both_layouts_of_weights(name, device):
    inputs, lod = served(name)
    outputs = oprun.run_model(str(SERVED / name), inputs, device, lod)
    assert list(outputs) == [variable.name for variable in load(SERVED / name).outputs]
    assert_as_recorded(outputs, np.load(RECORDED / f"{name}.npz"))


def test_many_pir_ops_by_the_names_of_their_fetches():
    folder = EXPORTED / "many_ops_v3"
    recorded = np.load(folder / "values.npz")
    outputs = oprun.run_model(folder, {n: recorded[n] for n in load(folder).inputs}, "ref@3.3.1")
    assert list(outputs)[:2] == ["fetch_name_0", "fetch_name_1"]
    assert_as_recorded(outputs, recorded)


def test_each_release_gives_its_own_answer(tmp_path):
    model = fetching(one_op("pool2d", [1, 1, 4, 4], **OVERHANGING), tmp_path)
    inputs = {"x": np.ones((1, 1, 4, 4), np.float32)}
    corners = [oprun.run_model(model, inputs, d)["y"][0, 0, 1, 1] for d in ("ref@1.8.5", "ref")]
    assert corners == pytest.approx([4 / 9, 1])


def test_offsets_pass_through_ops_that_keep_the_rows(tmp_path):
    builder = one_op("relu", [-1, 1])
    builder.variable("z", [-1, 1])
    builder.op("sequence_pool", {"X": "y"}, {"Out": "z"}, pooltype="SUM").op(
        "fetch", {"X": "y"}, {}
    )
    x = Tensor(np.arange(4, dtype=np.float32)[:, None], [[0, 1, 2], [0, 1, 4]])
    y, z = execute(load(fetching(builder, tmp_path, "z")), {"x": x}, None).values()
    assert (y.lod, z.lod, z.array.tolist()) == (x.lod, ((0, 1, 2),), [[0], [6]])


def test_what_is_written_in_place_reaches_the_output():
    program = load(RECORDED / "flow_v3")
    writers = [op for op in program.ops if op.type == "pd_op.array_write_"]
    read = {variable for op in program.ops for variable in op.reads}
    assert any(op.writes[0] not in read for op in writers)
    program.outputs = program.outputs[1:2]
    assert {op.reads[1] for op in writers} <= reaching_outputs(program)


def test_a_tensor_is_freed_after_its_last_use(tmp_path):
    builder, earlier, alive = Builder(), [], []
    names = [builder.variable(f"t{place}", [2, 4]) for place in range(20)]
    for one, other in zip(names, names[1:], strict=False):  # noqa: RUF007
        builder.op("tanh", {"X": one}, {"Out": other})

    def watch(op, read, written):
        earlier.extend(weakref.ref(tensor.array) for tensor in written.values())
        alive.append(sum(each() is not None for each in earlier))

    execute(load(fetching(builder, tmp_path, names[-1])), {"t0": Tensor(X)}, "2.6.2", watch)
    assert (len(alive), max(alive)) == (20, 2)


@pytest.mark.parametrize(
    ("op", "release", "words"),
    [("my_op", None, "reference for my_op"), ("pad2d", "3.3.1", "pad2d")],
)
def test_an_op_that_cannot_run_is_refused_before_any_does(tmp_path, op, release, words):
    builder, seen = one_op("relu", [2, 4]).op(op, {"X": "y"}, {"Out": "y"}), []
    with pytest.raises(oprun.InputError, match=words):
        execute(
            load(fetching(builder, tmp_path)), {"x": Tensor(X)}, release, lambda *a: seen.append(a)
        )
    assert not seen


def endless(folder, *ops):
    """It runs while `i` is below `n`."""
    builder = Builder()
    for name in "in":
        builder.variable(name, [1], "int64")
    builder.variable("x", [-1, 4])
    builder.variable("go", [1], "bool")
    body, compare = builder.block(0), ("less_than", {"X": "i", "Y": "n"}, {"Out": "go"})
    builder.op("fill_constant", {}, {"Out": "i"}, shape=[1], dtype=3, value=0.0).op(*compare)
    builder.op("feed", {}, {"Out": "x"})
    for op_type, reads, writes, attrs in (*ops, (*compare, {})):
        builder.op(op_type, reads, writes, block=body, **attrs)
    builder.op("while", {"Condition": "go"}, {}, sub_block=("block", 1))
    return fetching(builder, folder, "x")


BACKWARDS = "increment", {"X": "i"}, {"Out": "i"}, {"step": -1.0}
DOUBLING = "concat", {"X": "x,x"}, {"Out": "x"}, {"axis": 0}


@pytest.mark.parametrize(
    ("ops", "words"),
    [
        ([DOUBLING], "cannot end"),
        ([BACKWARDS], "not ended after 50 passes"),
        ([BACKWARDS, DOUBLING], "not ended after .* and holds"),
    ],
)
def test_a_loop_that_does_not_end_is_stopped(tmp_path, monkeypatch, ops, words):
    monkeypatch.setattr(loops, "MOST_PASSES", 50)
    monkeypatch.setattr(loops, "memory_limit", lambda: 1 << 16)
    with pytest.raises(oprun.InputError, match=f"while #.*{words}"):
        oprun.run_model(endless(tmp_path, *ops), {"x": X, "n": N})


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((FLOW, {"x": X}), "needs the input n"),
        ((FLOW, {"x": X, "n": N, "X": X}), "did you mean 'x'"),
        ((FLOW, {"x": X.astype(float), "n": N}), "x is float64, and the model takes float32"),
        ((FLOW, {"x": X.T, "n": N}), r"declared as \?x4"),
        ((FLOW, {"x": X.tolist(), "n": N}), "must be a NumPy array"),
        ((FLOW, [X, N]), "must be a dict"),
        ((FLOW, {"x": X, "n": N}, "ref", {"x": [[0, 3]]}), "must rise from 0 to 2"),
        ((FLOW, {"x": X, "n": N}, "cpu"), "run a model on ref"),
        ((RECORDED / "flow_v3", {"x": X, "n": N}, "ref@2.6.2"), "cannot read PIR"),
        ((SERVED / "gru_v1", {"words": np.ones((3, 1), np.int64)}), "give their offsets"),
        ((SAVED / "train_step.pdmodel", {}), "fetches no output"),
        ((None, {}), "must be a path"),
    ],
)
def test_bad_input_is_named(arguments, words):
    with pytest.raises(oprun.InputError, match=words):
        oprun.run_model(*arguments)


def test_missing_weights_are_not_made_up(tmp_path):
    shutil.copy(FLOW / "__model__", tmp_path)
    with pytest.raises(oprun.InputError, match="does not hold the weights"):
        oprun.run_model(tmp_path, {"x": X, "n": N})


@pytest.mark.peers
def test_a_real_release_runs_it_too(peer_python):
    inputs, lod = served("gru_v1")
    outputs = oprun.run_model(SERVED / "gru_v1", inputs, f"paddle@{peer_python('2.6.2')}", lod)
    assert_as_recorded(outputs, np.load(RECORDED / "gru_v1.npz"))
