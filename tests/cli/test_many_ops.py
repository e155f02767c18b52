"""Commands on ops that have only a reference, and on all the ops at once."""

import re

import numpy as np

from oprun import catalog
from tests.support import copy_case, oprun, oprun_json


def test_fuzz_says_what_to_compare_ref_with():
    outcome = oprun("fuzz", "relu")
    last = outcome.stdout.splitlines()[-1]
    assert (outcome.exit_code, "nothing to be compared with" in last) == (1, True)
    assert "--device" in last
    assert oprun("fuzz", "relu", "--against", "ref@1.8.5", "--cases", 3).exit_code == 0


def test_gradcheck_counts_the_ops_that_have_no_gradient():
    status, document = oprun_json("gradcheck", "all", "-d", "ref", "--cases", 1, "--seed", 1)
    assert (status, len(document["notes"])) == (0, 1)
    outcome = oprun("gradcheck", "relu")
    assert (outcome.exit_code, "relu" in outcome.stdout.splitlines()[-1]) == (1, True)


def test_bench_asks_no_peer_for_an_op_that_it_lacks():
    status, document = oprun_json("bench", "relu", "--shape", "8,8")
    assert (status, [result["device"] for result in document["results"]]) == (0, ["ref"])


def test_a_long_table_keeps_the_rows_of_failures(here, monkeypatch):
    monkeypatch.setattr("oprun.reports.terminal.OPS_SHOWN", 2)
    for name in ("relu/defaults", "maxout/default_axis", "transpose/matrix_float32"):
        folder = copy_case(name, here / "cases" / name)
    np.save(folder / "X.npy", np.load(folder / "X.npy") + 1)
    printed = oprun("verify-all", "cases", "-d", "ref").stdout
    assert re.search(r"^transpose +1 mismatch *\n2 other ops +2 pass", printed, re.M), printed


def test_list_has_a_line_for_each_op():
    lines = oprun("list").stdout.splitlines()
    assert {line.partition(" ")[0] for line in lines} >= catalog.rules().keys()
    assert len(lines) < 1.5 * len(catalog.rules())


def test_help_and_map_show_lists_and_held_attributes():
    assert "X.0 X.1 ..., AxisTensor" in oprun("concat", "--help").stdout
    assert "Outputs: Out.0 Out.1 ..." in oprun("split", "--help").stdout
    printed = oprun("map", "concat").stdout
    assert re.search(r"X +x +input list", printed)
    assert re.search(r"AxisTensor +axis .* overrules axis", printed)
