import pytest

from oprun import cases, catalog
from oprun.devices import open_device
from tests.support import BUNDLED, assert_passes, case_id

CPU = open_device("cpu")


@pytest.mark.parametrize("folder", BUNDLED, ids=case_id)
def test_case_passes(folder):
    assert_passes(CPU, cases.load(folder))


@pytest.mark.parametrize("name", catalog.kernels())
def test_kernel_takes_every_dtype_of_its_spec(name):
    kernel = catalog.kernels()[name]
    assert CPU.dtypes(kernel) == kernel.dtypes
