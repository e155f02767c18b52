"""`replay` on whole models: routes, blame, samples, PIR, and imitations as either side."""

import os
import pickle
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from oprun import InputError
from oprun.checks.context import Context
from oprun.checks.replay.blame import find_cure
from oprun.checks.replay.model import Request, replay_model
from oprun.devices import open_device
from oprun.devices.base import Settings
from oprun.releases.routes import ROUTES
from oprun.reports import html, junit, markdown, wording
from tests.support import oprun_json

from .building import EXPORTED, OVERHANGING, SAVED, Builder, one_op, oprun

peers = pytest.mark.peers
SERVED = Path(__file__).with_name("served")
"""With their weights and inputs."""
CONVNET, AFFINE = SAVED / "convnet_v1", SERVED / "bn_affine_v1"
FUSION = "conv_affine_channel_onednn_fuse_pass"


def replay(model, old, new, *routes, **more):
    context = Context("replay")
    sides = {"old": old, "new": new}
    context.open = {n: open_device(d) if isinstance(d, str) else d for n, d in sides.items()}.get
    more.setdefault("inputs", {file.stem: np.load(file) for file in model.glob("inputs/*.npy")})
    request = Request(model, "old", "new", routes=routes, **more)
    return replay_model(context, request, context.criteria())


def statuses(run):
    return {each.route: each.status for each in run.routes}


def configuring(folder, *lines):
    body = "".join(f"    {line}\n" for line in lines)
    (folder / "own.py").write_text(f"import os, signal, time\ndef configure(config):\n{body}")
    return folder / "own.py"


def test_with_no_paddle_the_writer_is_imitated():
    status, found = oprun_json("replay", CONVNET, "--device", "ref@3.3.1")
    failed = [r for r in found["results"] if r["status"] != "pass"]
    assert status == 1
    assert [(r["op"], r["route"], r["cause"], r["against"]) for r in failed] == [
        ("pool2d", None, "P1", "ref@1.8.5"),
        ("fetch", "executor", None, "ref@1.8.5"),
    ]
    assert any("An imitation knows only the executor" in note for note in found["notes"])
    assert "No route checked a GPU, TensorRT or INT8." in found["notes"]


def test_a_release_that_was_not_measured_is_judged_as_the_nearest():
    outcome = oprun("replay", CONVNET, "--from", "2.5.2", "--device", "ref@3.3.1")
    assert "Paddle 2.5.2 was not measured, so it is judged as 2.6.2." in outcome.stdout
    assert outcome.stdout.endswith("OK: 16 pass; holds for executor\n")


def test_a_route_that_an_imitation_lacks_is_not_checked():
    run = replay(AFFINE, "ref@1.8.5", "ref@3.3.1", "executor", "jit")
    assert (run.exit_status, run.unchecked) == (1, ["the route jit"])
    assert wording.verdict(run).endswith("; holds for executor; not checked: the route jit")


@pytest.mark.parametrize(
    ("model", "op"), [("pad2d_v1.pdmodel", "pad2d"), ("joined_sizes_v1", "concat")]
)
def test_an_op_that_the_imitated_release_cannot_run_is_a_failure(model, op):
    run = replay(EXPORTED / model, "ref@1.8.5", "ref@3.3.1")
    assert [(r.op, r.status) for r in run.failures] == [(op, "error"), ("fetch", "error")]


def test_a_constant_output_counts_only_on_real_values():
    model = SERVED / "decoder_v2"
    assert replay(model, "ref@2.6.2", "ref@3.3.1").exit_status == 0


def test_a_saturated_output_proves_something_only_of_real_values(tmp_path):
    builder = Builder()
    for name in ("x", "large", "y"):
        builder.variable(name, [4])
    builder.op("scale", {"X": "x"}, {"Out": "large"}, bias=100.0)
    model = builder.op("tanh", {"X": "large"}, {"Out": "y"}).save(tmp_path)
    assert replay(model, "ref@1.8.5", "ref@3.3.1").unchecked == ["the model output y"]
    given = {"x": np.float32([1, 2, 3, 4])}
    assert replay(model, "ref@1.8.5", "ref@3.3.1", inputs=given).exit_status == 0
    alike = {"x": np.ones(4, np.float32)}
    assert replay(model, "ref@1.8.5", "ref@3.3.1", inputs=alike).exit_status == 1


