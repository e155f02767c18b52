"""What a check runs in: its open devices, its options, and the record that it adds to.

The command line imports this to build its help, so the engine is imported only on use.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from oprun.core.errors import DeviceError, InputError
from oprun.shell import command_line

if TYPE_CHECKING:
    from oprun.checks.verify import Criteria
    from oprun.devices.base import Device

T = TypeVar("T")
TIMEOUT = 30.0


class Context:
    """Results go into `run` as they come, so that an error on the way loses none of them."""

    def __init__(
        self,
        command: str,
        threads: int | None = None,
        timeout: float = TIMEOUT,
        on_compile: Callable[[str | None], None] | None = None,
        streams_stderr: bool = False,
    ) -> None:
        from oprun import environment
        from oprun.results import Run

        self.run = Run(command, environment=environment.describe())
        self.threads, self.timeout = threads, timeout
        self._on_compile, self._streams_stderr = on_compile, streams_stderr
        self._devices: dict[str, Device] = {}
        self._closing = contextlib.ExitStack()
        self._rerun_flags = ["--threads", str(threads)] if threads else []
        self._rerun_flags += ["--timeout", f"{timeout:g}"] if timeout != TIMEOUT else []

    def close(self) -> None:
        self._closing.close()

    def open(self, name: str) -> Device:
        """The device, which stays open until the command ends."""
        from oprun.devices import open_device
        from oprun.devices.base import Settings

        if name not in self._devices:
            settings = Settings(self.threads, self.timeout, self._on_compile, self._streams_stderr)
            device = self._closing.enter_context(open_device(name, settings))
            self.run.environment["devices"][name] = device.describe()
            self._devices[name] = device
        return self._devices[name]

    def open_all(self, names: Iterable[str]) -> list[Device]:
        """Those that are available. Any other makes the exit status 3."""
        devices = []
        for name in dict.fromkeys(names):
            try:
                devices.append(self.open(name))
            except DeviceError as error:
                self.run.unavailable.append(str(error))
        return devices

    def criteria(
        self,
        against: str | None = None,
        rtol: float | None = None,
        atol: float | None = None,
        accept: Iterable[str] = (),
    ) -> Criteria:
        """From the options of those names, which `rerun` then repeats."""
        from oprun.checks.folders import known_causes
        from oprun.checks.verify import Criteria
        from oprun.core.tolerance import Override

        self.run.accepted = causes = known_causes(accept)
        given = [("--against", against), ("--rtol", rtol), ("--atol", atol)]
        for flag, value in [*given, *(("--accept", cause) for cause in sorted(causes))]:
            self._rerun_flags += [] if value is None else [flag, str(value)]
        return Criteria(self.open(against) if against else None, Override.of(rtol, atol), causes)

    def rerun(self, *arguments: str, device: str) -> str:
        """The command that repeats one check."""
        return command_line([*arguments, "--device", device, *self._rerun_flags])

    def rerun_case(self, folder: Path, device: str) -> str:
        as_path = f"./{folder}" if str(folder).startswith("-") else str(folder)
        return self.rerun("verify-all", as_path, device=device)

    def track(self, items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
        """`items` as they are. The command line shows the progress through them."""
        return iter(items)

    @contextlib.contextmanager
    def noting_bad_input(self) -> Iterator[None]:
        """Bad input in the block makes the exit status 2, and the rest of the work goes on."""
        try:
            yield
        except InputError as error:
            self.run.bad_input.append(str(error))
