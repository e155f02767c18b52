import numpy as np
import pytest

from oprun.cases import Case
from oprun.catalog import bind
from oprun.checks.gradcheck import GradCheck, Points, generated_cases
from oprun.devices import open_device
from oprun.devices.ref import Reference
from tests.support import TUNED_OPS, oprun, oprun_json

from . import pooling_faults, tensor_faults
from .kernels import Planted, kernel_file, right


def results(op, device, count=5):
    found = (case for cases in generated_cases(op, 1, count) for case in cases)
    return (GradCheck(case, Points()).on(device) for case in found)


def check(op, x, device, **attrs):
    points = Points()
    call = bind(op, {"X": np.array(x, dtype=np.float64)}, attrs)
    return GradCheck(Case("given", call), points).on(device), points


@pytest.mark.parametrize("op", TUNED_OPS)
def test_the_references_gradient_is_the_slope_of_its_forward_op(op):
    statuses = [result.status for result in results(op, Reference())]
    assert "pass" in statuses
    assert set(statuses) <= {"pass", "skipped"}


def a_little_too_large(**call):
    return right.segment_pool_grad(**call) * 1.00001


def mirrored(x, **attrs):
    return right.pool2d(x[..., ::-1], **attrs)


@pytest.mark.parametrize(
    ("kernel", "fault", "output"),
    [
        ("renorm_grad", tensor_faults.scale_taken_as_constant, "X@GRAD"),
        ("take_along_axis_grad", tensor_faults.gradient_keeps_one_term, "Input@GRAD"),
        ("put_along_axis_grad", tensor_faults.overwritten_values_get_gradient, "Value@GRAD"),
        ("transpose_grad", tensor_faults.forward_permutation, "X@GRAD"),
        ("pool3d_grad", lambda **call: pooling_faults.windows_overwrite("avg", **call), "X@GRAD"),
        ("segment_pool_grad", a_little_too_large, "X@GRAD"),
        ("maxout_grad", lambda x, **_: np.full_like(x, np.nan), "X@GRAD"),
        ("maxout_grad", lambda out, **_: out, "X@GRAD"),
        ("pool2d_double_grad", mirrored, "Out"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_gradient_is_caught(kernel, fault, output):
    checked = results(kernel, Planted(**{kernel: fault}), 60)
    failure = next(result for result in checked if result.status not in ("pass", "skipped"))
    assert failure.status == "mismatch"
    assert [diff.name for diff in failure.outputs if not diff.matches] == [output]


def test_one_wrong_element_of_a_large_gradient_is_caught():
    def transpose_grad(**call):
        x_grad = right.transpose_grad(**call)
        x_grad[-1, -1] *= 1.01
        return x_grad

    x = np.ones((50, 60))
    assert check("transpose", x, Planted(), axis=[1, 0])[0].status == "pass"
    wrong = Planted(transpose_grad=transpose_grad)
    assert check("transpose", x, wrong, axis=[1, 0])[0].status == "mismatch"


def test_ties_and_the_renorm_limit_are_skipped_and_counted():
    result, points = check("maxout", [[[[1, 5]], [[1, 2]]]], Planted(), groups=2)
    assert (result.status, points) == ("pass", Points(checked=2, skipped=2))
    result, points = check("renorm", [[3, 4], [6, 8]], Planted(), p=2, axis=0, max_norm=5)
    assert (result.status, points) == ("pass", Points(checked=2, skipped=2))


def test_a_call_with_nothing_but_ties_is_not_a_pass():
    result, points = check("maxout", np.ones((1, 2, 1, 1)), Planted(), groups=2)
    assert (result.status, points) == ("skipped", Points(checked=0, skipped=2))


@pytest.mark.parametrize("spoil", [np.float32, lambda out: out * np.nan], ids=["noisy", "nan"])
def test_a_bad_forward_kernel_does_not_get_its_points_skipped(spoil):
    device = Planted(maxout=lambda **call: spoil(right.maxout(**call)).astype(np.float64))
    assert check("maxout", [[[[1.1]], [[0.3]]]], device, groups=2)[0].status == "mismatch"


def test_a_gradient_without_its_forward_kernel_is_held_against_ref():
    result, _ = check("maxout", [[[[1.1]], [[0.3]]]], Planted(maxout=None), groups=2)
    assert (result.status, result.against) == ("pass", "finite differences on ref")


def test_the_command_checks_the_double_grad_too():
    status, document = oprun_json("gradcheck", "pool2d", "-d", "ref", "--seed", 1, "--cases", 4)
    assert status == 0
    assert {r["op"] for r in document["results"]} == {"pool2d_grad", "pool2d_grad_grad"}
    assert document["totals"]["points_checked"] > 20


def test_the_command_fails_a_wrong_kernel_file_and_one_that_lacks_the_op(here):
    path = kernel_file(here, "def renorm_grad(out_grad, **call): return -out_grad\ndel maxout_grad")
    wrong = oprun("gradcheck", "renorm", "-d", path, "--seed", 1, "--cases", 3)
    assert (wrong.exit_code, wrong.stdout.count("MISMATCH renorm_grad")) == (1, 1)
    assert "rerun: oprun gradcheck renorm --seed 1" in wrong.stdout
    lacking = oprun("gradcheck", "maxout", "-d", path, "--cases", 2)
    assert (lacking.exit_code, "NOTHING CHECKED" in lacking.stdout) == (1, True)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_narrow_gradient_is_held_against_differences_of_ref(dtype):
    x = dtype([[[[3, 4, 1], [0.3, 0.4, 2]]]])
    call = bind("pool2d", {"X": x}, {"pooling_type": "avg", "ksize": [2, 2]})
    factor = 1 + 50 * np.finfo(dtype).eps
    wrong = Planted(pool2d_grad=lambda **call: (right.pool2d_grad(**call) * factor).astype(dtype))
    good, bad = (GradCheck(Case("given", call), Points()).on(each) for each in (Planted(), wrong))
    assert (good.status, good.against) == ("pass", "finite differences on ref")
    assert bad.status == "mismatch"


FLOAT32_PORT = """
def _narrow(x):
    if x.dtype != np.float32:
        raise NotImplementedError("only float32")

def tanh_grad(out, out_grad, **_):
    _narrow(out)
    return out_grad * (1 - out * out)

def sigmoid_grad(out, out_grad, **_):
    _narrow(out)
    return out_grad * out * (1.0001 - out)

def stack_grad(out_grad, axis, **_):
    return [np.array(part) for part in np.moveaxis(out_grad, axis, 0)]
"""


@pytest.mark.parametrize(
    ("arguments", "status", "fragment"),
    [
        (["tanh"], 0, "2 skipped, 2 pass"),
        (["stack", "--dtype", "float32"], 0, "OK: 2 pass"),
        (["sigmoid"], 1, "MISMATCH sigmoid_grad"),
        (["tanh", "--dtype", "float32", "--dtype", "float64"], 1, "not checked: float64"),
        (["relu"], 1, "no gradient of that op"),
    ],
)
def test_an_op_that_has_only_a_reference(here, arguments, status, fragment):
    (here / "port.py").write_text(f"import numpy as np\n{FLOAT32_PORT}")
    outcome = oprun("gradcheck", *arguments, "-d", "port.py", "--seed", 1, "--cases", 2)
    assert (outcome.exit_code, fragment in outcome.stdout) == (status, True), outcome.stdout


@pytest.mark.peers
@pytest.mark.parametrize("release", ["1.8.5", "3.3.1"])
def test_paddle_runs_its_own_backward_pass(peer_python, release):
    x = np.arange(6, dtype=np.float32).reshape(1, 6, 1, 1) / 4
    calls = (
        bind("conv2d", {"Input": x, "Filter": x + 1}, {}),
        bind("split", {"X": x}, {"num": 2, "axis": 1}),
        # Paddle shuffles the gradient as it does the input, and not back.
        bind("shuffle_channel", {"X": x}, {"group": 2}),
        bind("fill_any_like", {"X": x}, {"value": 1}),
    )
    with open_device(f"paddle@{peer_python(release)}") as paddle:
        found = [GradCheck(Case("given", call), Points()).on(paddle) for call in calls]
    assert [result.status for result in found] == ["pass", "pass", "mismatch", "skipped"]
    assert [diff.name for diff in found[0].outputs] == ["Input@GRAD", "Filter@GRAD"]
