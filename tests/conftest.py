import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def peer_python():
    """Gives the interpreter of a Paddle release. That of 3.3.1 has torch and ONNX Runtime too."""

    def find(release):
        python = Path(os.environ.get("OPRUN_PEERS", ""), f"paddle-{release}", "bin", "python")
        if not python.exists():
            pytest.skip(f"Paddle {release} is not in $OPRUN_PEERS")
        return str(python)

    return find


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """CI installs everything but a card, so there any other skip is a failure."""
    report = yield
    required = os.environ.get("OPRUN_NO_SKIPS") and not item.get_closest_marker("card")
    if report.skipped and required:
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr[-1]}"
    return report
