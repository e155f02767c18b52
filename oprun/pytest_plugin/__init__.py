"""`pytest --oprun DIR`: each case on each device as a test.

Every pytest run loads this file, so it only declares the options.
"""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("oprun").addoption
    add("--oprun", action="append", metavar="DIR", help="collect the oprun cases under DIR")
    add("--oprun-device", action="append", metavar="DEVICE", help="run here (default: cpu or ref)")
    add("--oprun-against", metavar="DEVICE", help="compare with this device, not the files")
    add("--oprun-accept", action="append", metavar="CAUSE", help="pass what this cause explains")
    add("--oprun-rtol", type=float, metavar="X", help="with --oprun-atol, replaces the op's bound")
    add("--oprun-atol", type=float, metavar="X", help="see --oprun-rtol")
    add("--oprun-timeout", type=float, default=30.0, metavar="SECONDS", help="for one call")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("--oprun"):
        from oprun.pytest_plugin.collection import Cases

        config.pluginmanager.register(Cases(config), "oprun-cases")
    elif config.getoption("--oprun-device"):
        raise pytest.UsageError("--oprun-device needs cases to run: add --oprun DIR")
