"""A report speaks only for the run that was last asked to write it."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest

from tests.cli.test_nothing_lost import on_a_full_disk
from tests.support import ROOT, SCHEMA, oprun

REPORTS = ("--json", "r.json", "--junit=r.xml", "--markdown", "r.md", "--html", "r.html")
WAITING = """
import time
def maxout(**call):
    open("started", "w").close()
    time.sleep(60)
"""


@pytest.fixture(autouse=True)
def passing_reports(here):
    assert oprun("maxout", "-d", "ref", *REPORTS).exit_code == 0


def assert_withdrawn():
    document = json.loads(Path("r.json").read_text())
    jsonschema.validate(document, json.loads(SCHEMA.read_text()))
    assert (document["summary"], len(document["unchecked"])) == ({}, 1)
    assert ElementTree.parse("r.xml").getroot().get("errors") == "1"
    for name in ("r.md", "r.html"):
        assert "did not finish" in Path(name).read_text()


@pytest.mark.parametrize(
    "words",
    [
        ("maxout", "--no-such-option"),
        ("maxout", "--rtol", "nan"),
        ("maxout", "--against", ""),
        ("maxot",),
        ("fuzz",),
        ("--device", "ref", "maxout"),
    ],
)
def test_a_usage_error(words):
    assert oprun(*words, *REPORTS).exit_code == 2
    assert_withdrawn()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
@pytest.mark.sweep
def test_a_signal(number):
    def as_from_a_terminal():
        for each in (signal.SIGINT, signal.SIGHUP):
            signal.signal(each, signal.SIG_DFL)

    Path("waiting.py").write_text(WAITING)
    os.mkfifo("started")
    with subprocess.Popen(
        [sys.executable, "-m", "oprun", "maxout", "-d", "waiting.py", *REPORTS],
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        preexec_fn=as_from_a_terminal,
    ) as process:
        Path("started").read_text()
        process.send_signal(number)
        ending = process.stderr.read().strip(), process.wait()
    unwound = ("oprun: interrupted", 128 + number)
    assert ending == (("", -number) if number == signal.SIGKILL else unwound)
    assert_withdrawn()


def test_a_full_disk():
    assert on_a_full_disk("maxout", "-d", "ref", "--html", "r.html").returncode == 2
    assert not Path("r.html").exists()


def test_help_a_baseline_and_other_files_are_spared():
    Path("notes.md").write_text("mine")
    before = Path("r.json").read_text()
    oprun("maxout", "--help", *REPORTS)
    oprun("bench", "maxout", "--baseline=./r.json", "--json", "r.json")
    oprun("maxout", "--no-such-option", "--markdown", "notes.md")
    assert (Path("r.json").read_text(), Path("notes.md").read_text()) == (before, "mine")
