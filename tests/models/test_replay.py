import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from oprun import InputError
from oprun.checks.context import Context
from oprun.checks.folders import load_check
from oprun.checks.replay import start
from oprun.checks.replay.model import Request, replay_model
from oprun.checks.replay.sides import Side
from oprun.checks.replay.store import TensorStore
from oprun.checks.replay.trace import Trace
from oprun.checks.verify import Criteria
from oprun.core.errors import KernelCrashError
from oprun.core.tensors import fits
from oprun.programs import jobs
from oprun.programs.infer import follow
from oprun.programs.loading import load
from oprun.programs.on_paddle import run_job
from oprun.releases import targets
from oprun.results import tally

from .building import EXPORTED, OVERHANGING, SAVED, Builder, one_op, oprun

peers = pytest.mark.peers
CONVNET = SAVED / "convnet_v1"


def replay(model, old, new, given=None, output=None, accept=()):
    context = Context("replay")
    context.open = {"old": old, "new": new}.get
    request = Request(model, "old", "new", given or {}, output=output, routes=["executor"])
    return replay_model(context, request, context.criteria(accept=accept))


def tamper(monkeypatch, device, change):
    """`change` gets the arguments of each program that the device is to run, and may edit them."""
    request = device.child.request

    def changed(method, arguments, timeout):
        if method == "run_program":
            change(arguments)
        elif method == "run":
            # A case with a mapping is sent as one op, whose inputs go by their slots.
            named = {"inputs": {f"in.{slot}": (x, ()) for slot, x in arguments["inputs"].items()}}
            change(named)
            arguments["inputs"] = {name[3:]: x for name, (x, _) in named["inputs"].items()}
        return request(method, arguments, timeout)

    monkeypatch.setattr(device.child, "request", changed)


