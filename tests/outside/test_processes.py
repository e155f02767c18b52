import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from oprun.core.errors import KernelCrashError, KernelTimeoutError
from oprun.devices.child import Child
from tests.support import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def has_ended(pid):
    for _ in range(200):
        try:
            if Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z"):
                return True
        except OSError:
            return True
        time.sleep(0.05)
    return False


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.sweep
def test_no_child_outlives_oprun(kernel_file, stop):
    path = kernel_file("""
        def transpose(x, axis):
            print(os.getpid(), subprocess.Popen(["sleep", "100"]).pid)
            ctypes.PyDLL(None).sleep(100)  # holds the interpreter's lock
    """)
    with subprocess.Popen(
        [sys.executable, "-m", "oprun", "transpose", "--device", path],
        cwd=ROOT,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        pids = [int(word) for word in process.stderr.readline().split()]
        process.send_signal(stop)
        assert len(pids) == 2
        assert all(map(has_ended, pids))
        assert "Traceback" not in process.stderr.read()


@pytest.fixture(params=[False, True], ids=["fresh", "forked"])
def child(request, kernel_file):
    path = kernel_file(
        """
        class Probe:
            def introduce(self):
                return "ready"
            def evaluate(self, code):
                return eval(code)
        """,
        "probe.py",
    )
    environment = {"PYTHONPATH": str(Path(path).parent)}
    started = Child("probe:Probe", {}, environment=environment, forks=request.param)
    yield started
    started.close()


def pid_of(child):
    return child.request("evaluate", {"code": "os.getpid()"}, 30)


def test_one_process_serves_until_it_is_stopped(child):
    first = pid_of(child)
    assert (child.introduction, pid_of(child)) == ("ready", first)
    child.stop()
    assert has_ended(first)
    second = pid_of(child)
    child.close()
    assert second != first
    assert has_ended(second)


def test_a_crash_and_a_hang_cost_one_request_each(child):
    with pytest.raises(KernelCrashError, match="SIGABRT"):
        child.request("evaluate", {"code": "os.abort()"}, 30)
    hung = pid_of(child)
    with pytest.raises(KernelTimeoutError):
        child.request("evaluate", {"code": "time.sleep(60)"}, 0.1)
    assert has_ended(hung)
    assert pid_of(child) != hung


def test_a_death_between_requests_is_blamed_on_none(child):
    first = pid_of(child)
    os.kill(first, signal.SIGKILL)
    while child.running:
        time.sleep(0.01)
    assert pid_of(child) != first


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_of_the_caller_gets_a_child_of_its_own(child):
    first = pid_of(child)
    fork = os.fork()
    if fork == 0:
        try:
            os._exit(int(pid_of(child) == first))
        finally:
            os._exit(2)
    assert os.waitpid(fork, 0)[1] == 0
    assert pid_of(child) == first
