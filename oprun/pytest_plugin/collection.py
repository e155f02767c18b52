"""Collects and runs the cases that --oprun names."""

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from oprun import cases
from oprun.checks import gaps
from oprun.checks.folders import cases_under, default_device_for, known_causes, load_check
from oprun.checks.verify import Criteria
from oprun.core.errors import DeviceError, InputError
from oprun.core.tolerance import Override
from oprun.devices import open_device
from oprun.devices.base import Device, Settings
from oprun.reports.wording import failure_text, plain
from oprun.results import Result, Run

_FACTS = "oprun_facts"
"""A test's property with what its gaps are judged by, which has to cross from xdist's workers."""
_KEPT = ("op", "case", "device", "status", "against", "reason", "must_refuse")


class Cases:
    """The hooks of one pytest run, and its devices, which each worker opens once."""

    def __init__(self, config: pytest.Config) -> None:
        self._options = config.option
        self.device_names = list(dict.fromkeys(config.option.oprun_device or ()))
        self._devices: dict[str, Device] = {}
        self._closing = contextlib.ExitStack()
        self._run = Run("pytest")
        self._one_sided: dict[tuple[str, str], str | None] = {}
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

    def check(self, folder: Path, device_name: str) -> tuple[Result, dict[str, Any]]:
        against = self._options.oprun_against
        other = None if against is None else self._open(against)
        criteria = Criteria(other, self._override, self._accept)
        check, device = load_check(folder, criteria), self._open(device_name)
        result, one_sided = check.on(device), gaps.OneSidedKernels(other)
        one_sided.see(check.case, device, result)
        return result, {
            "result": {key: getattr(result, key) for key in _KEPT},
            "one_sided": [[*key, why] for key, why in one_sided.found.items()],
        }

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
        if report.when == "call" and (sent := dict(report.user_properties).get(_FACTS)):
            facts = json.loads(str(sent))
            self._run.results.append(Result(**facts["result"]))
            for kernel, device, why in facts["one_sided"]:
                self._one_sided[kernel, device] = self._one_sided.get((kernel, device), why) and why

    @property
    def _gaps(self) -> list[str]:
        if "skipped" in self._accept:
            return []
        found = gaps.idle_devices(self._run.results, self.device_names)
        if not self.device_names and self._run.results and self._run.checked_nothing:
            found.append(f"anything ({self._run.results[0].reason})")
        return found + gaps.one_sided_text(self._one_sided)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._closing.close()
        is_worker = hasattr(session.config, "workerinput")
        if self._gaps and not is_worker and not session.exitstatus:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        # The type is quoted because pytest exports it only from 8.4 on.
        for gap in self._gaps:
            terminalreporter.write_line(f"oprun: not checked: {plain(gap)}", red=True)


class CaseFile(pytest.File):
    def __init__(self, *, plugin: Cases, **settings: Any) -> None:
        super().__init__(**settings)
        self._plugin = plugin

    def collect(self) -> Iterator[pytest.Item]:
        label, default = cases.name_of(self.path.parent), "ref"
        with contextlib.suppress(InputError):  # the test itself fails with it
            label = f"{cases.read_manifest(self.path.parent)['op']}-{label}"
            default = default_device_for(self.path.parent)
        for device in self._plugin.device_names or [default]:
            # pytest reads these marks as the structure of a test's id, and --lf then loses it.
            name = re.sub(r"[\[\]]|::", "_", plain(f"{label}-on-{device}"))
            yield CaseTest.from_parent(self, name=name, plugin=self._plugin, device=device)


class CaseTest(pytest.Item):
    def __init__(self, *, plugin: Cases, device: str, **settings: Any) -> None:
        super().__init__(**settings)
        self._plugin, self._device = plugin, device

    def runtest(self) -> None:
        try:
            result, facts = self._plugin.check(self.path.parent, self._device)
        except (InputError, DeviceError) as error:
            raise pytest.fail.Exception(plain(error), pytrace=False) from None
        self.user_properties.append((_FACTS, json.dumps(facts)))
        if result.status == "skipped":
            pytest.skip(plain(result.reason))
        if result.status != "pass":
            pytest.fail(failure_text(result), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
