"""The example workflow uses no action that still runs on the deprecated Node 20."""

import re

from tests.support import ROOT

FIRST_ON_NODE_24 = {"checkout": 5, "setup-python": 6, "cache": 5, "upload-artifact": 6}


def test_every_action_runs_on_node_24():
    workflow = (ROOT / "examples/github-workflow.yml").read_text()
    used = re.findall(r"uses: actions/(\S+)@v(\d+)", workflow)
    assert len(used) == workflow.count("uses:") > 0
    assert [name for name, major in used if int(major) < FIRST_ON_NODE_24[name]] == []
