"""What can go wrong with a call, apart from a wrong answer."""

from collections.abc import Iterable
from typing import Any


class InputError(ValueError):
    """A file, tensor, attribute or option is not valid."""


class InputWarning(UserWarning):
    """An input was read, but may not be what the user meant."""


class DeviceError(RuntimeError):
    """A device is not available on this machine."""


class UnsupportedError(InputError):
    """The call is valid, but this device has no kernel for it. Checks report it as skipped."""


class KernelError(RuntimeError):
    """A device failed on one call, and can go on with the next."""

    status = "error"
    cause: str | None = None
    printed = ""
    """What a child process wrote to standard error during the call that ended it."""


class KernelCrashError(KernelError):
    status = "crash"


class KernelTimeoutError(KernelError):
    status = "timeout"


class MisbehaviourError(KernelError):
    """The kernel is wrong whatever it returned: it changed its input, say."""

    status = "mismatch"
    outputs: dict[str, Any] | None = None
    """What the kernel returned all the same."""

    def __init__(self, reason: str, *causes: str) -> None:
        super().__init__(reason)
        self.causes, self.cause = causes, next(iter(causes), None)


def unknown_name(what: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one that is."""
    import difflib

    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
    if nearest:
        return InputError(f"unknown {what} {name!r}; did you mean {by_lower_case[nearest[0]]!r}?")
    return InputError(f"unknown {what} {name!r}; choose from {', '.join(by_lower_case.values())}")
