"""What `bench` checks and decides. Verdicts are tested on made-up clocks, never on real time."""

import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from oprun.checks import bench, speed_verdict, workloads
from oprun.devices.cpu import Cpu
from oprun.devices.ref import Reference
from oprun.sampling import Workload
from oprun.workers.kernel_file import KernelFile
from tests.support import TUNED_KERNELS, assert_refused, copy_case, oprun, oprun_json

pytestmark = pytest.mark.usefixtures("here")
SMALL = ("bench", "transpose", "--shape", "8x16", "-a", "axis=1,0")
F32 = np.dtype("float32")


@pytest.fixture
def clocks(monkeypatch):
    """Seconds for a call on cpu and ref and for a copy, which are read with 3% of noise."""
    seconds = {"cpu": 1e-3, "ref": 1e-3, "copy": 5e-4}

    def clock(name):
        # Devices take their turns in a random order, so each needs noise of its own.
        rng = np.random.default_rng(list(seconds).index(name))
        return lambda *_: lambda repeats: seconds[name] * rng.lognormal(0, 0.03)

    monkeypatch.setattr(Cpu, "stopwatch", clock("cpu"))
    monkeypatch.setattr(Reference, "stopwatch", clock("ref"))
    monkeypatch.setattr(Cpu, "copy_stopwatch", clock("copy"))
    return seconds


def test_a_lone_device_is_shown_beside_numpy():
    outcome = oprun(*SMALL)
    lines = outcome.stdout.splitlines()
    assert outcome.exit_code == 0
    assert " ".join(lines[0].split()) == "workload device median spread GB/s of copy vs other"
    assert [lines[2].split()[1], lines[3].split()[0]] == ["cpu", "numpy"]


def test_figures_follow_from_the_samples(clocks):
    clocks["ref"] = 4e-3
    _, document = oprun_json(*SMALL, "-d", "cpu", "-d", "ref", "--grad")
    timing = document["results"][0]["timing"]
    assert (timing["bytes"], timing["fastest_other"]) == (2 * 8 * 16 * 4, "ref")
    figures = [timing[key] for key in ("median", "gb_per_second", "share_of_copy", "speedup")]
    assert figures == pytest.approx([1e-3, 1024e-6, 0.5, 4], rel=0.1)
    means = {
        (m["device"], m["gradients"]): m["speedup"] for m in document["totals"]["geometric_means"]
    }
    assert means[("ref", True)] == pytest.approx(0.25, rel=0.1)


def test_a_view_of_the_input_is_not_timed_as_a_finished_result():
    Path("view.py").write_text("def transpose(x, axis):\n    return x.transpose(axis)\n")
    x = np.eye(2, 3)
    work = KernelFile("view.py").prepare_timed(
        kernel="transpose", inputs={"x": x}, attrs={"axis": [1, 0]}
    )
    (out,) = work()
    assert np.array_equal(out, x.T)
    assert out.flags.c_contiguous


def test_a_wrong_kernel_has_no_timing():
    Path("wrong.py").write_text("def transpose(x, axis):\n    return x.reshape(16, 8).copy()\n")
    status, document = oprun_json(*SMALL, "-d", "wrong.py")
    assert (status, document["results"][0]["status"]) == (1, "mismatch")
    assert document["results"][0]["timing"] is None


def test_a_kernel_whose_fault_is_accepted_is_timed():
    Path("k.py").write_text(
        "def transpose(x, axis):\n    out = x.T.copy()\n    x += 1\n    return out\n"
    )
    status, document = oprun_json(*SMALL, "-d", "k.py", "--accept", "input-modified")
    assert (status, document["results"][0]["cause"]) == (0, "input-modified")
    assert document["results"][0]["timing"]["median"] > 0


@pytest.mark.parametrize("flags", [(), ("--against", "cpu")])
def test_a_device_without_the_kernel_does_not_pass_on_the_strength_of_others(flags):
    Path("other.py").write_text("def maxout(x, groups, axis):\n    return x\n")
    assert oprun(*SMALL, "-d", "other.py", *flags).exit_code == 1


