"""What many test files share."""

import json
import os
import pkgutil
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from oprun import cases, catalog
from oprun.cases import Case
from oprun.checks.calls import random_calls
from oprun.checks.verify import CaseCheck
from oprun.sampling import Draw

ROOT = Path(__file__).parent.parent
SCHEMA = ROOT / "oprun/reports/results.schema.json"
BUNDLED = cases.find(cases.bundled_folder())
SWEPT_RELEASES = ("1.8.5", "2.6.2", "3.3.1")
"""The others are held only to the examples, which keeps CI quick."""
TUNED_KERNELS = {name: each for name, each in catalog.kernels().items() if catalog.is_tuned(each)}
TUNED_OPS = [name for name, kernel in TUNED_KERNELS.items() if kernel.gradient_of is None]
"""The forward ones, by their kernels' names."""
TUNED_CASES = [
    at for at in BUNDLED if catalog.signature(at.parent.name).kernel.name in TUNED_KERNELS
]


def case_id(folder):
    return f"{folder.parent.name}/{folder.name}"


def assert_passes(device, case):
    result = CaseCheck(case).on(device)
    shapes = {slot: (array.shape, array.dtype.name) for slot, array in case.call.inputs.items()}
    assert result.status == "pass", (shapes, result)


def assert_agrees_with_ref(device, call):
    assert_passes(device, Case("generated", call))


def assert_random_calls_agree(device, op, seed, budget=2000, dtype=None):
    """One generated call of `op`, its gradient and its double grad, against `ref`."""
    for call in random_calls(op, Draw(seed, budget), dtype):
        assert_agrees_with_ref(device, call)


def oprun(*arguments):
    """Run a command in this process. It must end with an exit status, never a traceback."""
    main = pkgutil.resolve_name("oprun.cli:main")
    words = [str(argument) for argument in arguments]
    return CliRunner().invoke(main, words, catch_exceptions=False, env={"COLUMNS": "80"})


def oprun_json(*arguments):
    """The exit status and the results document, which must be strict JSON that fits the schema."""
    import jsonschema

    outcome = oprun(*arguments, "--json", "-")
    document = json.loads(outcome.stdout, parse_constant=pytest.fail)
    jsonschema.validate(document, json.loads(SCHEMA.read_text()))
    return outcome.exit_code, document


def assert_refused(outcome, *fragments):
    """Bad input: exit 2, and one line on standard error that holds each fragment."""
    assert outcome.exit_code == 2, outcome.output
    assert len(outcome.stderr.splitlines()) == 1, outcome.stderr
    for fragment in fragments:
        assert fragment in outcome.stderr


def oprun_process(*arguments, **settings):
    """Run a command from the source tree in a process of its own."""
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | settings.pop("env", {})
    command = [sys.executable, "-m", "oprun", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=environment, **settings)


def copy_case(name, destination):
    return Path(shutil.copytree(cases.bundled_folder() / name, destination))


def swept(*values):
    """Parameters that a plain `pytest` leaves out."""
    return [pytest.param(value, marks=pytest.mark.sweep) for value in values]
