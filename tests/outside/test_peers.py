"""The frameworks other than Paddle: each gives oprun's answer or says why it cannot."""

import runpy
import sys
from collections import Counter
from unittest import mock

import numpy as np
import pytest

from oprun import cases
from oprun.cases import Case
from oprun.checks.calls import random_calls, seeded_backward, workload_call
from oprun.checks.verify import CaseCheck
from oprun.core.errors import DeviceError
from oprun.devices import open_device
from oprun.devices.outside import installed_peers
from oprun.sampling import Draw
from tests.support import ROOT, TUNED_CASES, TUNED_KERNELS, TUNED_OPS, assert_agrees_with_ref

CUDA_EXAMPLE = str(ROOT / "examples/cuda_kernels.py")
PEERS = [
    "numpy",
    pytest.param("torch", marks=pytest.mark.peers),
    pytest.param("onnxruntime", marks=pytest.mark.peers),
]
LEAST_PASSES = {"numpy": 50, "torch": 130, "onnxruntime": 55}
WITHOUT_AN_OP = {
    "numpy": ("pool2d", "pool3d", "max_pool2d_with_index", "max_pool3d_with_index"),
    "torch": (),
    "onnxruntime": ("renorm", "segment_pool"),
}


@pytest.fixture
def device(request, peer):
    if request.param == "numpy":
        with open_device("numpy") as numpy:
            yield numpy
    else:
        yield peer(request.param)


def statuses(device, checked):
    results = [CaseCheck(case).on(device) for case in checked]
    wrong = [r for r in results if r.status not in ("pass", "skipped") and r.cause != "rounding"]
    assert not wrong
    assert all(result.reason for result in results if result.status == "skipped")
    return Counter(result.status for result in results)


def kind(device):
    return device.name.partition("@")[0]


@pytest.mark.parametrize("device", PEERS, indirect=True)
def test_bundled_cases_pass_or_are_skipped(device):
    counts = statuses(device, map(cases.load, TUNED_CASES))
    assert counts["pass"] >= LEAST_PASSES[kind(device)]
    assert counts.keys() == {"pass", "skipped"}


@pytest.mark.parametrize("device", PEERS, indirect=True)
def test_random_calls_pass_or_are_skipped(device):
    calls = (c for op in TUNED_OPS for s in range(20) for c in random_calls(op, Draw(s, 200)))
    assert statuses(device, (Case("generated", call) for call in calls))["pass"] >= 50


@pytest.mark.parametrize(
    "device", [*PEERS, pytest.param("paddle", marks=pytest.mark.peers)], indirect=True
)
def test_every_workload_can_be_checked_and_timed(device):
    for kernel in TUNED_KERNELS.values():
        if kernel.name in WITHOUT_AN_OP.get(kind(device), ()):
            continue
        for workload in kernel.workloads:
            shape = tuple(size if size <= 128 else size // 16 for size in workload.shape)
            if "pool" in kernel.name and kernel.name != "segment_pool":
                shape = (1, 2, *workload.shape[2:])
            forward = workload_call(
                kernel.name, workload._replace(shape=shape), np.dtype("float32")
            )
            has_gradients = kind(device) in ("torch", "paddle")
            for call in [forward, seeded_backward(forward)] if has_gradients else [forward]:
                assert_agrees_with_ref(device, call)
                assert device.stopwatch(call)(1) > 0


@pytest.mark.peers
def test_installed_peers_are_found_without_importing_them(peer_python):
    python = peer_python("3.3.1")
    names = ("numpy", "torch", "onnxruntime", "paddle")
    assert installed_peers(python) == tuple(f"{name}@{python}" for name in names)


@pytest.mark.peers
def test_a_missing_framework_or_card_is_named(peer_python):
    with pytest.raises(DeviceError, match=r"No module named 'torch'.*torch@PYTHON"):
        open_device(f"torch@{peer_python('1.8.5')}")
    with pytest.raises(DeviceError, match="built without CUDA"):
        open_device(f"paddle-gpu@{peer_python('1.8.5')}")


@pytest.mark.nvrtc
def test_the_cuda_example_compiles():
    compiler = pytest.importorskip("cupy.cuda.compiler")
    with mock.patch.dict(sys.modules, cupy=mock.Mock()):
        module = runpy.run_path(CUDA_EXAMPLE)["cupy"].RawModule.call_args.kwargs
    names = module["name_expressions"]
    program = compiler._NVRTCProgram(module["code"], name_expressions=names, method="cubin")
    _, lowered = program.compile(("-arch=sm_80",))
    assert list(lowered) == names


@pytest.mark.card
@pytest.mark.parametrize("name", [CUDA_EXAMPLE, "cupy", "torch-gpu"])
def test_on_a_card(name):
    try:
        device = open_device(name)
    except DeviceError as error:
        pytest.skip(str(error))
    with device:
        maxouts = (cases.load(folder) for folder in TUNED_CASES if folder.parent.name == "maxout")
        assert statuses(device, maxouts)["pass"] >= 4
