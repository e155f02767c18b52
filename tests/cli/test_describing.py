"""Help, completion, `list`, `map` and `doctor`."""

import json
import pkgutil
import re

import numpy as np
import pytest

from oprun import catalog
from tests.support import assert_refused, oprun, oprun_process

COMMANDS = pkgutil.resolve_name("oprun.cli:main").list_commands(None)


@pytest.mark.parametrize("command", [*COMMANDS, "pool2d", "segment_pool_grad"])
def test_help_has_an_example_and_fits(command):
    outcome = oprun(command, "--help")
    assert re.search(rf"Examples?:\n +oprun {command}", outcome.stdout)
    assert max(map(len, outcome.stdout.splitlines())) <= 80


def test_help_imports_nothing_heavy():
    log = oprun_process("--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "rich", "numba", "cupy"}


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("ver", "verify-all"), ("maxo", "maxout"), ("map ren", "renorm"), ("maxout -d cp", "cpu")],
)
def test_completion(typed, offered):
    words = {"COMP_WORDS": f"oprun {typed}", "COMP_CWORD": str(len(typed.split()))}
    done = oprun_process(env={"_OPRUN_COMPLETE": "bash_complete", **words})
    assert f"plain,{offered}" in done.stdout.splitlines()


@pytest.mark.parametrize("arguments", [("list",), ("map", "pool2d"), ("verify-all", "-d", "ref")])
def test_tables_fit_80_columns_without_colour(arguments):
    printed = oprun(*arguments).stdout
    assert max(map(len, printed.splitlines())) <= 80
    assert "\x1b" not in printed
    assert "…" not in printed


def test_list():
    kernels = json.loads(oprun("list", "--json", "-").stdout)["kernels"]
    assert [kernel["kernel"] for kernel in kernels] == list(catalog.kernels())
    (renorm,) = [kernel for kernel in kernels if kernel["kernel"] == "renorm"]
    assert renorm["dtypes"] == {device: ["float32", "float64"] for device in ("ref", "cpu", "gpu")}


def test_map(here):
    np.save("x.npy", np.zeros((2, 3), "int8"))
    printed = oprun("map", "transpose2", "-i", "X=x.npy", "-a", "axis=1,0", "--json", "-").stdout
    call = json.loads(printed)
    assert (call["kernel"], call["outputs"][0]["value"]) == ("transpose", "3x2 int8")
    assert re.search(r"ksize +kernel_size +ints +3,3", oprun("map", "pool2d", "-aksize=3,3").stdout)
    assert_refused(oprun("map", "pool2d", "-a", "ksiz=3,3"), "'ksize'")


def test_doctor():
    outcome = oprun("doctor", "-d", "cpu", "-d", "gpu:99", "--json", "-")
    cpu, gpu = json.loads(outcome.stdout)["devices"]
    assert (outcome.exit_code, cpu["works"], gpu["works"]) == (3, True, False)
    assert gpu["detail"]
    assert oprun("doctor", "-d", "ref").exit_code == 0
