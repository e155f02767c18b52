"""Files are written whole or not at all, and never over what the user brought."""

import json
import os
import resource
import shutil
import signal
import threading
from pathlib import Path

import numpy as np
import pytest

from oprun import cases
from oprun.files import npy
from tests.support import ROOT, assert_refused, copy_case, oprun, oprun_process

pytestmark = pytest.mark.usefixtures("here")
INDEXED = ("max_pool2d_with_index", "-i", "X=x.npy", "-a", "ksize=1,1", "-d", "ref", "-o", "out")


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def on_a_full_disk(*arguments):
    def cap():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    return oprun_process(*arguments, preexec_fn=cap, env={"PYTHONDONTWRITEBYTECODE": "1"})


def test_outputs_never_replace_an_input_without_force():
    np.save("Out.npy", np.eye(2, 3))
    call = ("transpose2", "-i", "X=Out.npy", "-a", "axis=1,0", "-o", ".")
    assert_refused(oprun(*call), "Out.npy", "--force")
    assert np.load("Out.npy").shape == (2, 3)
    assert oprun(*call, "--force").exit_code == 0
    assert np.load("Out.npy").shape == (3, 2)


@pytest.mark.parametrize("target", ["case", "case/expected", "case/Expected"])
def test_outputs_never_land_in_a_case_without_force(target):
    copy_case("transpose/matrix_float32", "case")
    before = snapshot()
    assert_refused(oprun("transpose", "--case", "case", "-o", target), "--force")
    assert snapshot() == before


@pytest.mark.parametrize("name", ["x.npy", "case.toml", "kernels.py"])
def test_a_report_never_replaces_an_input(name):
    Path(name).write_text("precious")
    assert_refused(oprun("maxout", "--json", name), name)
    assert Path(name).read_text() == "precious"


def test_a_report_never_replaces_an_input_of_any_name():
    Path("tensor").write_text("precious")
    assert_refused(oprun("maxout", "-i", "X=tensor", "--json", "./tensor"), "is an input")
    assert_refused(oprun("diff", "tensor", "tensor", "--html", "tensor"), "is an input")
    assert Path("tensor").read_text() == "precious"


def test_replacing_a_case_keeps_what_else_is_in_its_folder():
    copy_case("segment_pool/mean_gaps", "case")
    Path("case/expected/NOTES.md").write_text("mine")
    other = cases.load(cases.bundled_folder() / "maxout/default_axis")
    cases.save(other, Path("case"), force=True)
    names = {"case.toml", "X.npy", "expected/Out.npy", "expected/NOTES.md"}
    assert set(snapshot()) == {Path("case", name) for name in names}


def test_a_full_disk_leaves_the_old_outputs():
    np.save("x.npy", np.ones((1, 1, 2, 2), "float16"))
    assert oprun(*INDEXED).exit_code == 0
    np.save("x.npy", np.ones((1, 1, 16, 16), "float16"))  # Out fits under the cap; Mask does not
    before = snapshot()
    done = on_a_full_disk(*INDEXED)
    assert done.returncode == 2
    assert "cannot write out/Mask.npy" in done.stderr
    assert snapshot() == before


@pytest.mark.parametrize("kind", ["json", "junit", "html"])
@pytest.mark.sweep
def test_a_full_disk_leaves_the_old_report(kind):
    Path("report").write_text("old")
    done = on_a_full_disk("pool2d", "-d", "ref", f"--{kind}", "report")
    assert (done.returncode, snapshot()) == (2, {Path("report"): b"old"})


def test_a_full_disk_under_standard_output_gives_no_traceback():
    done = oprun_process("list", preexec_fn=lambda: os.dup2(os.open("/dev/full", os.O_WRONLY), 1))
    assert done.returncode in (2, 120)  # Python's own, if it cannot flush at exit
    assert done.stderr.startswith("oprun: [Errno 28] No space left on device\n")


def test_ctrl_c_leaves_the_old_case(monkeypatch):
    case = cases.load(copy_case("transpose/matrix_float32", "case"))
    before, write = snapshot(), npy.write

    def interrupted(path, array):
        write(path, array)
        raise KeyboardInterrupt

    monkeypatch.setattr(npy, "write", interrupted)
    with pytest.raises(KeyboardInterrupt):
        cases.save(case, Path("case"), force=True)
    outcome = oprun("transpose", "--case", "case", "-o", "out")
    assert (outcome.exit_code, snapshot()) == (130, before)


def test_a_refused_run_does_not_leave_an_older_passing_report():
    assert oprun("maxout", "-d", "ref", "--json", "r.json", "--junit", "r.xml").exit_code == 0
    assert oprun("verify-all", "absent", "--json", "r.json", "--junit", "r.xml").exit_code == 2
    assert json.loads(Path("r.json").read_text())["summary"] == {}
    assert 'errors="1"' in Path("r.xml").read_text()


@pytest.mark.parametrize("cache_is_writable", [True, False])
@pytest.mark.sweep
def test_nothing_is_written_in_an_installed_package(here, cache_is_writable):
    """Permissions would not stop root, so this looks at the files themselves."""
    package, leftovers = here / "site/oprun", shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "oprun", package, ignore=leftovers)
    for part in ("cli", "ops", "mappings", "fixtures"):
        shutil.copytree(ROOT / part, package / part, ignore=leftovers)
    if not cache_is_writable:
        Path("cache").write_text("a file where the folder should be")

    def times_of_change():
        return {path: path.stat().st_mtime_ns for path in package.parent.rglob("*")}

    before = times_of_change()
    settings = {"PYTHONPATH": "site", "OPRUN_CACHE_DIR": "cache", "PYTHONDONTWRITEBYTECODE": "1"}
    devices = ("-d", "ref", "-d", "cpu", "-d", "numpy")
    done = oprun_process(
        "verify-all", "-k", "matrix_float32", *devices, "--json", "-", env=settings
    )
    assert (done.returncode, done.stderr) == (0, "")
    results = json.loads(done.stdout)["results"]
    assert [result["status"] for result in results] == ["pass"] * 3
    assert "site/oprun/fixtures" in results[0]["rerun"]
    assert times_of_change() == before
    assert any(Path("cache").glob("cpu/*")) == cache_is_writable


def test_a_report_can_go_through_a_link_or_into_a_pipe():
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").read_text, daemon=True).start()
    Path("link").symlink_to("real")
    assert oprun("maxout", "-d", "ref", "--json", "link", "--junit", "pipe").exit_code == 0
    assert Path("link").is_symlink()
    assert json.loads(Path("real").read_text())["format"] == 1
    assert Path("pipe").is_fifo()