@pytest.mark.parametrize(
    ("factor", "flags", "verdict"),
    [
        (1.0, (), "same"),
        (1.25, (), "slower"),
        (0.8, (), "faster"),
        (1.05, (), "inconclusive"),
        (1.25, ("--threshold", "50"), "same"),
    ],
)
def test_verdicts_against_a_device_and_a_baseline(clocks, factor, flags, verdict):
    assert oprun(*SMALL, "--save", "then.json").exit_code == 0
    clocks["cpu"] *= factor
    for yardstick in (("--against", "ref"), ("--baseline", "then.json")):
        status, document = oprun_json(*SMALL, *yardstick, *flags)
        assert (document["results"][0]["status"], status) == (verdict, verdict == "slower")
        assert document["notes"] == []


def test_a_slower_run_does_not_become_the_baseline(clocks):
    oprun(*SMALL, "--save", "then.json")
    clocks["cpu"] *= 2
    for _ in range(2):
        assert oprun(*SMALL, "--baseline", "then.json", "--save", "then.json").exit_code == 1


def test_a_busier_machine_is_not_a_slower_kernel(clocks):
    oprun(*SMALL, "--save", "then.json")
    clocks.update(cpu=1.5e-3, copy=7.5e-4)
    assert oprun_json(*SMALL, "--baseline", "then.json")[1]["summary"] == {"inconclusive": 1}


@pytest.mark.usefixtures("clocks")
def test_a_baseline_of_another_machine_or_call():
    oprun(*SMALL, "--save", "then.json")
    saved = json.loads(Path("then.json").read_text())
    saved["environment"]["processor"] = "an abacus"
    Path("then.json").write_text(json.dumps(saved))
    assert "another machine" in oprun(*SMALL, "--baseline", "then.json").stdout
    status, document = oprun_json(*SMALL[:-1], "axis=0,1", "--baseline", "then.json")
    assert (status, document["summary"]) == (1, {"skipped": 1})


def test_a_baseline_of_format_1_still_opens(clocks):
    stored = Path(__file__).with_name("baseline-format-1.json")
    clocks["cpu"] = 2e-3
    assert oprun_json(*SMALL, "--baseline", stored)[1]["summary"] == {"slower": 1}


@pytest.mark.parametrize("content", ["", "[]", '{"format": 1}', "[" * 100_000, None])
@pytest.mark.usefixtures("clocks")
def test_what_is_not_a_baseline(content):
    if content is None:
        oprun(*SMALL, "-d", "cpu", "-d", "ref", "--json", "then.json")  # too few samples
    else:
        Path("then.json").write_text(content)
    assert_refused(oprun(*SMALL, "--baseline", "then.json"), "then.json is not a baseline")


def test_the_interval_holds_the_truth_99_times_in_100():
    rng = np.random.default_rng(0)
    draws = rng.lognormal(0, 0.2, (2000, 2, 12))
    for estimate in (lambda a, b: speed_verdict.paired(a / b), speed_verdict.unpaired):
        missed = [not ratio.low < 1 < ratio.high for ratio in (estimate(*pair) for pair in draws)]
        assert 0 < np.mean(missed) < 0.02


def test_every_kernel_has_a_workload():
    assert {w.op for w in workloads.built_in(list(TUNED_KERNELS), [F32])} == set(TUNED_KERNELS)


