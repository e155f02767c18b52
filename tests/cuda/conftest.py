import importlib.util
import shutil

import pytest

from oprun.core.errors import DeviceError
from oprun.devices import open_device
from oprun.devices.gpu import Gpu

QUICK = ("test_launch.py", "test_packs_move_in_one_access_each")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Whatever compiles is a sweep, but for a little on the shim and a little with NVRTC."""
    for item in items:
        compiles = item.get_closest_marker("cuda_host") or item.get_closest_marker("nvrtc")
        if compiles and not any(name in item.nodeid for name in QUICK):
            item.add_marker(pytest.mark.sweep)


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