def test_the_worst_sample_is_shown_and_its_ops_are_compared(tmp_path):
    model, folder = one_op("round", [1, 3], version=2006002).save(tmp_path), tmp_path / "samples"
    (folder / "a").mkdir(parents=True)
    np.save(folder / "a" / "x.npy", np.float32([[1.2, 2.2, 3.2]]))
    np.savez(folder / "b.npz", x=np.float32([[2.2, 2.5, 0]]))
    np.savez(folder / "c.npz", x=np.float32([[7.2, 2.2, 0]]))
    status, found = oprun_json("replay", model, "--samples", folder, "--device", "ref@3.3.1")
    op, output = found["results"]
    assert (status, op["status"], output["status"]) == (1, "mismatch", "mismatch")
    assert output["samples"] == {"count": 3, "failing": 1, "worst": "b.npz", "top_class_changes": 1}
    np.savez(folder / "d.npz", x=np.zeros((1, 3)))
    outcome = oprun("replay", model, "--samples", folder, "--device", "ref@3.3.1")
    assert outcome.exit_code == 2
    assert "d.npz: input x is float64" in outcome.stderr


def test_offsets_split_an_input_into_sequences():
    model = SERVED / "gru_v1"
    words = f"words={model}/inputs/words.npy"
    for given in (["-i", words], []):
        _, found = oprun_json(
            "replay", model, *given, "--lod", "words=0,4,13,15", "-d", "ref@3.3.1"
        )
        assert found["results"][-1]["outputs"][0]["shape"][0] == 3


def test_another_file_is_held_against_the_model(tmp_path):
    def pool(name, **attrs):
        (tmp_path / name).mkdir()
        return one_op("pool2d", [1, 2, 8, 8], **OVERHANGING | attrs).save(tmp_path / name)

    model = pool("old", exclusive=True)
    for other, status in ((model, "pass"), (pool("new", pooling_type="max"), "mismatch")):
        run = replay(model, "ref@3.3.1", "ref@3.3.1", new_model=other)
        assert [(r.route, r.status) for r in run.results] == [("executor", status)]


def test_a_pir_model_is_compared_op_by_op_with_no_paddle():
    run = replay(SERVED / "resize_json", "ref@3.3.1", "ref")
    assert run.exit_status == 0
    assert {"pd_op.conv2d", "pd_op.nearest_interp", "fetch"} < {r.op for r in run.results}


def test_seeded_values_suit_a_pir_model():
    """Its segment ids must not decrease."""
    assert not replay(SAVED / "mixed_ops_pir.json", "ref@3.3.1", "ref").failures


@pytest.mark.parametrize("guilty", [["a"], ["h"], ["c", "f"]])
def test_bisection_finds_each_guilty_pass(guilty):
    def is_right(changes):
        return {(name,) for name in guilty} <= {change.arguments for change in changes}

    cure = find_cure(ROUTES["inference"], is_right, lambda: list("abcdefgh"), configured=False)
    assert cure.passes == guilty


@peers
def test_a_fusion_is_blamed_on_its_route_only_and_its_cure_works(paddle, tmp_path):
    old, new = paddle("1.8.5"), paddle("3.3.1")
    run = replay(AFFINE, old, new, "all")
    assert statuses(run) == dict.fromkeys(ROUTES, "pass") | {"inference": "mismatch"}
    (failure,) = run.failures
    assert (failure.route, failure.blamed_pass) == ("inference", FUSION)
    assert all(each.latency.old > 0 < each.latency.new for each in run.routes)
    assert f"| inference | mismatch | {FUSION} |" in markdown.render(run)
    assert f"<td>{FUSION}</td>" in html.render(run)
    suites = ElementTree.fromstring(junit.render(run))
    assert "(inference)" in suites.find(".//testcase[failure]").get("name")
    assert f"inference | mismatch | {FUSION}" in suites.find("*[@name='routes']/system-out").text
    own = configuring(tmp_path, *failure.cure)
    assert replay(AFFINE, "ref@1.8.5", new, "inference", configure=own).exit_status == 0


