"""`gpu` and `gpu:N`: the CUDA kernels. Nothing else ever stands in for them."""

from oprun.core.errors import DeviceError
from oprun.cuda import probe
from oprun.devices.base import Settings
from oprun.devices.gpu.device import Gpu, card_number

__all__ = ["Gpu", "open_device"]


def open_device(name: str, settings: Settings) -> Gpu:
    number = card_number(name)
    probe.require_driver_and_cupy()
    try:
        from oprun.cuda.cupy_backend import CupyBackend
    except ImportError as error:
        cause = " ".join(str(error).split())[:300]
        raise DeviceError(f"CuPy does not load ({cause}); {probe.install_advice()}") from None
    from oprun.devices.gpu.recovery import RecoveringGpu

    return RecoveringGpu(name, CupyBackend(number, settings.on_compile), settings)
