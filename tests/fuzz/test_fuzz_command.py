import re

import pytest

from oprun import cases
from oprun.checks.fuzz.symptoms import elements
from tests.support import ROOT, assert_refused, oprun, oprun_json
from tests.test_docs import follow

from .kernels import RIGHT_FILE, kernel_file

STARTS_FROM_ZERO = """
def maxout(x, groups, axis):
    return np.maximum(right.maxout(x, groups, axis), x.dtype.type(0))
"""


def test_right_kernels_pass_and_nothing_is_saved(here):
    status, document = oprun_json("fuzz", "pool2d", "-d", RIGHT_FILE, "--cases", 8, "-o", "out")
    assert (status, list(document["summary"])) == (0, ["pass"])
    assert {r["op"] for r in document["results"]} == {"pool2d", "pool2d_grad", "pool2d_grad_grad"}
    assert not (here / "out").exists()


def test_the_printed_seed_repeats_the_run():
    first = oprun("fuzz", "renorm", "-d", RIGHT_FILE, "--cases", 3, "--json", "-")
    seed = re.fullmatch(r"oprun: using --seed (\d+)\n", first.stderr)[1]
    again = oprun("fuzz", "renorm", "-d", RIGHT_FILE, "--cases", 3, "--seed", seed, "--json", "-")
    assert first.stdout.partition('"summary"')[2] == again.stdout.partition('"summary"')[2] != ""


def test_a_failure_is_shown_saved_and_replayed(here):
    faulty = kernel_file(here, STARTS_FROM_ZERO)
    arguments = ("fuzz", "maxout", "-d", faulty, "--seed", 3, "--cases", 8, "-o", "found")
    outcome = oprun(*arguments)
    assert outcome.exit_code == 1
    assert re.search(r"unexplained +maxout +mismatch in Out +\d+ +2 elements", outcome.stdout)
    assert re.search(r"X: (1x2x1x1|1x1x1x2) float32 \[-1, -1\]", outcome.stdout), outcome.stdout
    assert "seed 3" in outcome.stdout

    [folder] = cases.find(here / "found")
    assert f"rerun: oprun verify-all {folder.relative_to(here)} --device" in outcome.stdout
    assert oprun("verify-all", "found", "-d", faulty).exit_code == 1
    assert oprun("verify-all", "found", "-d", "ref", "-d", RIGHT_FILE).exit_code == 0

    refused = oprun(*arguments)
    assert (refused.exit_code, "--force" in refused.stderr) == (2, True)
    assert oprun(*arguments, "--force").exit_code == 1


@pytest.mark.sweep
def test_a_crash_and_a_hang_are_shrunk_apart(here, monkeypatch):
    monkeypatch.setattr("oprun.checks.fuzz.campaign.SHRINK_SECONDS", (2, 2))
    source = "def maxout(**call): os.abort()\ndef maxout_grad(**call): time.sleep(60)"
    status, document = oprun_json(
        *("fuzz", "maxout", "-d", kernel_file(here, source), "--seed", 1, "--cases", 2),
        *("--timeout", 0.5, "-o", "found"),
    )
    kinds = [(kind["op"], kind["status"]) for kind in document["totals"]["failures"]]
    assert (status, kinds) == (1, [("maxout", "crash"), ("maxout_grad", "timeout")])
    assert {folder.parent.name for folder in cases.find(here / "found")} == {
        "maxout",
        "maxout_grad",
    }


def test_an_accepted_cause_passes():
    arguments = ("fuzz", "renorm", "-d", "ref@3.3.1", "--seed", 1, "--cases", 8)
    status, document = oprun_json(*arguments)
    causes = {kind["cause"] for kind in document["totals"]["failures"]}
    assert (status, None in causes) == (1, False)
    assert oprun(*arguments, "--accept", ",".join(causes)).exit_code == 0


def test_skipping_everything_is_not_a_pass(here):
    (here / "other.py").write_text("def transpose(x, axis): return x.transpose(axis).copy()")
    for device in ("ref", "other.py"):
        outcome = oprun("fuzz", "maxout", "-d", device, "--cases", 2)
        assert (outcome.exit_code, "NOTHING CHECKED" in outcome.stdout) == (1, True)


def test_bad_usage_is_refused(here):
    (here / "file").touch()
    assert_refused(oprun("fuzz", "pool2"), "did you mean")
    assert_refused(oprun("fuzz", "maxout", "-o", "file"), "name a folder")
    assert oprun("fuzz", "maxout", "--cases", 0).exit_code == 2
    assert oprun("fuzz", "maxout", "-d", "missing.py").exit_code == 3


@pytest.mark.peers
def test_p2a_and_p3_are_found_in_paddle_from_a_seed_alone(here, peer_python):
    device = f"paddle@{peer_python('3.3.1')}"
    assert oprun("fuzz", "pool2d", "-d", device, "--seed", 7, "-o", "found").exit_code == 1
    for cause in ("P2a", "P3"):
        [folder] = (here / "found" / "pool2d").glob(f"{cause}-*")
        assert elements(cases.load(folder).call) < 20
        _, replayed = oprun_json("verify-all", folder, "-d", device)
        assert replayed["results"][0]["causes"] == [cause]


@pytest.mark.sweep
def test_the_walk_through(here):
    follow("docs/ported-kernel.md", ROOT)
