import tempfile
from pathlib import Path

import numpy as np
import pytest

from oprun import cases
from oprun.checks.folders import load_check
from oprun.checks.replay import start
from oprun.checks.replay.run import Replay
from oprun.checks.replay.trace import Trace
from oprun.checks.verify import Criteria
from oprun.devices import open_device
from oprun.devices.outside.paddle_programs import run_job
from oprun.programs import jobs
from oprun.programs.loading import load
from oprun.programs.shapes import follow
from oprun.results import Run, tally

from .building import EXPORTED, SAVED, one_op, oprun

peers = pytest.mark.peers
CONVNET = SAVED / "convnet_v1"


@pytest.fixture(scope="module")
def paddle(peer_python):
    """Each release is started once."""
    devices = {}

    def device(release, *, onednn=False):
        if (release, onednn) not in devices:
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("FLAGS_use_mkldnn", str(int(onednn)))
                devices[release, onednn] = open_device(f"paddle@{peer_python(release)}")
        return devices[release, onednn]

    yield device
    for each in devices.values():
        each.close()


def replay(model, old, new, given=None, output=None):
    program = load(model)
    tensors = start.gather(program, given or {}, {}, None).tensors
    run = Run("replay")
    with tempfile.TemporaryDirectory() as folder:
        replaying = Replay(program, tensors, old, new, Criteria(), Path(folder))
        for op in replaying.ops:
            result, case = replaying.check(op)
            run.results.append(result)
            if case and output:
                cases.save(case, output / f"{op.type}-{op.place}")
        run.results += replaying.check_outputs()
    return run


