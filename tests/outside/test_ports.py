"""What a kernel file in C needs: guards, outputs and attributes made ready, and its last words."""

import shutil
import subprocess

import numpy as np
import pytest

from oprun.cases import Case
from oprun.catalog import bind
from oprun.checks.verify import CaseCheck, Criteria
from oprun.devices import open_device
from tests.support import ROOT, oprun, oprun_json


def transposing(axis=(1, 0), rows=2):
    x = np.arange(rows * 3, dtype=np.float32).reshape(rows, 3)
    return bind("transpose2", {"X": x}, {"axis": list(axis)})


def check(device, call, *accept):
    return CaseCheck(Case("case", call), Criteria(accept=frozenset(accept))).on(device)


STRAY_WRITES = """
def transpose(x, axis):
    out, scratch = np.empty(x.shape[::-1], x.dtype), np.zeros(5)
    out[...] = x.T + (len(x) == 7)
    array, offset = {
        1: (out, out.nbytes), 2: (out, -4), 3: (x, x.nbytes + 60), 4: (x, -4),
        5: (scratch, 40), 6: (scratch, 36), 7: (out, out.nbytes),
    }[len(x)]
    ctypes.memset(array.ctypes.data + offset, 0, 4)
    return out
"""


def test_a_write_outside_an_array_is_an_overrun(kernels):
    device = kernels(STRAY_WRITES)
    results = [check(device, transposing(rows=rows)) for rows in range(1, 6)]
    assert {(result.status, result.cause) for result in results} == {("mismatch", "overrun")}
    assert [result.reason.removeprefix("the kernel wrote up to ") for result in results] == [
        "4 bytes past the end of Out",
        "4 bytes before the start of Out",
        "64 bytes past the end of X",
        "4 bytes before the start of X",
        "4 bytes past the end of an array that it allocated",
    ]
    assert check(device, transposing(rows=6)).status == "pass"
    assert check(device, transposing(rows=1), "overrun").status == "pass"
    assert check(device, transposing(rows=1), "like@3.3.1").status == "mismatch"
    assert check(device, transposing(rows=7), "overrun").status == "mismatch"


def test_guarded_arrays_may_be_kept_resized_and_dropped_by_an_exception(kernels):
    device = kernels("""
        kept = []
        def transpose(x, axis):
            try:
                np.ones(9).no_such_attribute
            except AttributeError:
                kept.append(np.arange(4.0))
            kept[0].resize(len(kept[0]) + 1000, refcheck=False)
            assert all(each[:4].tolist() == [0, 1, 2, 3] for each in kept)
            return sum(x.T * (n == 0) for n in range(400))
    """)
    assert [check(device, transposing(rows=rows)).status for rows in (2, 3)] == ["pass", "pass"]


def test_a_function_gets_its_outputs_and_resolved_attributes_only_if_it_asks(kernels):
    device = kernels("""
        def transpose(x, out, resolved):
            assert resolved.axis == [1, 0]
            out[:2] = x.T[:2]
            out[2:] = x.T[2:] if len(x) == 2 else out[2:]
        def transpose_grad(out_grad, axis, x_grad=None, resolved=None, **others):
            assert (axis, x_grad, resolved, others) == ([-1, 0], None, None, {})
            return out_grad.T.copy()
        def pool2d(x, resolved, paddings):
            assert paddings == [0, 0] and resolved.padding_algorithm == "EXPLICIT"
            return np.float32([resolved.kernel_size + resolved.paddings])
        def max_pool2d_with_index(x, out): pass
        def relu(x, resolved): pass
    """)
    assert check(device, transposing([-1, 0])).status == "pass"
    assert check(device, transposing([-1, 0], rows=3)).cause == "unwritten"
    x = np.ones((1, 1, 4, 5), np.float32)
    gradient = bind("transpose2_grad", {"Out@GRAD": x[0, 0]}, {"axis": [-1, 0]})
    assert check(device, gradient).status == "pass"
    for attrs, resolved in (
        ({"padding_algorithm": "SAME"}, [2, 3, 0, 1, 1, 1]),
        ({"global_pooling": True}, [4, 5, 0, 0, 0, 0]),
    ):
        call = bind("pool2d", {"X": x}, {"pooling_type": "max", "ksize": [2, 3]} | attrs)
        assert device.run(call)["Out"].tolist() == [resolved]
    with_index = bind("max_pool2d_with_index", {"X": x}, {"ksize": [2, 2]})
    assert "must take mask" in check(device, with_index).reason
    assert "resolves no attribute of relu" in check(device, bind("relu", {"X": x}, {})).reason


