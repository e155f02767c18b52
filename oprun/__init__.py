"""Run Paddle's legacy ops on reference, CPU and GPU kernels.

The names in `__all__` are the whole public interface; every submodule is internal.
"""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oprun.core.errors import DeviceError, InputError

if TYPE_CHECKING:
    from oprun.api import assert_matches, run, run_model

__all__ = ["DeviceError", "InputError", "assert_matches", "run", "run_model"]
__version__ = "0.1.0"

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # NumPy loads on first use, which keeps `oprun --help` quick.
        if name not in __all__:
            raise AttributeError(f"module 'oprun' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module("oprun.api"), name)
        return globals()[name]


# In a checkout, cli/, ops/, mappings/ and fixtures/ lie beside this package.
if not Path(__file__).with_name("ops").is_dir():
    __path__.append(str(Path(__file__).parent.parent))
