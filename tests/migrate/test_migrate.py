"""The command, on models that the old releases saved and on small built ones."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import oprun as api
from oprun.programs.formats import weights
from oprun.programs.loading import load
from oprun.releases import table
from tests.models.building import Builder
from tests.support import ROOT, assert_refused, oprun, oprun_json
from tests.test_docs import follow

SAVED, SERVED = Path(__file__).with_name("saved"), ROOT / "tests/models/served"
CAUSES = {
    "convnet_v1": "P1",
    "reversed_slice": "IDX7",
    "relu6_threshold": "ACT2",
    "floor_divide": "ARITH2",
    "round_halves": "FUNC1",
    "joined_sizes": "IDX1",
    "pad2d": "IMG17",
}
pytestmark = pytest.mark.usefixtures("here")


def migrate(model, *options):
    return oprun_json("migrate", model, "--to", "3.3.1", "-o", "out", *options)


def refusal(model, *options, output="out"):
    return oprun("migrate", model, "--to", "3.3.1", "-o", output, *options)


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()}


def weights_of(model):
    program = load(Path(model))
    return {v.name: x.tobytes() for v, x in weights.load(program, weights.find(program)).items()}


def built(shapes, ops, outputs=("y",)):
    """`shapes` has every variable. Those that start with x are the inputs."""
    model = Builder()
    for name, kind in ((b"feed", 9), (b"fetch", 10)):
        model.root.variables.add(name=name, persistable=True).type.kind = kind
    for name, declared in shapes.items():
        model.variable(name, *declared)
    for column, name in enumerate(name for name in shapes if name.startswith("x")):
        model.op("feed", {"X": "feed"}, {"Out": name}, col=column)
    ops(model)
    for column, name in enumerate(outputs):
        model.op("fetch", {"X": name}, {"Out": "fetch"}, col=column)
    Path("built").mkdir()
    return model.save(Path("built"))


@pytest.mark.parametrize(("name", "cause"), CAUSES.items())
def test_the_result_gives_the_old_answers_and_scans_clean(name, cause):
    before = contents(SAVED / name)
    status, report = migrate(SAVED / name)
    assert status == 0
    assert {r["cause"] for r in report["results"] if not r["route"]} == {cause}
    assert oprun("scan", "out", "--to", "3.3.1").exit_code == 0
    old, new = load(SAVED / name), load(Path("out"))
    assert weights_of("out") == weights_of(SAVED / name)
    assert before == contents(SAVED / name)
    rng = np.random.default_rng(5)
    inputs = {
        name: (rng.integers(-40, 40, (3, *v.shape[1:])) / 4).astype(v.dtype)
        for name, v in old.inputs.items()
    }
    wanted = api.run_model(SAVED / name, inputs, f"ref@{old.writer}")
    found = api.run_model("out", inputs, "ref@3.3.1")
    assert (list(new.inputs), list(found)) == (list(old.inputs), list(wanted))
    for output, array in wanted.items():
        np.testing.assert_allclose(found[output], array, rtol=1e-5, atol=1e-6)


def test_a_model_that_needs_nothing_is_repackaged_with_the_files_beside_it():
    model = Path(shutil.copytree(SERVED / "decoder_v2", "model"))
    (model / "labels.txt").write_text("cat\n")
    status, report = migrate(model, "--samples", samples_of(model))
    assert (status, [r for r in report["results"] if not r["route"]]) == (0, [])
    stored = [[op.stored for op in load(each).ops] for each in (model, Path("out"))]
    assert stored[0] == stored[1]
    assert contents("out") | {Path("model.pdmodel"): b""} == contents(model) | {
        Path("model.pdmodel"): b""
    }


def samples_of(model):
    shutil.copytree(model / "inputs", "samples/first")
    return "samples"


def test_an_op_in_a_body_is_rewritten():
    def ops(model):
        body = model.block(0)
        model.op("fill_constant", {}, {"Out": "yes"}, shape=("int64s", [1]), dtype=0, value=1.0)
        model.op("relu6", {"X": "x"}, {"Out": "y"}, threshold=0.25, block=body)
        reads = {"Cond": "yes", "Input": "x"}
        model.op(
            "conditional_block",
            reads,
            {"Out": "y"},
            sub_block=("block", 1),
            is_scalar_condition=True,
        )

    model = built({"x": ([-1, 4],), "y": ([-1, 4],), "yes": ([1], "bool")}, ops)
    assert migrate(model)[0] == 0
    assert [op.type for op in load(Path("out")).blocks[1].ops] == ["brelu"]


@pytest.mark.parametrize("algorithm", ["EXPLICIT", "SAME"])
def test_one_result_serves_every_open_size(algorithm):
    attrs = {"pooling_type": "avg", "ksize": [4, 3], "strides": [3, 2], "exclusive": False}
    attrs |= {"ceil_mode": algorithm != "SAME", "padding_algorithm": algorithm}
    model = built(
        {"x": ([-1, 2, -1, -1],), "y": ([-1, 2, -1, -1],)},
        lambda model: model.op("pool2d", {"X": "x"}, {"Out": "y"}, **attrs),
    )
    assert migrate(model)[0] == 0
    for size in range(1, 10):
        inputs = {"x": np.random.default_rng(size).random((1, 2, size, size), np.float32)}
        wanted = api.run_model(model, inputs, "ref@1.8.5")["y"]
        np.testing.assert_allclose(api.run_model("out", inputs, "ref@3.3.1")["y"], wanted, 1e-5)


def test_all_ops_without_a_rewrite_are_named_at_once_and_nothing_is_written():
    def ops(model):
        model.op("space_to_depth", {"X": "x"}, {"Out": "a"})
        model.op("relu6", {"X": "a"}, {"Out": "b"}, threshold=2.0)
        model.op("stanh", {"X": "b"}, {"Out": "y"})

    status, report = migrate(built(dict.fromkeys("xaby", ([2, 4],)), ops))
    found = [(result["op"], result["status"]) for result in report["results"]]
    assert (status, found) == (1, [("space_to_depth", "missing"), ("stanh", "uncovered")])
    assert [path.name for path in Path().iterdir()] == ["built"]


def test_a_wrong_rewrite_fails_the_proof_and_leaves_nothing(monkeypatch):
    monkeypatch.setitem(vars(table.rows()["ACT2"]), "rewrite", lambda g, x: g.op("relu", X=x))
    status, report = migrate(SAVED / "relu6_threshold")
    assert (status, report["summary"]) == (1, {"mismatch": 1, "changed": 1})
    assert list(Path().iterdir()) == []


def test_a_route_that_was_not_run_is_not_proven():
    status, report = migrate(SAVED / "pad2d", "--route", "executor", "--route", "inference")
    assert (status, report["unchecked"]) == (1, ["the route inference"])
    assert list(Path().iterdir()) == []


def test_a_known_fault_of_the_default_predictor_is_avoided_without_paddle():
    assert migrate(SERVED / "bn_affine_v1")[1]["results"][0]["cause"] == "ROUTE1"
    assert migrate(SERVED / "bn_affine_v1", "--route", "executor", "--force")[0] == 0
    assert "affine_channel" in [op.type for op in load(Path("out")).ops]


def test_nothing_of_the_users_is_replaced():
    model = Path(shutil.copytree(SAVED / "pad2d", "models/old"))
    Path("notes").mkdir()
    Path("notes/a.txt").touch()
    before = contents(".")
    for output in ("models/old", "models", "."):
        assert_refused(refusal(model, "--force", output=output), "must stay as it is")
    assert_refused(refusal(model, "--force", output="notes"), "holds no migrated model")
    assert_refused(refusal(model, output="notes/a.txt"), "is a file")
    assert contents(".") == before
    assert refusal(model).exit_code == 0
    assert_refused(refusal(model), "--force")


def test_what_cannot_be_done_is_refused():
    assert_refused(refusal(SAVED / "pad2d", "--format", "json"), "--device paddle@")
    assert_refused(refusal(SAVED / "pad2d", "--device", "ref@2.6.2"), "but --to is 3.3.1")
    assert_refused(refusal(SERVED / "resize_json", "--format", "pdmodel"), "is PIR")
    assert_refused(refusal(ROOT / "tests/models/saved/convnet_v1"), "--seed-weights")
    assert list(Path().iterdir()) == []


def test_seeded_weights_are_never_written():
    assert migrate(ROOT / "tests/models/saved/convnet_v1", "--seed-weights")[0] == 0
    assert list(contents("out")) == [Path("model.pdmodel")]


def test_the_walk_through():
    Path("tests").symlink_to(ROOT / "tests")
    follow("docs/migrate.md", ROOT)


@pytest.fixture(scope="module")
def latest(peer_python):
    """Started once, since that takes longer than a migration."""
    from oprun import devices

    name = f"paddle@{peer_python('3.3.1')}"
    with devices.open_device(name) as device, pytest.MonkeyPatch.context() as patch:
        opened = devices.open_device
        patch.setattr(device, "close", lambda: None)
        patch.setattr(devices, "open_device", lambda n, *s: device if n == name else opened(n, *s))
        yield "--device", name


def statuses(report):
    return {each["route"]: each["status"] for each in report["totals"]["routes"]}


@pytest.mark.peers
@pytest.mark.parametrize("saved_as", ["pdmodel", "json"])
@pytest.mark.parametrize("name", CAUSES)
def test_the_result_holds_on_the_real_release(latest, name, saved_as):
    status, report = migrate(SAVED / name, *latest, "--format", saved_as)
    assert (status, statuses(report)) == (0, {"executor": "pass", "inference": "pass"})
    assert sorted(map(str, contents("out"))) == sorted([f"model.{saved_as}", "model.pdiparams"])


@pytest.mark.peers
@pytest.mark.parametrize("name", ["decoder_v2", "gru_v1", "deconv_to_pir"])
def test_a_json_keeps_the_names_their_order_and_the_weights(latest, name):
    from oprun.checks.replay.sides import Side

    samples = samples_of(SERVED / name)
    assert migrate(SERVED / name, *latest, "--format", "json", "--samples", samples)[0] == 0
    old, new = (Side(None, load(model), {}, None, model) for model in (SERVED / name, Path("out")))
    assert list(new.program.inputs) == list(old.program.inputs)
    assert new.output_names == old.output_names
    assert weights_of("out") == weights_of(SERVED / name)


@pytest.mark.peers
def test_detections_keep_their_offsets_and_the_mark_for_none(latest):
    attrs = {"score_threshold": 0.5, "nms_top_k": 9, "keep_top_k": 9, "background_label": -1}
    slots = {"BBoxes": "x_boxes", "Scores": "x_scores"}
    model = built(
        {"x_boxes": ([-1, 5, 4],), "x_scores": ([-1, 2, 5],), "y": ([-1, 6],)},
        lambda model: model.op("multiclass_nms", slots, {"Out": "y"}, **attrs),
    )
    rng = np.random.default_rng(0)
    Path("samples").mkdir()
    for top in (1, 0.4):
        boxes, scores = rng.random((3, 5, 4), "f4").cumsum(2), rng.random((3, 2, 5), "f4") * top
        np.savez(f"samples/{top}.npz", x_boxes=boxes, x_scores=scores)
    status, report = migrate(model, *latest, "--format", "json", "--samples", "samples")
    assert (status, statuses(report)) == (0, {"executor": "pass", "inference": "pass"})


@pytest.mark.peers
def test_a_json_that_no_detour_helps_comes_with_a_cure_that_works(latest):
    status, report = migrate(SERVED / "resize_json", *latest)
    (cure,) = [result["cure"] for result in report["results"] if result["cure"]]
    assert (status, Path("out/model.json").exists()) == (1, True)
    Path("cure.py").write_text(f"def configure(config): {'; '.join(cure)}")
    assert migrate(SERVED / "resize_json", *latest, "--configure", "cure.py", "--force")[0] == 0


@pytest.mark.peers
def test_the_old_executor_counts_where_its_predictor_disagreed(latest, peer_python):
    old = f"paddle@{peer_python('2.6.2')}"
    status, report = migrate(SAVED / "round_halves", *latest, "--against", old)
    assert status == 0
    assert "executor's answer" in report["results"][0]["remedy"]
