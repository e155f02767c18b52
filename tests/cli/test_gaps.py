"""What was asked for and not checked exits 1, and the last line names it."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from oprun.devices.cpu import Cpu
from oprun.devices.outside.base import OutsideDevice
from oprun.devices.ref import Reference
from tests.support import oprun, oprun_json

FORWARD = "def transpose(x, axis):\n    return x.transpose(axis).copy()\n"
GRADIENT = """
import numpy as np
def transpose_grad(out_grad, axis):
    return out_grad.transpose(np.argsort([a % len(axis) for a in axis])).copy()
"""
CALL = ("transpose", "-i", "X=x.npy", "-a", "axis=1,0")
BUNDLED = ("transpose", "--grad")
SUITE = ("verify-all", "-k", "transpose")
FUZZ = ("fuzz", "transpose", "--seed", 1, "--cases", 3)
GRADCHECK = ("gradcheck", "transpose", "--seed", 1, "--cases", 2)
BENCH = ("bench", "transpose", "--shape", "8x16", "-a", "axis=1,0")


@pytest.fixture(autouse=True)
def files(here, monkeypatch):
    np.save("x.npy", np.eye(2, 3))
    Path("whole.py").write_text(FORWARD + GRADIENT)
    Path("typo.py").write_text(FORWARD + GRADIENT.replace("transpose_grad", "transpose_gard"))
    Path("forward.py").write_text(FORWARD)
    Path("stub.py").write_text(
        f"{FORWARD}def transpose_grad(**call):\n    raise NotImplementedError"
    )
    Path("empty.py").touch()
    for device in (OutsideDevice, Reference):
        monkeypatch.setattr(device, "stopwatch", lambda *_: lambda repeats: 1e-3)
    monkeypatch.setattr(OutsideDevice, "come_to_rest", lambda _: None)
    monkeypatch.setattr(Cpu, "copy_stopwatch", lambda *_: lambda repeats: 1e-3)


def assert_gap(command, *fragments):
    outcome = oprun(*command)
    gaps = outcome.stdout.splitlines()[-1].partition("; not checked: ")[2]
    assert outcome.exit_code == 1, outcome.output
    assert [fragment for fragment in fragments if fragment not in gaps] == []
    assert oprun(*command, "--accept", "skipped").exit_code == 0


@pytest.mark.parametrize("command", [CALL, BUNDLED, SUITE, FUZZ, GRADCHECK, BENCH])
@pytest.mark.sweep
def test_a_named_device_that_checks_nothing(command):
    assert_gap((*command, "-d", "whole.py", "-d", "empty.py"), "anything on empty.py")


def test_recording_nothing():
    assert_gap(("record", "-d", "empty.py", "-o", "copies"), "anything on empty.py")


@pytest.mark.parametrize("command", [(*CALL, "--grad"), BUNDLED, (*BENCH, "--grad")])
def test_grad_that_checks_no_gradient_names_the_near_miss(command):
    assert_gap((*command, "-d", "typo.py"), "any gradient on typo.py", "transpose_gard")
    assert oprun(*command, "-d", "whole.py").exit_code == 0


def test_a_gradient_does_not_make_up_for_the_call_that_was_given():
    Path("backward.py").write_text(GRADIENT)
    assert_gap((*CALL, "--grad", "-d", "backward.py"), "transpose on backward.py")


def test_grad_of_an_op_that_has_no_gradient():
    assert_gap(("transpose_grad", "--grad", "-d", "ref"), "any gradient on ref")


@pytest.mark.parametrize(("device", "against"), [("typo.py", "whole.py"), ("whole.py", "typo.py")])
@pytest.mark.parametrize("command", [SUITE, FUZZ, (*BENCH, "--grad")])
@pytest.mark.sweep
def test_a_kernel_that_only_one_of_two_files_has(command, device, against):
    sides = ("-d", device, "--against", against)
    assert_gap((*command, *sides), f"transpose_grad on {device}", "transpose_gard")


def test_a_stub_is_no_kernel():
    assert_gap((*FUZZ, "-d", "stub.py", "--against", "whole.py"), "transpose_grad on stub.py")
    assert oprun(*FUZZ, "-d", "stub.py", "--against", "forward.py").exit_code == 0


@pytest.mark.parametrize("flags", [(), ("--against", "ref"), ("--against", "typo.py")])
@pytest.mark.parametrize("command", [SUITE, FUZZ])
@pytest.mark.sweep
def test_a_partial_port_passes_a_suite(command, flags):
    status, document = oprun_json(*command, "-d", "forward.py", *flags)
    assert (status, document["unchecked"], "skipped" in document["summary"]) == (0, [], True)


def test_a_kernel_that_only_the_baseline_or_only_the_device_has():
    for then, now, gap in ((FORWARD, GRADIENT, "has no timing"), (GRADIENT, "", "has no function")):
        Path("k.py").write_text(FORWARD + then)
        saving = oprun(*BENCH, "--grad", "-d", "k.py", "--save", "then.json", "--accept", "skipped")
        assert saving.exit_code == 0
        Path("k.py").write_text(FORWARD + now)
        command = (*BENCH, "--grad", "-d", "k.py", "--baseline", "then.json")
        assert_gap(command, "transpose_grad 8x16-grad on k.py", gap)


def test_accepting_skips_passes_no_failure():
    Path("wrong.py").write_text(FORWARD.replace(".copy()", " + 1"))
    assert oprun(*CALL, "--grad", "-d", "wrong.py", "--accept", "skipped").exit_code == 1


def test_every_report_has_the_gap():
    command = (*CALL, "--grad", "-d", "typo.py")
    (gap,) = oprun_json(*command)[1]["unchecked"]
    for kind in ("markdown", "html", "junit"):
        assert f"not checked: {gap}" in oprun(*command, f"--{kind}", "-").stdout
    for flags, errors in (((), "1"), (("--accept", "skipped"), "0")):
        root = ElementTree.fromstring(oprun(*command, *flags, "--junit", "-").stdout)
        assert root.get("errors") == errors
