import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oprun
from oprun import cases
from oprun.cases import Case
from oprun.catalog import bind
from oprun.checks.verify import CaseCheck
from oprun.core.tensors import BFLOAT16
from oprun.devices import open_device
from oprun.devices.outside import installed_peers
from tests.support import (
    ROOT,
    TUNED_CASES,
    TUNED_OPS,
    assert_passes,
    assert_random_calls_agree,
    oprun_json,
)

EXAMPLE = str(ROOT / "examples/numpy_kernels.py")
RIGHT = "def transpose(x, axis):\n    return x.transpose(axis).copy()\n"


def transposing(rows=2, dtype=np.float32):
    x = np.arange(1, rows * 3 + 1).reshape(rows, 3).astype(dtype)
    return bind("transpose2", {"X": x}, {"axis": [1, 0]})


def check(device, **call):
    return CaseCheck(Case("case", transposing(**call))).on(device)


@pytest.fixture(scope="module")
def example():
    with open_device(EXAMPLE) as device:
        yield device


def test_the_example_passes_every_valid_bundled_case(example):
    for case in map(cases.load, TUNED_CASES):
        if case.error is None:
            assert_passes(example, case)
        else:
            assert CaseCheck(case).on(example).status == "skipped"


@pytest.mark.parametrize("op", TUNED_OPS)
def test_the_example_agrees_with_ref(example, op):
    for seed in range(15):
        assert_random_calls_agree(example, op, seed, budget=300)


@pytest.mark.parametrize(
    ("fault", "status", "reason"),
    [
        ("ctypes.string_at(0)", "crash", "SIGSEGV"),
        ("print('last words', file=sys.stderr); os.abort()", "crash", "line 5: last words"),
        ("sys.exit(0)", "crash", "exited with status 0"),
        ("os._exit(7)", "crash", "exited with status 7"),
        ("os.fork() and os._exit(3); time.sleep(60)", "crash", "exited with status 3"),
        ("time.sleep(60)", "timeout", "no result after 2 s"),
        ("1 / 0", "error", "ZeroDivisionError: division by zero (kernels.py, line 5)"),
        ("input()", "error", "EOFError"),
        ("raise NotImplementedError('not yet')", "skipped", "not yet"),
        ("return None", "error", "returned 0 arrays"),
        ("return x, x", "error", "returned 2 arrays"),
        ("return x.tolist()", "error", "not a NumPy array"),
        ("return x.astype(object)", "error", "does not hold numbers"),
    ],
)
@pytest.mark.sweep
def test_a_failure_costs_one_case_and_is_named(kernels, fault, status, reason):
    source = f"def transpose(x, axis):\n    if len(x) == 5:\n        {fault}\n    return x.T.copy()"
    device = kernels(source, timeout=2 if status == "timeout" else 30)
    result = check(device, rows=5)
    assert result.status == status
    assert reason in result.reason
    assert check(device).status == "pass"


def test_an_error_from_cuda_gets_a_new_process(kernels):
    device = kernels("""
        broken = []
        def transpose(x, axis):
            if len(x) == 5 or broken:
                broken.append(True)
                raise RuntimeError("CUDA error: an illegal memory access was encountered")
            return x.T.copy()
    """)
    assert [check(device, rows=rows).status for rows in (5, 2)] == ["error", "pass"]


def test_a_changed_input_is_caught_and_never_reaches_the_caller(kernels):
    device = kernels("def transpose(x, axis):\n    out = x.T.copy()\n    x[0] = 0\n    return out")
    result = check(device)
    assert (result.status, result.cause) == ("mismatch", "input-modified")
    assert "input X" in result.reason


@pytest.mark.parametrize("key", ["x.shape", "x.ctypes.data", "id(x)"])
def test_a_stale_result_is_caught_by_one_case(kernels, key):
    device = kernels(f"""
        cache = {{}}
        def transpose(x, axis):
            return cache.setdefault({key}, x.T.copy())
    """)
    assert check(device).status == "mismatch"
    assert "stale" in device.remarks[0]


def test_a_stale_result_is_caught_though_the_last_bits_vary(kernels):
    device = kernels("""
        calls = []
        def transpose(x, axis):
            calls.append(x.T.copy())
            late = calls[-2:][0]
            return np.where(len(calls) == 2 and late.max() > 6, np.nextafter(late, 0), late)
    """)
    assert (check(device).status, device.child.starts) == ("mismatch", 2)


