"""Where Numba cannot compile, `cpu` is unavailable, and every command says why."""

import json

import pytest

from oprun.cases import bundled_folder
from tests.support import oprun_process

NO_JIT = {"NUMBA_DISABLE_JIT": "1"}
X = bundled_folder() / "transpose/matrix_float32/X.npy"


@pytest.mark.parametrize(
    "command",
    [
        ("transpose", "-i", f"X={X}", "-a", "axis=1,0"),
        ("verify-all", "-k", "maxout"),
        ("bench", "transpose", "--shape", "4,4", "-a", "axis=1,0", "--device", "ref"),
    ],
    ids=lambda command: command[0],
)
@pytest.mark.sweep
def test_a_command_that_needs_cpu_names_the_cause(command):
    done = oprun_process(*command, env=NO_JIT)
    assert (done.returncode, len(done.stderr.splitlines())) == (3, 1), done.stderr
    assert "NUMBA_DISABLE_JIT" in done.stderr


@pytest.mark.parametrize(
    ("variables", "cause"),
    [(NO_JIT, "NUMBA_DISABLE_JIT"), ({"NUMBA_NUM_THREADS": "0"}, "Numba does not load")],
)
def test_doctor_agrees(variables, cause):
    done = oprun_process("doctor", "-d", "ref", "-d", "cpu", "--json", "-", env=variables)
    ref, cpu = json.loads(done.stdout)["devices"]
    assert (done.returncode, ref["works"], cpu["works"]) == (3, True, False)
    assert cause in cpu["detail"]
