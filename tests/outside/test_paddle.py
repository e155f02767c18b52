import contextlib

import numpy as np
import pytest

from oprun import cases
from oprun.cases import Case
from oprun.catalog import bind
from oprun.checks.verify import CaseCheck
from oprun.core.errors import InputError, KernelError
from tests.support import SWEPT_RELEASES, assert_passes

pytestmark = pytest.mark.peers
ROW = np.array([[[[1, 2, 3, 4]]]], np.float32)
OVERHANG = {
    "pooling_type": "avg",
    "ksize": [1, 3],
    "strides": [1, 2],
    "paddings": [0, 1],
    "ceil_mode": True,
    "exclusive": False,
}


def bundled(name):
    return cases.load(cases.bundled_folder() / name)


@pytest.mark.parametrize(
    ("release", "hints", "last"),
    [
        ("1.8.5", {}, 4 / 3),
        ("2.6.2", {}, 2),
        ("3.3.1", {}, 2),
        ("3.3.1", {"use_mkldnn": True}, 4 / 3),
    ],
)
def test_the_release_itself_gets_the_legacy_op(peer, release, hints, last):
    device = peer("paddle", release)
    out = device.run(bind("pool2d", {"X": ROW}, OVERHANG | hints))["Out"]
    assert out.ravel().tolist() == pytest.approx([1, 3, last])
    assert (device.describe(), device.paddle_release) == (f"Paddle {release}", release)


@pytest.mark.parametrize("release", SWEPT_RELEASES)
@pytest.mark.parametrize(
    "name",
    [
        "pool2d/grad_max_nhwc_same_ties_float64",
        "max_pool3d_with_index/grad_overlapping",
        "transpose/grad_three_cycle",
        "transpose2/grad_rank5",
    ],
)
def test_gradient_ops(peer, release, name):
    assert_passes(peer("paddle", release), bundled(name))


def test_both_names_of_the_double_grad(peer):
    case = bundled("pool2d/grad_grad_avg_padded")
    assert_passes(peer("paddle"), case)
    renamed = bind("pool2d_double_grad", {"grad_x@GRAD": case.call.inputs["X"]}, case.call.attrs)
    assert_passes(peer("paddle"), Case("renamed", renamed))


@pytest.mark.parametrize(
    ("release", "name", "status", "said"),
    [
        ("3.3.1", "maxout/refuses_one_group", "pass", "refused: "),
        ("3.3.1", "renorm/refuse_p_zero", "mismatch", "accepted a call"),
        ("1.8.5", "renorm/refuse_p_zero", "skipped", "has no op renorm"),
        ("1.8.5", "pool2d/refuses_zero_stride", "crash", "SIGFPE"),
        ("1.8.5", "transpose2/bfloat16_as_uint16", "skipped", "kernel for uint16"),
        ("3.3.1", "transpose2/bfloat16_as_uint16", "pass", ""),
        ("3.3.1", "segment_pool/mean_gaps", "pass", "SummedIds was not compared"),
    ],
)
def test_verdicts(peer, release, name, status, said):
    result = CaseCheck(bundled(name)).on(peer("paddle", release))
    assert result.status == status
    assert said in " ".join([result.reason or "", *result.notes])


@pytest.mark.parametrize(
    ("name", "restarts"),
    [
        ("take_along_axis/axis0_float32", False),
        ("take_along_axis/negative_indices_uint8", True),
        ("take_along_axis/refuse_index_out_of_range", True),
    ],
)
def test_a_call_that_may_stray_gets_a_new_process(peer, name, restarts):
    device = peer("paddle", "2.6.2")
    with contextlib.suppress(InputError, KernelError):
        device.run(bundled(name).call)
    assert device.child.running != restarts
