import numpy as np
import pytest

from oprun import cases
from oprun.cases import Case
from oprun.catalog import bind
from tests.support import copy_case

HOSTILE = "[bold]<img src=x onerror=\"document.title='run'\"> `a|b` & $(x) \x1b[2J\n]]>"


@pytest.fixture
def suite(here):
    """A passing case, and under a hostile name one whose last row is wrong."""
    copy_case("maxout/default_axis", "cases/good")
    x = np.arange(80, dtype="float32").reshape(8, 10)
    expected = x.T.copy()
    expected[-1] = [np.nan, np.inf, *range(6)]
    call = bind("transpose2", {"X": x}, {"axis": [1, 0]})
    cases.save(Case("", call, {"Out": expected}), here / "cases" / HOSTILE)
    return ("verify-all", "cases", "-d", "ref")
