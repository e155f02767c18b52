"""Says quickly why no card can be used, and what to do about it."""

import ctypes
import importlib.util

from oprun.core.errors import DeviceError


def driver_release() -> int:
    """The major CUDA release of the NVIDIA driver. Needs no CuPy, which is slow to import."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise DeviceError(
            "no NVIDIA driver was found (libcuda.so.1); "
            "install one on a machine with an NVIDIA card, or use --device cpu"
        ) from None
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000


def install_advice() -> str:
    release = driver_release()
    if release < 12:
        return "update the NVIDIA driver to one for CUDA 12 or later"
    return f"this driver needs `pip install 'oprun[cuda{min(release, 13)}]'`, and no other CuPy"


def require_driver_and_cupy() -> None:
    driver_release()
    if importlib.util.find_spec("cupy") is None:
        raise DeviceError(f"CuPy is not installed; {install_advice()}")
