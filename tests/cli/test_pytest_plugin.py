import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.test_checking import flip_last_bit
from tests.support import ROOT, copy_case


def run_pytest(*arguments, **variables):
    plugins = ("-p", "oprun.pytest_plugin", "-p", "xdist.plugin")
    variables |= {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-q", *plugins, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)


@pytest.fixture(autouse=True)
def project(here):
    copy_case("transpose/rank9_int32", "cases/good")
    copy_case("maxout/default_axis", "cases/build")  # a name that pytest passes over by default
    flip_last_bit(copy_case("transpose/matrix_float32", "cases/bad") / "expected/Out.npy")
    Path("kernels.py").write_text("def transpose(x, axis):\n    return x.transpose(axis).copy()\n")
    Path("test_other.py").write_text("def test_other():\n    assert 1 + 1 == 2\n")


KERNEL_FILE = ("--oprun", "cases", "--oprun-device", "kernels.py")


def test_each_case_is_a_test_and_last_failed_works():
    done = run_pytest(*KERNEL_FILE)
    assert "1 failed, 1 passed, 1 skipped" in done.stdout
    assert "Out: 1 of " in done.stdout
    assert re.search(
        r"^1 failed(, \d deselected)? in", run_pytest(*KERNEL_FILE, "--lf").stdout, re.M
    )
    assert "1 passed, 2 deselected" in run_pytest(*KERNEL_FILE, "-k", "good").stdout


@pytest.mark.sweep
def test_two_workers():
    assert "1 failed, 1 passed, 1 skipped" in run_pytest(*KERNEL_FILE, "-n", "2").stdout


def test_cases_run_beside_named_tests_and_take_a_tolerance():
    done = run_pytest("test_other.py", "--oprun=cases", "--oprun-device=ref", "--oprun-rtol=1e-6")
    assert "4 passed" in done.stdout


@pytest.mark.parametrize("workers", ["0", "2"])
@pytest.mark.sweep
def test_all_skipped_is_not_a_pass(workers):
    done = run_pytest(*KERNEL_FILE, "-k", "maxout", "-n", workers)
    assert (done.returncode, "not checked: anything on kernels.py" in done.stdout) == (1, True)


@pytest.mark.sweep
def test_refusals_do_not_make_up_for_skipping_every_valid_case():
    copy_case("maxout/refuses_one_group", "cases/invalid")
    done = run_pytest(
        "--oprun=cases", "--oprun-device=ref", "--oprun-against=kernels.py", "-kmaxout"
    )
    assert (done.returncode, "1 passed, 1 skipped" in done.stdout) == (1, True)


@pytest.mark.parametrize("workers", ["0", "2"])
@pytest.mark.parametrize(
    ("flags", "gap"),
    [
        (("--oprun-device=ref", "--oprun-device=empty.py"), "anything on empty.py"),
        (("--oprun-device=ref", "--oprun-against=kernels.py"), "maxout on ref"),
    ],
)
@pytest.mark.sweep
def test_a_gap_beside_passes_fails_unless_accepted(flags, gap, workers):
    Path("empty.py").touch()
    command = ("--oprun=cases", "-k", "not bad", "-n", workers, *flags)
    done = run_pytest(*command)
    assert (done.returncode, f"not checked: {gap}" in done.stdout) == (1, True)
    assert run_pytest(*command, "--oprun-accept=skipped").returncode == 0


def test_a_case_without_its_manifest_is_not_passed_over():
    Path("cases/bad/case.toml").unlink()
    done = run_pytest(*KERNEL_FILE)
    assert (done.returncode, "no case.toml" in done.stderr) == (pytest.ExitCode.USAGE_ERROR, True)


@pytest.mark.sweep
def test_no_cases_or_no_device_is_not_a_pass():
    Path("empty").mkdir()
    assert run_pytest("--oprun", "empty").returncode == pytest.ExitCode.USAGE_ERROR
    assert "3 failed" in run_pytest("--oprun", "cases", "--oprun-device", "gpu:99").stdout


def test_other_projects_pay_for_no_heavy_import():
    Path("test_other.py").write_text(
        "import sys\n"
        "def test_light():\n"
        "    assert 'oprun.pytest_plugin' in sys.modules\n"
        "    assert not {'numpy', 'click', 'rich', 'numba'} & set(sys.modules)\n"
    )
    assert "1 passed" in run_pytest().stdout