@peers
def test_a_predictor_that_leaves_the_old_executor_is_named(paddle):
    (failure,) = replay(AFFINE, paddle("3.3.1"), paddle("1.8.5"), "inference").failures
    assert (failure.blamed_pass, failure.cure) == (FUSION, [])
    assert failure.notes[0].startswith("On the old side, inference leaves its own executor")


@peers
def test_an_op_that_differs_fails_only_the_executor(paddle):
    assert replay(CONVNET, paddle("1.8.5"), paddle("3.3.1"), "inference").exit_status == 0


@peers
def test_a_model_that_does_not_translate_fails_under_pir(paddle):
    run = replay(SERVED / "deconv_to_pir", "ref@1.8.5", paddle("3.3.1"), "inference", "pir", "jit")
    assert statuses(run) == {"inference": "pass", "pir": "error", "jit": "error"}
    assert "config.enable_new_ir(False)" in run.failures[0].cure


@peers
def test_sequences_reach_the_predictor(paddle):
    model = SERVED / "gru_v1"
    run = replay(model, paddle("1.8.5"), paddle("3.3.1"), inputs={}, samples=model)
    assert statuses(run) == {"executor": "pass", "inference": "pass"}
    assert run.results[-1].outputs[0].shape[0] == 3


@peers
def test_a_pir_model_whole_and_op_by_op(paddle, tmp_path):
    model, new = SERVED / "resize_json", paddle("3.3.1")
    run = replay(model, "ref@3.3.1", new, "executor", "inference", "inference-plain", "jit")
    assert [result.route for result in run.failures] == ["inference"]
    assert run.failures[0].cure
    assert {r.status for r in run.results if r.route is None} == {"pass"}
    assert replay(model, new, "ref@3.3.1").exit_status == 0
    own = configuring(tmp_path, "config.enable_memory_optim()")
    (failure,) = replay(model, "ref@3.3.1", new, "inference-plain", configure=own).failures
    assert f"It is right without the calls of {own}." in failure.notes


@peers
@pytest.mark.parametrize(
    ("deed", "status"),
    [("os.kill(os.getpid(), signal.SIGSEGV)", "crash"), ("time.sleep(99)", "timeout")],
)
def test_a_crash_or_a_hang_is_a_result(paddle, monkeypatch, tmp_path, deed, status):
    new = paddle("3.3.1")
    # It strikes once, so that looking for a cure takes no time.
    once = f"if os.path.exists({str(tmp_path / 'fuse')!r}): os.remove({str(tmp_path / 'fuse')!r})"
    (tmp_path / "fuse").touch()
    own = configuring(tmp_path, "signal.signal(signal.SIGTERM, signal.SIG_IGN)", f"{once}; {deed}")
    with monkeypatch.context() as patch:
        patch.setattr(new, "settings", Settings(timeout=0.25))
        run = replay(AFFINE, "ref@1.8.5", new, "inference-plain", configure=own)
    assert (statuses(run), run.exit_status) == ({"inference-plain": status}, 1)
    assert replay(AFFINE, "ref@1.8.5", new, "inference-plain", configure=own).exit_status == 0


@peers
def test_an_old_route_that_crashes_gives_way_to_the_old_executor(paddle, tmp_path):
    own = configuring(tmp_path, "import paddle", "if paddle.__version__ < '2': os.abort()")
    run = replay(AFFINE, paddle("1.8.5"), paddle("3.3.1"), "inference-plain", configure=own)
    assert (run.exit_status, run.routes[0].against) == (0, "executor")
    assert "SIGABRT" in run.results[-1].warnings[0]


@peers
def test_a_slip_in_the_configure_file_is_bad_input(paddle, tmp_path):
    own = configuring(tmp_path, "config.no_such_call()")
    with pytest.raises(InputError, match=r"own\.py fails on .*no_such_call"):
        replay(AFFINE, "ref@1.8.5", paddle("3.3.1"), "inference", configure=own)


@peers
def test_jit_unpickles_nothing_that_lies_beside_the_model(paddle, tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    model = shutil.copytree(SERVED / "decoder_v2", tmp_path / "model")
    (model / "model.pdiparams.info").write_bytes(pickle.dumps(Marker()))
    before = sorted(tmp_path.rglob("*"))
    assert statuses(replay(model, "ref@2.6.2", paddle("3.3.1"), "jit")) == {"jit": "pass"}
    assert sorted(tmp_path.rglob("*")) == before