@pytest.mark.parametrize(
    ("op", "name"),
    [
        ("take_along_axis", "index"),
        ("put_along_axis_grad", "index"),
        ("max_pool2d_with_index_grad", "mask"),
        ("segment_pool", "segment_ids"),
        ("segment_pool_grad", "segment_ids"),
    ],
)
@pytest.mark.sweep
def test_positions_kept_from_the_call_before_are_caught(kernels, op, name):
    device = kernels(f"""
        import runpy
        right, last = runpy.run_path({EXAMPLE!r})["{op}"], [None, None]
        def {op}({name}, **call):
            if last[0] is not {name}:
                last[:] = {name}, {name}.copy()
            return right({name}=last[1], **call)
    """)
    valid = [c for c in map(cases.load, TUNED_CASES) if c.call.op == op and c.error is None]
    statuses = {CaseCheck(case).on(device).status for case in valid}
    assert statuses - {"pass"} == {"mismatch"}


def test_a_shared_output_buffer_is_caught(kernels):
    device = kernels("""
        out = np.empty((3, 2), np.float32)
        def transpose(x, axis):
            out[...] = x.T
            return out
    """)
    result = check(device)
    assert result.status == "mismatch"
    assert "overwrote the result of the call before" in result.reason


def test_a_view_of_the_input_is_a_right_answer(kernels):
    assert check(kernels("def transpose(x, axis):\n    return x.transpose(axis)")).status == "pass"


@pytest.mark.parametrize("rows", [2, 80, 2000, 100_000])
def test_unwritten_output_holds_the_fill(kernels, rows):
    device = kernels("""
        def transpose(x, axis):
            out = np.empty(x.shape[::-1], x.dtype)
            out[:-1] = x.T[:-1]
            return out
    """)
    for fill in device.fills:
        assert set(device.run(transposing(rows), fill)["Out"][-1].tobytes()) == {fill}
    assert check(device, rows=rows).cause == "unwritten"


@pytest.mark.parametrize("parity", [0, 1])
def test_a_kernel_that_is_wrong_every_other_time_is_caught(kernels, parity):
    device = kernels(f"""
        calls = []
        def transpose(x, axis):
            calls.append(1)
            return x.T + np.float32(len(calls) % 2 == {parity})
    """)
    assert check(device).status == "mismatch"


@pytest.mark.parametrize(
    ("fault", "status"), [("out += out", "mismatch"), ("x[0] = 0", "mismatch"), ("1 / 0", "error")]
)
@pytest.mark.sweep
def test_a_kernel_that_is_wrong_only_while_it_tunes_itself_is_caught(kernels, fault, status):
    device = kernels(f"""
        tuned = set()
        def transpose(x, axis):
            out = x.T.copy()
            if x.shape not in tuned:
                tuned.add(x.shape)
                {fault}
            return out
    """)
    assert [check(device, rows=rows).status for rows in (2, 3)] == [status, status]


@pytest.mark.parametrize("habit", ["x.setflags(write=False)", "x.shape = -1", "x.dtype = 'u1'"])
def test_a_right_kernel_passes_in_one_process_whatever_it_does_with_its_handle(kernels, habit):
    device = kernels(f"def transpose(x, axis):\n    out = x.T.copy()\n    {habit}\n    return out")
    assert (check(device).status, device.child.starts) == ("pass", 1)


def test_the_call_arrives_as_written_with_defaults(kernels):
    device = kernels("""
        def put_along_axis_grad(x, index, value, out, out_grad, **attrs):
            assert value is None and out is None and index.tolist() == [-1]
            assert attrs == {"axis": -1, "reduce": "assign", "include_self": True}
            return x, x[:1]
    """)
    inputs = {"Input": np.ones(2), "Index": np.array([-1]), "Result@GRAD": np.ones(2)}
    outputs = device.run(bind("put_along_axis_grad", inputs, {"Axis": -1}))
    assert list(outputs) == ["Input@GRAD", "Value@GRAD"]


def test_a_missing_kernel_is_skipped(kernels):
    result = check(kernels("maxout = print"))
    assert (result.status, result.reason) == ("skipped", "kernels.py has no function transpose")


