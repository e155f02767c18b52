import pytest

from oprun import cases
from oprun.devices import open_device
from tests.support import TUNED_CASES, assert_passes, case_id

CPU = open_device("cpu")


@pytest.mark.parametrize("folder", TUNED_CASES, ids=case_id)
def test_case_passes(folder):
    assert_passes(CPU, cases.load(folder))
