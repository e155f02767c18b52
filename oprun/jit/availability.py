"""Whether Numba can compile here. The package imports this first, so that a failure is worded."""

from oprun.core.errors import DeviceError

try:
    import numba
except (ImportError, ValueError) as error:  # too new a NumPy, or a bad NUMBA_* variable
    raise DeviceError(
        f"cpu is not available: Numba does not load ({error}); check its installation and the "
        "NUMBA_* variables, or use --device ref"
    ) from None

COMPILER = f"Numba {numba.__version__}"


def require_compiler() -> None:
    if numba.config.DISABLE_JIT:
        raise DeviceError(
            "cpu is not available: NUMBA_DISABLE_JIT is set, and its kernels run only as machine "
            "code; unset it, or use --device ref"
        )