def test_a_file_imports_its_neighbours_and_shadows_nothing(kernel_file):
    kernel_file(RIGHT, "wire.py")
    with open_device(
        kernel_file("from wire import *\nfrom json import loads", "json.py")
    ) as device:
        assert check(device).status == "pass"


def test_a_file_of_any_name_can_hand_its_functions_to_other_processes(kernel_file):
    with open_device(
        kernel_file(f"{RIGHT}import pickle\npickle.dumps(transpose)", "me@work.v2.py")
    ) as device:
        assert check(device).status == "pass"


def test_prints_never_reach_standard_output(kernel_file, capfd):
    path = kernel_file("print('loading')\n" + RIGHT.replace("return", "os.write(1, b'hi'); return"))
    status, document = oprun_json("verify-all", "-k", "matrix_float32", "--device", path)
    assert (status, document["summary"]) == (0, {"pass": 1})
    printed = capfd.readouterr()
    assert printed.out == ""
    assert printed.err.startswith("loading\nhi")


@pytest.mark.parametrize(
    ("source", "suffix", "reason"),
    [
        ("def transpose(:", "", "SyntaxError"),
        ("import no_such_module", "", "name an interpreter that has it"),
        ("os.abort()", "", "SIGABRT"),
        ("", "@/no/such/python", "is not a program"),
        ("", "@false", "exited with status 1"),
    ],
)
def test_a_file_that_cannot_load_is_an_unavailable_device(kernel_file, source, suffix, reason):
    with pytest.raises(oprun.DeviceError, match=reason):
        open_device(kernel_file(source) + suffix)


def test_unknown_and_missing_devices():
    with pytest.raises(oprun.InputError, match="did you mean 'paddle'"):
        open_device("padle@python")
    with pytest.raises(oprun.DeviceError, match="there is no file"):
        open_device("no/such.py")


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("paddle@", "no interpreter"),
        (f"{EXAMPLE}@", "no interpreter"),
        ("cpu@python", "own process"),
    ],
)
def test_a_missing_or_needless_interpreter_is_refused(name, reason):
    with pytest.raises(oprun.InputError, match=reason):
        open_device(name)


def test_two_spellings_of_a_device_are_one(example):
    with open_device(f"{ROOT}/tests/../examples/numpy_kernels.py@{sys.executable}") as other:
        assert other.identity == example.identity


def test_run_is_safe_from_threads_and_outlives_them(kernel_file):
    path = kernel_file(RIGHT)

    def transposed(rows):
        call = transposing(rows)
        op, inputs, attrs = call.op, call.inputs, call.attrs
        return np.array_equal(oprun.run(op, inputs, attrs, device=path)["Out"], inputs["X"].T)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(transposed, range(200)))
    assert transposed(3)


def test_stopwatches_coexist_and_survive_a_restart(kernels):
    device = kernels("def transpose(x, axis):\n    time.sleep(len(x) / 1000)\n    return x.T")
    short, long = (device.stopwatch(transposing(rows)) for rows in (1, 50))
    assert long(1) >= 0.05
    device.child.stop()
    assert short(2) >= 0.001
    assert long(1) >= 0.05


def test_numpy_is_always_a_peer():
    assert "numpy" in installed_peers()
    assert f"numpy@{sys.executable}" in installed_peers(sys.executable)


@pytest.mark.peers
def test_an_old_interpreter_runs_the_example_and_skips_bfloat16(peer_python):
    with open_device(f"{EXAMPLE}@{peer_python('1.8.5')}") as device:
        for case in map(cases.load, TUNED_CASES):
            if case.error is None and all(x.dtype != BFLOAT16 for x in case.call.inputs.values()):
                assert_passes(device, case)
        assert "ml_dtypes" in check(device, dtype=BFLOAT16).reason


@pytest.mark.slow
def test_a_tensor_of_over_four_gigabytes(kernels):
    x = np.zeros(2**32 + 3, np.uint8)
    x[-1] = 7
    device = kernels("def transpose(x, axis):\n    return x")
    out = device.run(bind("transpose", {"X": x}, {"axis": [0]}))["Out"]
    assert (out.shape, out[-1]) == (x.shape, 7)
