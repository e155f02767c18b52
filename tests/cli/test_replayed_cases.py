"""Cases that `replay` saved while only Paddle could run their ops."""

from pathlib import Path

import pytest

from oprun import cases
from tests.support import oprun_json

SAVED = Path(__file__).with_name("replayed-format-1")
WRITERS = pytest.mark.parametrize("release", sorted(path.name for path in SAVED.iterdir()))


def assert_all_pass(release, *devices):
    status, document = oprun_json("verify-all", SAVED / release, *(f"-d{each}" for each in devices))
    count = len(cases.find(SAVED / release)) * len(devices)
    assert (status, document["summary"]) == (0, {"pass": count})


@WRITERS
def test_they_pass_with_no_paddle(release):
    assert_all_pass(release, "ref", f"ref@{release}")


@pytest.mark.peers
@WRITERS
def test_they_still_pass_on_paddle(release, peer_python):
    assert_all_pass(release, *(f"paddle@{peer_python(each)}" for each in (release, "3.3.1")))
