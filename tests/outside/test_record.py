import numpy as np
import pytest

from oprun import cases
from tests.support import BUNDLED, assert_refused, copy_case, oprun, oprun_json

CASE = "transpose/matrix_float32"
NEGATING = "def transpose(x, axis):\n    return -x.transpose(axis)"


def test_the_copy_holds_the_devices_outputs_and_names_it(here, kernel_file):
    original = cases.load(copy_case(CASE, here / "cases/deep/one"))
    device = kernel_file(NEGATING)
    assert oprun("record", "cases", "--device", device, "-o", "golden").exit_code == 0
    copy = cases.load(here / "golden/deep/one")
    assert np.array_equal(copy.expected["Out"], -original.expected["Out"])
    assert np.array_equal(copy.call.inputs["X"], original.call.inputs["X"])
    assert f"{device}: kernels.py with NumPy" in copy.source
    assert oprun("verify-all", "golden", "--device", device).exit_code == 0
    assert oprun("verify-all", "golden", "--device", "ref").exit_code == 1


@pytest.mark.sweep
def test_every_bundled_case_is_recorded_and_replays(here):
    for command in (("record", "-o", "golden"), ("verify-all", "golden")):
        status, document = oprun_json(*command, "--device", "ref")
        assert (status, document["summary"]) == (0, {"pass": len(BUNDLED)})


def test_only_force_replaces_a_recording(here, kernel_file):
    copy_case(CASE, here / "cases/b")
    oprun("record", "cases", "--device", "ref", "-o", "golden")
    copy_case(CASE, here / "cases/a")
    again = ("record", "cases", "--device", kernel_file(NEGATING), "-o", "golden")
    assert_refused(oprun(*again), "--force")
    assert [folder.name for folder in (here / "golden").iterdir()] == ["b"]
    assert "from ref" in cases.load(here / "golden/b").source
    assert oprun(*again, "--force").exit_code == 0
    assert "kernels.py" in cases.load(here / "golden/b").source


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("os.abort()", "crash"),
        ("raise NotImplementedError", "skipped"),
        ("return np.random.rand(*x.T.shape).astype(x.dtype)", "mismatch"),
        ("return np.empty(x.T.shape, x.dtype)", "mismatch"),
    ],
)
def test_what_cannot_be_replayed_is_not_recorded(here, kernel_file, body, status):
    copy_case(CASE, here / "one")
    device = kernel_file(f"def transpose(x, axis):\n    {body}")
    exit_status, document = oprun_json("record", "one", "--device", device, "-o", "golden")
    assert (exit_status, document["summary"]) == (1, {status: 1})
    assert not (here / "golden").exists()


def test_cases_of_one_name_never_share_a_folder(here):
    for root in ("old", "new"):
        copy_case(CASE, here / root / "one")
    assert_refused(oprun("record", "old/one", "new/one", "-o", "golden"), "would both be recorded")
    assert oprun("record", "old", "new", "--device", "ref", "-o", "golden").exit_code == 0
    assert cases.find(here / "golden") == [here / "golden/new/one", here / "golden/old/one"]


def test_a_bad_case_does_not_stop_the_rest(here):
    (copy_case(CASE, here / "cases/a") / "X.npy").write_text("damaged")
    copy_case(CASE, here / "cases/b")
    assert oprun("record", "cases", "--device", "ref", "-o", "golden").exit_code == 2
    assert cases.find(here / "golden") == [here / "golden/b"]


@pytest.mark.peers
def test_an_old_releases_recording_shows_what_changed(here, peer_python):
    copy_case("pool2d/avg_inclusive_ceil_mode_overhang", here / "one")
    oprun("record", "one", "--device", f"paddle@{peer_python('1.8.5')}", "-o", "golden")
    assert "Paddle 1.8.5" in cases.load(here / "golden/one").source
    _, document = oprun_json("verify-all", "golden", "-d", "ref@1.8.5", "-d", "ref@3.3.1")
    assert [(r["status"], r["cause"]) for r in document["results"]] == [
        ("pass", None),
        ("mismatch", "P1"),
    ]