TALKS = """
def transpose(x, axis):
    os.write(2, b"ERROR: first\\n" + b"frame\\n" * 20000 + b"SUMMARY: AddressSanitizer: why\\nbye")
    os._exit(1)
"""


def test_a_crash_keeps_both_ends_of_standard_error(kernels, capfd):
    result = check(kernels(TALKS), transposing())
    assert result.reason == "the process exited with status 1: AddressSanitizer: why"
    [note] = result.notes
    assert note.startswith("standard error:\nERROR: first\n")
    assert note.endswith("bye")
    assert capfd.readouterr().err == ""


def test_a_flag_streams_standard_error(kernel_file, capfd):
    path = kernel_file("def transpose(x, axis):\n    os.write(2, b'hi ')\n    return x.T.copy()")
    assert oprun("verify-all", "-k", "matrix_float32", "-d", path, "--show-stderr").exit_code == 0
    assert capfd.readouterr().err == "hi " * 4


def test_list_asks_a_kernel_file_and_missing_functions_share_a_line(kernel_file):
    path = kernel_file("""
        def transpose(x, axis):
            if x.dtype.name not in ("float32", "int8"):
                raise NotImplementedError
            return x.transpose(axis).copy()
    """)
    listed = oprun("list", "-d", path).stdout.split()
    assert [word for word in listed[: listed.index("ops.")] if "int" in word] == ["int8", "int8"]
    assert "maxout" not in listed
    shown = " ".join(oprun("fuzz", "pool2d", "-d", path, "--cases", 2, "--seed", 1).stdout.split())
    assert "has no function pool2d, pool2d_grad" in shown


@pytest.mark.sweep
def test_the_example_in_cpp_passes(tmp_path):
    folder = shutil.copytree(ROOT / "examples/cpp", tmp_path / "cpp")
    build = ["g++", "-O2", "-shared", "-fPIC", "kernels.cc", "-o", "libkernels.so"]
    subprocess.run(build, cwd=folder, check=True)
    for op in ("pool2d", "transpose"):
        arguments = ("-d", folder / "kernels.py", "--seed", 1, "--cases", 96)
        status, document = oprun_json("fuzz", op, *arguments, "--accept", "like@3.3.1")
        assert (status, document["summary"]["pass"] > 80) == (0, True)


@pytest.fixture(scope="module")
def toy(peer_python, tmp_path_factory):
    python, folder = peer_python("3.3.1"), tmp_path_factory.mktemp("plug_in")
    subprocess.run([ROOT / "examples/plug_in/build", python, folder], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUSTOM_DEVICE_ROOT", str(folder))
        yield f"paddle:toy@{python}"


@pytest.mark.peers
def test_a_plug_in_is_judged_by_its_own_kernels_alone(toy):
    status, document = oprun_json("verify-all", "-d", toy)
    ran = {(r["op"], r["status"]) for r in document["results"] if r["status"] != "skipped"}
    assert status == 1
    assert {op for op, _ in ran} <= {"transpose", "transpose2", "maxout"}
    assert {op for op, status in ran if status != "pass"} == {"maxout"}
    assert oprun("fuzz", "transpose2", "-d", toy, "--seed", 1, "--cases", 64).exit_code == 0
    unchecked = oprun("pool2d", "-d", toy.replace("toy@", "toy:0@"))
    assert unchecked.exit_code == 1
    assert "would fall back to the CPU" in unchecked.stdout.splitlines()[-1]


@pytest.mark.peers
def test_a_plug_in_lists_what_it_has_and_runs_no_program_on_the_cpu(toy):
    from oprun.core.call import Call
    from oprun.core.errors import UnsupportedError
    from oprun.programs.on_paddle import run_alone

    with open_device(toy) as device:
        assert [device.dtypes(op) for op in ("transpose2", "pool2d")] == [["float32"], []]
        call = Call("erfinv", {"X": np.zeros(2, np.float32)}, {}, writes=["Out"])
        with pytest.raises(UnsupportedError, match="toy has no erfinv kernel"):
            run_alone(device, call, ["Out"])
    missing = oprun("list", "-d", toy.replace("toy@", "toy:1@"))
    assert (missing.exit_code, "it has toy:0" in missing.stderr) == (3, True)


@pytest.mark.parametrize("name", ["paddle:", "paddle:npu:x", "paddle:npu:-1"])
def test_a_misspelled_place_is_refused(name):
    outcome = oprun("list", "-d", name)
    assert (outcome.exit_code, "paddle:TYPE:N" in outcome.stderr) == (2, True)