def unpassed(run):
    return [(r.op, r.status, r.cause or r.reason) for r in run.results if r.status != "pass"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([SAVED / "mixed_ops_pir.json"], "replay takes a ProgramDesc"),
        ([CONVNET], "ref cannot run a model"),
        ([CONVNET, "-i", "imag=x.npy"], "did you mean 'image'"),
        ([CONVNET, "-i", "image=x.npy"], "is float64, and the model takes float32"),
        ([CONVNET, "-i", "image=x.npy", "--shape", "image=1,3,16,16"], "drop its --shape"),
        ([CONVNET, "--weights", "x.npy"], "does not hold this program's weights"),
        ([EXPORTED / "open_sizes_v1", "--shape", "image=9999,3,99999,99999"], "memory"),
        (["__model__"], "the op save uses files"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused(tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", np.zeros((1, 3, 16, 16)))
    one_op("save", [1], file_path="written").save(tmp_path)
    outcome = oprun("replay", *arguments, "--against", "ref", "--device", "ref@3.3.1")
    assert (outcome.exit_code, outcome.stdout) == (2, "")
    assert cause in outcome.stderr


def test_seeded_values_suit_their_use():
    tensors = start.gather(load(SAVED / "resnet18.pdmodel"), {}, {}, None).tensors
    program = load(SAVED / "resnet18.pdmodel")
    for op in program.ops:
        if op.type == "batch_norm":
            assert tensors[op.inputs["Variance"][0].name].array.min() > 0
    words = start.gather(load(EXPORTED / "sequences_v1"), {}, {}, None).tensors["words"]
    assert (words.lod, 1 < words.array.max() < 50) == ([[0, 4, 8]], True)


@peers
def test_the_command_finds_the_pool_and_saves_it(tmp_path, peer_python, paddle):
    old, new = (f"paddle@{peer_python(release)}" for release in ("1.8.5", "3.3.1"))
    outcome = oprun("replay", CONVNET, "--against", old, "--device", new, "-o", tmp_path)
    assert outcome.exit_code == 1
    assert outcome.stdout.count("MISMATCH") == 1
    for part in ("MISMATCH pool2d #6", "cause: P1", "off by up to", "14 pass, 2 mismatch"):
        assert part in outcome.stdout
    check = load_check(tmp_path / "pool2d-6", Criteria())
    assert check.on(paddle("1.8.5")).status == "pass"
    assert check.on(paddle("3.3.1")).cause == "P1"


@peers
def test_resnet_raises_no_alarm(paddle):
    run = replay(SAVED / "resnet18.pdmodel", paddle("2.6.2"), paddle("3.3.1"))
    assert run.summary == {"pass": 72}
    assert all(diff.finite == diff.compared for result in run.results for diff in result.outputs)


@peers
def test_onednn_rounding_raises_no_alarm(paddle):
    run = replay(CONVNET, paddle("1.8.5"), paddle("3.3.1", onednn=True))
    assert run.summary == {"pass": 16}
    assert any(result.outputs[0].worst_absolute for result in run.results if result.op == "conv2d")


@peers
def test_a_small_error_in_conv2d_is_caught_and_its_case_replays(paddle, monkeypatch, tmp_path):
    old, new = paddle("2.6.2"), paddle("3.3.1")
    request = new.child.request

    def with_heavier_filters(method, arguments, timeout):
        inputs = {
            name: (array * np.float32(1.001) if name == "in.Filter" else array, lod)
            for name, (array, lod) in arguments["inputs"].items()
        }
        return request(method, {**arguments, "inputs": inputs}, timeout)

    with monkeypatch.context() as patch:
        patch.setattr(new.child, "request", with_heavier_filters)
        assert (
            unpassed(replay(CONVNET, old, new, output=tmp_path))
            == [("conv2d", "mismatch", None)] * 2
        )
        check = load_check(tmp_path / "conv2d-1", Criteria())
        assert check.on(new).status == "mismatch"
    assert [check.on(device).status for device in (paddle("1.8.5"), old, new)] == ["pass"] * 3
    assert load_check(tmp_path / "conv2d-1", Criteria(against=old)).on(new).status == "pass"


@peers
def test_all_nan_never_passes(paddle, tmp_path):
    model = one_op("tanh", [4]).save(tmp_path)
    run = replay(model, paddle("2.6.2"), paddle("3.3.1"), {"x": np.full(4, np.nan, np.float32)})
    assert (run.summary, run.exit_status) == ({"error": 2}, 1)


@peers
def test_an_output_that_loses_its_sequences_is_a_mismatch(paddle, monkeypatch, tmp_path):
    builder = one_op("tanh", [-1, 1])
    builder.root.variables[0].type.dense.lod_level = 1
    model, old, new = builder.save(tmp_path), paddle("2.6.2"), paddle("3.3.1")
    assert unpassed(replay(model, old, new)) == []
    request = new.child.request
    monkeypatch.setattr(new.child, "request", lambda *sent: dict.fromkeys(request(*sent), ()))
    assert unpassed(replay(model, old, new)) == [
        ("fetch", "mismatch", "its sequence offsets (LoD) differ")
    ]


@peers
def test_a_release_against_itself_does_not_pass(paddle):
    run = replay(CONVNET, paddle("1.8.5"), paddle("1.8.5"))
    assert (run.summary, run.exit_status) == ({"skipped": 15}, 1)


@peers
def test_bodies_are_compared_and_control_flow_is_skipped(paddle):
    run = replay(EXPORTED / "loop_v1", paddle("1.8.5"), paddle("3.3.1"))
    found = unpassed(run)
    assert [gap.rpartition(" ")[0] for gap in run.unchecked] == ["the model output"]
    assert [entry for entry in found if entry[1] != "skipped"] == [
        ("pool2d", "mismatch", "P2a"),
        ("fetch", "mismatch", None),
    ]
    assert {
        ("while", "skipped", "control flow"),
        ("uniform_random", "skipped", "random"),
        ("fetch", "skipped", "it depends on a random op"),
    } < set(found)


@peers
def test_sequences_are_compared_and_a_missing_op_is_an_error(paddle):
    run = replay(EXPORTED / "sequences_v1", paddle("1.8.5"), paddle("3.3.1"))
    assert [entry[:2] for entry in unpassed(run)] == [("one_hot", "error"), ("fetch", "error")]


@peers
def test_a_training_step_is_compared_op_by_op(paddle):
    run = replay(EXPORTED / "adam_step_v1", paddle("1.8.5"), paddle("2.6.2"))
    assert [entry[:2] for entry in unpassed(run)] == [
        ("batch_norm", "error"),  # in training, it now needs an output that 1.8.5 did not save
        ("pool2d", "mismatch"),
        ("dropout", "skipped"),
        ("pool2d_grad", "mismatch"),
        ("fetch", "error"),
    ]
    run = replay(SAVED / "train_step.pdmodel", paddle("2.6.2"), paddle("3.3.1"))
    assert tally(run.results) == {"pass": 26, "error": 2}
    assert unpassed(run)[0][0] == "max_pool2d_with_index_grad"


@peers
def test_attributes_in_variables_and_integer_inputs(paddle):
    run = replay(SAVED / "mixed_ops.pdmodel", paddle("2.6.2"), paddle("3.3.1"))
    assert (run.summary, run.exit_status) == ({"pass": 23, "skipped": 6}, 0)


@peers
@pytest.mark.parametrize("size", [(50, 39), (33, 64)])
@pytest.mark.parametrize(
    ("model", "release"), [("open_sizes_v1", "1.8.5"), ("unet_v2.pdmodel", "2.6.2")]
)
def test_followed_sizes_are_those_of_a_real_run(paddle, tmp_path, model, release, size):
    program = load(EXPORTED / model)
    shapes = dict.fromkeys(program.inputs, (1, 3, *size))
    tensors = start.gather(program, {}, shapes, None).tensors
    trace = Trace(program, tensors)
    seen = run_job(paddle(release), jobs.whole(program, tensors, trace.taps), tmp_path)
    settled = 0
    for step in follow(program, shapes):
        if step.op in trace.ops and len(step.op.inputs.get("X", ())) == 1:
            real, followed = trace.case(step.op, seen, "").call.inputs["X"].shape, step.shape()
            assert all(size in (true, -1) for true, size in zip(real, followed, strict=False))
            settled += real == followed and len(real) == 4
    assert settled >= 10
