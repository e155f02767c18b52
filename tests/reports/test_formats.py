"""Every format tells the same story, and a case's name stays text in each."""

import json
import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest
from markdown_it import MarkdownIt

from oprun import results
from oprun.reports import junit, wording
from tests.reports.conftest import HOSTILE
from tests.support import SCHEMA, copy_case, oprun, oprun_json

SHOWN = HOSTILE.replace("\x1b", r"\x1b").replace("\n", r"\n")


def test_terminal(suite):
    printed = oprun(*suite).stdout
    assert "\x1b" not in printed
    assert "[bold]<img" in printed
    rows = [line.strip() for line in printed.splitlines() if re.fullmatch(r"[ .+#]+", line)]
    assert rows == [". . . . . . . ."] * 9 + ["# # # # # # # #"]


def test_the_printed_rerun_command_gives_a_shell_the_same_words(suite):
    (line,) = [line for line in oprun(*suite).stdout.splitlines() if "rerun: oprun" in line]
    script = "printf '%s\\0' " + line.partition("rerun: ")[2]
    words = subprocess.check_output(["bash", "-c", script], text=True).split("\0")
    assert words == ["oprun", "verify-all", f"cases/{HOSTILE}", "--device", "ref", ""]


def test_json(suite):
    status, document = oprun_json(*suite)
    failed = document["results"][0]
    assert (status, failed["case"], failed["status"]) == (1, HOSTILE, "mismatch")
    (output,) = failed["outputs"]
    assert (output["compared"], output["differing"], output["tolerance"]) == (80, 8, "bits")
    assert [element["expected"] for element in output["worst_elements"][:2]] == ["nan", "inf"]


@pytest.mark.parametrize(
    ("name", "record"),
    [("result", results.Result), ("output", results.OutputDiff), ("timing", results.Timing)],
)
def test_the_schema_lists_every_key(name, record):
    schema = json.loads(SCHEMA.read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    assert set(schema["$defs"][name]["properties"]) == set(record.__dataclass_fields__)


def test_junit(suite):
    root = ElementTree.fromstring(oprun(*suite, "--junit", "-").stdout)
    assert (root.get("tests"), root.get("failures"), root.get("errors")) == ("2", "1", "0")
    (failed,) = root.findall(".//testcase[failure]")
    assert failed.get("name") == f"{SHOWN} [ref]"
    assert "8 of 80 elements differ" in failed.find("failure").get("message")


def test_junit_of_a_run_that_checked_nothing_is_not_green(suite):
    root = ElementTree.fromstring(oprun(*suite, "--against", "ref", "--junit", "-").stdout)
    assert (root.get("skipped"), root.get("errors")) == ("2", "1")


def test_markdown(suite):
    Path("k|`.py").write_text("def transpose(x, axis):\n    raise ValueError('```\\n<b>@all')\n")
    text = oprun(*suite, "-d", "k|`.py", "--markdown", "-").stdout
    page = ElementTree.fromstring(f"<p>{MarkdownIt().enable('table').render(text)}</p>")
    assert not page.findall(".//img") + page.findall(".//b")
    assert ["".join(cell.itertext()) for cell in page.iter("th")] == ["op", "ref", "k|`.py"]
    assert SHOWN in page.find("h3/code").text
    assert page.find("p/strong").text.startswith("FAILED: ")


def test_html_is_one_offline_file(suite):
    page = oprun(*suite, "--html", "-").stdout
    assert not re.search(r"https?:|<link|<img|<script src", re.sub(r'"[^"]*"', "", page))
    assert "&lt;img src=x" in page


def test_junit_names_tell_namesakes_apart(here):
    for folder in ("a/x", "b/x", "b/y"):
        copy_case("maxout/default_axis", folder)
    root = ElementTree.fromstring(oprun("verify-all", "a", "b", "-d", "ref", "--junit", "-").stdout)
    names = [test.get("name") for test in root.iter("testcase")]
    assert names == ["a/x [ref]", "b/x [ref]", "y [ref]"]
    twice = results.Run("scan", [results.Result("relu", "x", "ref", "same")] * 2)
    root = ElementTree.fromstring(junit.render(twice))
    assert len({test.get("name") for test in root.iter("testcase")}) == 2


def test_the_last_line_leads_with_the_failures_whatever_came_first():
    statuses = ["same", "uncovered", "conditional", "missing", "changed"]
    for order in (statuses, statuses[::-1]):
        found = [results.Result("op", "case", "ref", status) for status in order]
        run = results.Run("scan", found, failing=("changed", "missing", "uncovered"))
        line = "FAILED: 1 changed, 1 missing, 1 uncovered, 1 conditional, 1 same"
        assert wording.verdict(run) == line


def test_every_status_has_its_place_in_the_order():
    statuses = json.loads(SCHEMA.read_text())["$defs"]["status"]["enum"]
    assert sorted(statuses) == sorted(results.WORST_FIRST)