def test_the_sweep_has_layers_of_every_kernel_at_sizes_that_the_seed_draws(monkeypatch):
    monkeypatch.setattr(
        workloads, "plan", lambda op, layer, dtype: (op, layer.name, layer.shape, dtype)
    )
    forward = [name for name in TUNED_KERNELS if "grad" not in name]
    first, again, other = (workloads.sweep(forward, [], seed) for seed in (0, 0, 1))
    assert first == again != other
    assert len({name for _, name, _, _ in first}) == len(first) >= 60
    assert {op for op, *_ in first} == set(forward)
    assert {dtype.name for *_, dtype in first} == {"float16", "float32"}
    assert all(2**18 < np.prod(shape) < 2**25 for _, _, shape, _ in first + other)
    gradients = workloads.sweep(["pool2d_grad"], [], 0)
    assert [rest for _, *rest in gradients] == [rest for op, *rest in first if op == "pool2d"]


@pytest.mark.sweep
@pytest.mark.usefixtures("clocks")
def test_every_layer_of_the_sweep_is_a_valid_call(monkeypatch):
    monkeypatch.setattr(workloads, "SWEPT_ELEMENTS", (1, 1))
    forward = [name for name in TUNED_KERNELS if "grad" not in name]
    assert all(w.build().call.refusal is None for w in workloads.sweep(forward, [F32], 0))
    status, document = oprun_json(
        "bench", "transpose", "--sweep", "--seed=4", "-k", "lstm", "-d", "cpu"
    )
    assert status == 0
    assert document["results"][0]["timing"]["shapes"] == {"X": [1, 35, 650]}
    assert "--sweep --seed=4" in document["results"][0]["rerun"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["transpose", "--seed", "1"], "--seed needs --sweep"),
        (["transpose", "--sweep", "--scale", "2"], "--sweep draws its own shapes"),
        (["relu", "--sweep"], "relu has no layer to sweep"),
    ],
)
def test_options_that_do_not_go_with_the_sweep(arguments, message):
    assert_refused(oprun("bench", *arguments), message)


def test_inputs_that_a_gradient_never_reads_are_not_counted():
    def moved(pooling_type):
        attrs = {"pooling_type": pooling_type, "kernel_size": [2, 2], "strides": [2, 2]}
        case = workloads.plan("pool2d_grad", Workload("w", (1, 1, 4, 4), attrs), F32).build()
        return bench.moved_bytes(case.call) // 4

    assert (moved("avg"), moved("max")) == (4 + 16, 16 + 4 + 4 + 16)


@pytest.mark.usefixtures("clocks")
def test_a_case_as_the_workload():
    copy_case("pool2d/grad_max_overlapping", "mine")
    _, document = oprun_json("bench", "pool2d", "--case", "mine", "-d", "cpu", "-d", "ref")
    assert [(r["op"], r["case"], r["status"]) for r in document["results"]] == [
        ("pool2d_grad", "mine", "pass")
    ] * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("transpose", "--shape", "8,y"), "--shape"),
        (("transpose", "--shape", "8,8"), "axis"),
        (("transpose", "-a", "axis=1,0"), "needs --shape"),
        (("transpose", "--dtype", "flaot32"), "did you mean 'float32'"),
        (("transpose", "-k", "sqare"), "did you mean 'square'"),
        (("renorm", "--dtype", "float16"), "no built-in workload in float16"),
        (("all", "--shape", "8,8"), "one op"),
        (("take_along_axis", "--shape", "8,8", "-a", "Axis=2"), "Axis must lie"),
    ],
)
def test_usage_errors(arguments, message):
    assert_refused(oprun("bench", *arguments), message)


@pytest.mark.parametrize(("spinning", "waited"), [(0, 1), (6, 7), (10**6, 30)])
def test_a_turn_lasts_while_threads_spin_but_not_for_ever(monkeypatch, spinning, waited):
    naps, allowed = [], os.sched_getaffinity(0)
    clock = SimpleNamespace(sleep=naps.append, process_time=lambda: sum(naps[:spinning]))
    monkeypatch.setattr("oprun.workers.base.time", clock)
    Path("k.py").touch()
    monkeypatch.setattr("sys.path", list(sys.path))
    KernelFile("k.py").come_to_rest()
    assert len(naps) == waited
    assert os.sched_getaffinity(0) == allowed
