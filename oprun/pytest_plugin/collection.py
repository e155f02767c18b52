"""Collects and runs the cases that --oprun names."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from oprun import cases
from oprun.checks.folders import cases_under, known_causes, load_check
from oprun.checks.verify import Criteria
from oprun.devices import open_device
from oprun.devices.base import Device, Settings
from oprun.errors import DeviceError, InputError
from oprun.reports.wording import failure_text, plain
from oprun.results import Result
from oprun.tolerance import Override

_MUST_REFUSE = ("oprun_must_refuse", True)


class Cases:
    """The hooks of one pytest run, and its devices, which each worker opens once."""

    def __init__(self, config: pytest.Config) -> None:
        self._options = config.option
        self.device_names = list(dict.fromkeys(config.option.oprun_device or ["cpu"]))
        self._devices: dict[str, Device] = {}
        self._closing = contextlib.ExitStack()
        self._outcomes: dict[bool, set[str]] = {False: set(), True: set()}
        """By whether the call must be refused."""
        start = config.invocation_params.dir
        roots = [(start / root).resolve() for root in config.option.oprun]
        try:
            self._override = Override.of(config.option.oprun_rtol, config.option.oprun_atol)
            self._accept = known_causes(config.option.oprun_accept or ())
            folders = {folder for root in roots for folder in cases_under(root)}
        except InputError as error:
            raise pytest.UsageError(f"--oprun: {plain(error)}") from None
        self._manifests = {cases.manifest_path(folder.resolve()) for folder in folders}
        self._on_the_way = {parent for path in self._manifests for parent in path.parents}

        if config.args_source is not pytest.Config.ArgsSource.ARGS:
            config.args = []
        named = [(start / argument.partition("::")[0]).resolve() for argument in config.args]
        # A path or test id inside a root narrows the run to it.
        config.args += [str(r) for r in roots if not any(path.is_relative_to(r) for path in named)]

    def check(self, folder: Path, device_name: str) -> Result:
        against = self._options.oprun_against
        other = None if against is None else self._open(against)
        criteria = Criteria(other, self._override, self._accept)
        return load_check(folder, criteria).on(self._open(device_name))

    def _open(self, name: str) -> Device:
        if name not in self._devices:
            settings = Settings(timeout=self._options.oprun_timeout)
            self._devices[name] = self._closing.enter_context(open_device(name, settings))
        return self._devices[name]

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """pytest would silently pass over a case folder with a name such as `build`."""
        return False if collection_path.resolve() in self._on_the_way else None

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> "CaseFile | None":
        if file_path.parent.resolve() / file_path.name not in self._manifests:
            return None
        return CaseFile.from_parent(parent, path=file_path, plugin=self)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" and "oprun_case" in report.keywords:
            self._outcomes[_MUST_REFUSE in map(tuple, report.user_properties)].add(report.outcome)

    @property
    def _checked_nothing(self) -> bool:
        return (self._outcomes[False] or self._outcomes[True]) == {"skipped"}

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._closing.close()
        is_worker = hasattr(session.config, "workerinput")
        if self._checked_nothing and not is_worker and not session.exitstatus:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        # The type is quoted because pytest exports it only from 8.4 on.
        if self._checked_nothing:
            terminalreporter.write_line(
                "oprun: every valid case was skipped, which is not a pass", red=True
            )


class CaseFile(pytest.File):
    def __init__(self, *, plugin: Cases, **settings: Any) -> None:
        super().__init__(**settings)
        self._plugin = plugin

    def collect(self) -> Iterator[pytest.Item]:
        label = cases.name_of(self.path.parent)
        with contextlib.suppress(InputError):  # the test itself fails with it
            label = f"{cases.read_manifest(self.path.parent)['op']}-{label}"
        for device in self._plugin.device_names:
            # pytest reads these marks as the structure of a test's id, and --lf then loses it.
            name = re.sub(r"[\[\]]|::", "_", plain(f"{label}-on-{device}"))
            yield CaseTest.from_parent(self, name=name, plugin=self._plugin, device=device)


class CaseTest(pytest.Item):
    def __init__(self, *, plugin: Cases, device: str, **settings: Any) -> None:
        super().__init__(**settings)
        self._plugin, self._device = plugin, device
        self.keywords["oprun_case"] = True

    def runtest(self) -> None:
        try:
            result = self._plugin.check(self.path.parent, self._device)
        except (InputError, DeviceError) as error:
            raise pytest.fail.Exception(plain(error), pytrace=False) from None
        self.user_properties += [_MUST_REFUSE] * result.must_refuse
        if result.status == "skipped":
            pytest.skip(plain(result.reason))
        if result.status != "pass":
            pytest.fail(failure_text(result), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
