"""Each rewrite against the op that it replaces. Narrow it with `-k ROW`."""

import pytest

from oprun.devices import open_device
from oprun.releases import table
from scripts.check_rewrites import DECLINED, HELD, names, outcomes


def assert_holds(found):
    assert [each for each in found if not each[0].startswith((HELD, DECLINED))][:1] == []


@pytest.mark.parametrize("name", names())
def test_a_rewrite_gives_the_old_result(name):
    found = list(outcomes(name, 10))
    assert_holds(found)
    assert any(outcome == HELD for outcome, _ in found)


def test_a_row_with_a_rewrite_says_what_it_does():
    assert [row.id for row in table.rows().values() if row.rewrite and not row.keep_old] == []


@pytest.mark.peers
def test_the_rewrites_give_the_old_results_on_the_latest_release(peer_python):
    with open_device(f"paddle@{peer_python('3.3.1')}") as real:
        assert_holds([each for name in names() for each in outcomes(name, 0, real)])
