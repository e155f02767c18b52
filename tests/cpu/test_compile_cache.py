"""Compiled kernels on disk, as separate processes see them."""

import os
import subprocess
import sys
import time
from collections import namedtuple

import pytest

from oprun.jit import kernel
from tests.support import ROOT

Pair, Outer = namedtuple("Pair", "low high"), namedtuple("Outer", "pair")

HELPER = """
from oprun.jit import helper

@helper
def bump(value):
    return value + {}
"""

# Code that can raise has more to link when it is loaded.
PROGRAM = """
import os, sys
import numpy as np
from oprun.jit import kernel, settings
from shared import bump

@kernel
def fill(out, at):
    if at < 0:
        raise ValueError
    out[at] = bump(at)

if "meanwhile.py" in os.listdir(sys.path[0]):
    os.replace(f"{sys.path[0]}/meanwhile.py", f"{sys.path[0]}/shared.py")
settings.current.set(settings.JitSettings(1, lambda name: name and print("compiled", end=" ")))
for dtype in sys.argv[1:]:
    out = np.zeros(1, dtype)
    fill(out, 0)
    print(int(out[0]), end=" ")
"""


class Project:
    def __init__(self, folder):
        self.folder, self.cache = folder, folder / "cache"
        (folder / "program.py").write_text(PROGRAM)
        (folder / "shared.py").write_text(HELPER.format(1))

    def start(self, *dtypes):
        env = os.environ | {"OPRUN_CACHE_DIR": str(self.cache), "PYTHONPATH": str(ROOT)}
        command = [sys.executable, "-B", self.folder / "program.py", *dtypes]
        return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True)

    def run(self, *dtypes):
        return output_of(self.start(*dtypes))


def output_of(process):
    output, _ = process.communicate()
    assert process.returncode == 0
    return output.strip()


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.mark.sweep
def test_two_processes_fill_one_cache(project):
    processes = [project.start("float32", "int16"), project.start("float64", "int16")]
    assert all(output_of(process).startswith("compiled 1") for process in processes)
    assert project.run("float32", "float64", "int16") == "1 1 1"


def test_a_damaged_file_is_compiled_again(project):
    assert project.run("float32") == "compiled 1"
    (file,) = (project.cache / "cpu").iterdir()
    file.write_bytes(file.read_bytes()[:-100])
    assert project.run("float32") == "compiled 1"


@pytest.mark.sweep
def test_a_helper_edited_between_import_and_first_use_is_compiled_again(project):
    (project.folder / "meanwhile.py").write_text(HELPER.format(2))
    assert project.run("float32") == "compiled 1"
    assert project.run("float32") == "compiled 2"


def test_entries_that_nothing_has_used_for_a_month_are_pruned(project):
    assert project.run("float32") == "compiled 1"
    folder = project.cache / "cpu"
    (used,) = folder.iterdir()
    stale, recent, foreign = (folder / name for name in ("a-" + "0" * 32, "b-" + "0" * 32, "notes"))
    for path, days in ((used, 31), (stale, 31), (recent, 29), (foreign, 31)):
        path.touch()
        os.utime(path, (time.time() - days * 24 * 3600,) * 2)
    assert project.run("float32", "float64") == "1 compiled 1"
    assert [path.exists() for path in (used, stale, recent, foreign)] == [True, False, True, True]


def test_an_unwritable_cache_costs_only_time(project):
    project.cache.write_text("a file where the folder should be")
    assert project.run("float32") == "compiled 1"


def test_a_tuple_whose_fields_changed_places_is_compiled_again(monkeypatch, tmp_path):
    def given(outer):
        return outer.pair.low

    def made():
        return Pair(1, 2).low

    monkeypatch.setenv("OPRUN_CACHE_DIR", str(tmp_path))
    for fields, low in (("low high", 1), ("high low", 2)):
        monkeypatch.setitem(globals(), "Pair", namedtuple("Pair", fields))
        assert kernel(given)(Outer(Pair(1, 2))) == low
        assert kernel(made)() == low


SCOUTED = """
import os
import numpy as np
from oprun.catalog import bind
from oprun.devices import Settings, open_device

turn = bind("transpose2", {"X": np.ones((2, 3))}, {"axis": [1, 0]})
take = bind("take_along_axis", {"Input": np.ones(3), "Index": np.arange(3)}, {"Axis": 0})
refused = bind("transpose2", {"X": np.ones((2, 3))}, {"axis": [5]})
with open_device("cpu", Settings(2, on_compile=lambda name: name and print(name))) as cpu:
    cpu.warm_up([refused, take])
    cpu.run(turn)
    print(os.waitstatus_to_exitcode(os.wait()[1]))
    print(cpu.run(take)["Result"])
"""


@pytest.mark.sweep
def test_a_second_process_compiles_ahead_and_says_nothing(project):
    (project.folder / "program.py").write_text(SCOUTED)
    assert project.run().splitlines() == ["transpose", "0", "[1. 1. 1.]"]
