import importlib.util
import shutil

import pytest

from oprun.core.errors import DeviceError
from oprun.devices import open_device
from oprun.devices.gpu import Gpu


@pytest.fixture(scope="session")
def toolkit():
    if importlib.util.find_spec("cupy") is None:
        pytest.skip("the CUDA compiler and headers of the `dev` extra are not installed")


@pytest.fixture(scope="session")
def shim_backend(toolkit):
    if not (shutil.which("g++") and shutil.which("gcov")):
        pytest.skip("the host shim needs g++")
    from tests.cuda.shim.backend import ShimBackend

    return ShimBackend()


@pytest.fixture(scope="session")
def card_backend():
    try:
        return open_device("gpu").backend
    except DeviceError as error:
        pytest.skip(str(error))


@pytest.fixture(
    scope="session",
    params=[
        pytest.param("shim", marks=pytest.mark.cuda_host),
        pytest.param("card", marks=pytest.mark.card),
    ],
)
def backend(request):
    """A test that takes this runs on the shim, and again on a card if there is one."""
    return request.getfixturevalue(f"{request.param}_backend")


@pytest.fixture(scope="session")
def gpu(backend):
    return Gpu("gpu", backend)