def unpassed(run):
    return [(r.op, r.status, r.cause or r.reason) for r in run.results if r.status != "pass"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([CONVNET, "--device", "cpu"], "cpu cannot run a model"),
        ([CONVNET, "--route", "infrence"], "did you mean 'inference'"),
        ([CONVNET, "--from", "1.8.5"], "drop it, or --from"),
        ([CONVNET, "--configure", "none.py"], "none.py is no file"),
        ([CONVNET, "--configure", "x.npy"], "--configure is for a predictor"),
        ([CONVNET, "--samples", "."], "x.npy is no sample"),
        ([CONVNET, "--lod", "image=0,x"], "give offsets that rise from 0"),
        ([CONVNET, "--lod", "imag=0,2"], "did you mean 'image'"),
        ([EXPORTED / "sequences_v1", "--lod", "words=0,5,3"], "must rise from 0 to 3"),
        ([CONVNET, "-i", "imag=x.npy"], "did you mean 'image'"),
        ([CONVNET, "-i", "image=x.npy"], "is float64, and the model takes float32"),
        ([CONVNET, "-i", "image=x.npy", "--shape", "image=1,3,16,16"], "drop its --shape"),
        ([CONVNET, "--weights", "x.npy"], "does not hold this program's weights"),
        ([EXPORTED / "open_sizes_v1", "--shape", "image=9999,3,99999,99999"], "memory"),
        ([CONVNET, "--weights", "x.npy", "--seed-weights"], "either --weights or"),
        (["__model__"], "the op save uses files"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused(tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", np.zeros((1, 3, 16, 16)))
    one_op("save", [1], file_path="written").save(tmp_path)
    outcome = oprun("replay", "--against", "ref", "--device", "ref@3.3.1", *arguments)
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
    ending = "2 mismatch, 15 pass; fails on executor; holds for inference\n"
    for part in ("MISMATCH pool2d #6", "cause: P1", "off by up to", ending):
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

    def with_heavier_filters(arguments):
        if "in.Filter" in arguments["inputs"]:
            array, lod = arguments["inputs"]["in.Filter"]
            arguments["inputs"]["in.Filter"] = array * np.float32(1.001), lod

    with monkeypatch.context() as patch:
        tamper(patch, new, with_heavier_filters)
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

    def without_lod(method, *sent):
        reply = request(method, *sent)
        return dict.fromkeys(reply, ()) if method == "run_program" else reply

    monkeypatch.setattr(new.child, "request", without_lod)
    assert unpassed(replay(model, old, new)) == [
        ("fetch", "mismatch", "its sequence offsets (LoD) differ")
    ]


@peers
def test_a_release_against_itself_does_not_pass(paddle):
    run = replay(CONVNET, paddle("1.8.5"), paddle("1.8.5"))
    assert (run.summary, run.exit_status) == ({"skipped": 16}, 1)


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
    assert [entry[:2] for entry in unpassed(run)] == [
        ("reshape2", "skipped"),  # both sequences are of class 0
        ("one_hot", "error"),
        ("fetch", "error"),
    ]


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
def test_followed_sizes_are_those_of_a_real_run(paddle, model, release, size):
    program = load(EXPORTED / model)
    shapes = dict.fromkeys(program.inputs, (1, 3, *size))
    tensors = start.gather(program, {}, shapes, None).tensors
    trace = Trace(Side(paddle(release), program, {}, None, Path()), tensors)
    seen = dict(run_job(paddle(release), jobs.whole(program, tensors, trace.taps)))
    settled = 0
    for step in follow(program, shapes, targets.release(release)):
        if step.op in trace.ops and len(step.op.inputs.get("X", ())) == 1:
            real = trace.case(step.op, seen, "").call.inputs["X"].shape
            followed = step.given[step.op.inputs["X"][0]].before.shape
            assert fits(real, followed)
            settled += real == followed and len(real) == 4
    assert settled >= 10


def test_a_full_disk_is_bad_input(monkeypatch):
    monkeypatch.setattr(TensorStore, "_file", lambda *_: Path("/dev/full"))
    with TensorStore() as store, pytest.raises(InputError, match=r"No space left.*TMPDIR"):
        store.add(0, jobs.Tensor(np.ones(4)))


@peers
def test_a_full_disk_is_not_blamed_on_the_model(paddle, monkeypatch):
    monkeypatch.setattr(TensorStore, "_file", lambda *_: Path("/dev/full"))
    with pytest.raises(InputError, match=r"^cannot keep the model's tensors .* No space left"):
        replay(CONVNET, paddle("1.8.5"), paddle("3.3.1"))


@peers
def test_a_failed_control_run_is_no_skip(paddle, monkeypatch, tmp_path):
    def crash_alone(arguments):
        if "in.X" in arguments["inputs"]:
            raise KernelCrashError("killed")

    tamper(monkeypatch, paddle("1.8.5"), crash_alone)
    model = one_op("pool2d", [1, 2, 8, 8], **OVERHANGING).save(tmp_path)
    pool, _ = replay(model, paddle("1.8.5"), paddle("3.3.1")).results
    assert (pool.status, pool.cause) == ("mismatch", "P1")
    assert "alone, it fails on the old release too: killed" in pool.notes


@peers
@pytest.mark.parametrize("large", [-1e4, -1e9, 1333])
def test_large_values_hide_no_change_in_an_op_or_an_output(paddle, tmp_path, large):
    x = np.random.default_rng(0).uniform(0, 0.05, (1, 2, 8, 8)).astype(np.float32)
    x[0, 0, :2, :2] = large
    model = one_op("pool2d", x.shape, **OVERHANGING).save(tmp_path)
    run = replay(model, paddle("1.8.5"), paddle("3.3.1"), {"x": x})
    assert unpassed(run) == [("pool2d", "mismatch", "P1"), ("fetch", "mismatch", None)]


@peers
def test_an_op_is_held_to_its_own_bound(paddle, monkeypatch, tmp_path):
    def a_little_larger(arguments):
        if "in.X" in arguments["inputs"]:
            arguments["inputs"]["in.X"] = arguments["inputs"]["in.X"][0] * np.float32(1.00004), ()

    model = one_op("pool2d", [1, 2, 9, 9], **OVERHANGING).save(tmp_path)
    tamper(monkeypatch, paddle("3.3.1"), a_little_larger)
    run = replay(model, paddle("1.8.5"), paddle("3.3.1"))
    assert unpassed(run) == [("pool2d", "mismatch", None)]


@peers
def test_a_long_average_in_another_order_raises_no_alarm(paddle, tmp_path):
    x = np.random.default_rng(0).uniform(0, 1, (1, 16, 300, 300)).astype(np.float32)
    model = one_op("pool2d", x.shape, pooling_type="avg", ksize=[1, 1], global_pooling=True)
    run = replay(model.save(tmp_path), paddle("1.8.5"), paddle("3.3.1", onednn=True), {"x": x})
    assert run.summary == {"pass": 2}


@peers
def test_seeded_values_find_a_change_in_rounding(paddle, tmp_path):
    run = replay(one_op("round", [2, 4]).save(tmp_path), paddle("2.6.2"), paddle("3.3.1"))
    assert run.summary == {"mismatch": 2}
    builder = Builder().op("elementwise_floordiv", {"X": "x", "Y": "d"}, {"Out": "y"})
    for name in "xdy":
        builder.variable(name, [2, 4], "int64")
    run = replay(builder.save(tmp_path), paddle("1.8.5"), paddle("3.3.1"))
    assert run.summary == {"mismatch": 2}


def pool_of_zeros_plus_x(folder):
    builder = Builder()
    for name in ("x", "zeros", "pooled", "y"):
        builder.variable(name, [1, 2, 4, 4])
    builder.op("scale", {"X": "x"}, {"Out": "zeros"}, scale=0.0)
    builder.op("pool2d", {"X": "zeros"}, {"Out": "pooled"}, pooling_type="avg", ksize=[1, 1])
    return builder.op("elementwise_add", {"X": "x", "Y": "pooled"}, {"Out": "y"}).save(folder)


@peers
def test_zeros_and_constants_prove_nothing(paddle, tmp_path):
    old, new = paddle("1.8.5"), paddle("3.3.1")
    run = replay(pool_of_zeros_plus_x(tmp_path), old, new)
    assert (run.unchecked, run.exit_status) == (["pool2d #1 pooled, which saw only zeros"], 1)
    model, given = one_op("tanh", [4]).save(tmp_path), {"x": np.float32([50, 60, 70, 80])}
    run = replay(model, old, new, given)
    assert (run.unchecked, run.exit_status) == (["the model output y"], 1)
    assert replay(model, old, new, given, accept=["skipped"]).exit_status == 0


@peers
def test_an_op_gets_the_scalars_that_the_new_release_would_give_it(paddle):
    run = replay(EXPORTED / "joined_sizes_v1", paddle("1.8.5"), paddle("3.3.1"))
    assert [entry[:2] for entry in unpassed(run)] == [("concat", "error"), ("fetch", "error")]


@peers
def test_an_op_that_stops_the_model_is_not_listed_as_agreeing(paddle, monkeypatch, tmp_path):
    def refuse_whole(arguments):
        if "x" in arguments["inputs"]:
            raise InputError("tanh: no")

    tamper(monkeypatch, paddle("3.3.1"), refuse_whole)
    run = replay(one_op("tanh", [4]).save(tmp_path), paddle("1.8.5"), paddle("3.3.1"))
    assert run.summary == {"error": 1, "skipped": 1}


def chain(folder, length):
    builder = Builder()
    builder.variable("v0", [4])
    for place in range(length):
        output = builder.variable(f"v{place + 1}", [4])
        builder.op("scale", {"X": f"v{place}"}, {"Out": output}, scale=1.001)
    return builder.save(folder)


@peers
def test_tapping_many_ops_takes_little_memory(paddle, tmp_path):
    def peak():
        status = Path(f"/proc/{old.child._process._pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) << 10

    old = paddle("2.6.2")
    old.child.stop()
    replay(chain(tmp_path, 2), old, old)
    before = peak()
    replay(chain(tmp_path, 2000), old, old)
    assert peak() - before < 200 << 20


@peers
def test_sigterm_leaves_no_folder(peer_python, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    old, new = (f"paddle@{peer_python(release)}" for release in ("1.8.5", "3.3.1"))
    arguments = ["replay", chain(tmp_path, 2000), "--against", old, "--device", new]
    environment = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen([sys.executable, "-m", "oprun", *arguments], env=environment) as process:
        while process.poll() is None and not list(scratch.glob("oprun-*/*.npy")):
            time.sleep(0.02)
        assert process.poll() is None
        process.send_signal(signal.SIGTERM)
    assert process.returncode != 0
    assert not list(scratch.glob("oprun-*"))
