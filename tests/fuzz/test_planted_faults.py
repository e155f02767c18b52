"""At its defaults, fuzz catches each planted fault and passes the right kernels."""

import functools
import itertools
import pkgutil

import numpy as np
import pytest

from oprun.cases import Case
from oprun.catalog import bind, forward_op
from oprun.checks.fuzz.campaign import Campaign
from oprun.checks.fuzz.plan import BEYOND_INT32, STRETCHED_BUDGET, STRETCHED_CALLS, Plan
from oprun.checks.verify import CaseCheck, Criteria
from oprun.devices import open_device
from tests.support import TUNED_OPS

from . import long_faults, pooling_faults, rounding_faults, tensor_faults  # noqa: F401 (fill FAULTS)
from .faults import FAULTS
from .kernels import Planted, kernel_file

DEFAULT_CASES = pkgutil.resolve_name("oprun.cli.commands.fuzz:CASES")
MORE_SEEDS = [pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 7)]
BY_OP = [
    pytest.param(fault, marks=[pytest.mark.sweep] * ("pool" in fault.kernel))
    for fault in sorted(FAULTS, key=lambda fault: forward_op(fault.kernel))
]


@functools.lru_cache(maxsize=1)
def _default_checks(op, seed):
    calls = itertools.chain.from_iterable(Plan(op, seed, DEFAULT_CASES).rounds())
    criteria = Criteria(explain=False)
    return [(CaseCheck(Case(str(made.number), made.call), criteria) for made in calls)]


def first_failure(device, kernel, seed):
    """The faults of one op share its calls and the reference's answers."""
    shared = _default_checks(forward_op(kernel), seed)
    shared[0], checks = itertools.tee(shared[0])
    results = (check.on(device) for check in checks if check.case.call.kernel.name == kernel)
    return next((result for result in results if result.status != "pass"), None)


def wrong_outputs(result):
    assert result is not None, "every call passed"
    assert result.status == "mismatch", result.reason
    return [diff.name for diff in result.outputs if not diff.matches]


@pytest.mark.parametrize("fault", BY_OP, ids=str)
@pytest.mark.parametrize("seed", [1, *MORE_SEEDS])
def test_fault_is_caught_and_its_output_named(fault, seed):
    device = Planted(**{fault.kernel: fault.function})
    assert fault.output in wrong_outputs(first_failure(device, fault.kernel, seed))


# These are about memory, which only a real kernel file's process dirties and watches.
MEMORY_FAULTS = """
def transpose(x, axis):
    correct = right.transpose(x, axis)
    out = np.empty_like(correct)
    rows = slice(None, -1) if out.ndim and len(out) % 8 == 7 else ...
    out[rows] = correct[rows]
    return out

def max_pool2d_with_index_grad(x, mask, out_grad, **attrs):
    x_grad = np.empty_like(x)
    correct = right.max_pool2d_with_index_grad(x, mask, out_grad)
    np.copyto(x_grad, correct, where=correct != 0)
    return x_grad

RESULTS = {}

def maxout(x, groups, axis):
    key = (x.ctypes.data, x.shape, x.dtype, groups, axis)
    return RESULTS.setdefault(key, right.maxout(x, groups, axis))

LAST = [None, None]

def take_along_axis(x, index, axis):
    if LAST[0] is not index:
        LAST[:] = index, right.targets(x, index, axis)
    return x.ravel()[LAST[1]].reshape(index.shape)

def put_along_axis(x, **call):
    x[...] = right.put_along_axis(x, **call)
    return x.copy()
"""


@pytest.fixture(scope="module")
def memory_faults(tmp_path_factory):
    with open_device(kernel_file(tmp_path_factory.mktemp("faults"), MEMORY_FAULTS)) as device:
        yield device


@pytest.mark.parametrize(
    ("kernel", "output"),
    [
        ("transpose", "Out"),
        ("max_pool2d_with_index_grad", "X@GRAD"),
        ("maxout", "Out"),
        ("take_along_axis", "Result"),
    ],
    ids=[
        "31-last-row-unwritten",
        "31-gradient-not-zeroed",
        "32-earlier-result",
        "32-earlier-offsets",
    ],
)
def test_memory_fault_is_caught_and_its_output_named(memory_faults, kernel, output):
    assert wrong_outputs(first_failure(memory_faults, kernel, 1)) == [output]


def test_fault_32_overwritten_input_is_named(memory_faults):
    result = first_failure(memory_faults, "put_along_axis", 1)
    assert (result.status, result.reason) == ("mismatch", "the kernel changed its input Input")


def test_the_default_makes_every_stretched_call():
    budgets = [budget for budget, _ in Plan("transpose", 1, DEFAULT_CASES).sizes()]
    assert budgets.count(STRETCHED_BUDGET) == len(STRETCHED_CALLS)


def test_all_37_are_planted():
    assert {fault.number for fault in FAULTS} | {31, 32} == set(range(1, 38))


@pytest.mark.slow
def test_fault_34_offsets_in_32_bits_are_caught_with_large():
    def transpose(x, axis):
        out = x.transpose(axis).copy()
        out.ravel()[2**31 :] = 0
        return out

    plan = Plan("transpose", 1, 1, large=True)
    if plan.why_not_beyond_int32:
        pytest.skip(plan.why_not_beyond_int32)
    *_, calls = plan.rounds()
    made = next(calls)
    assert made.budget == BEYOND_INT32
    campaign = Campaign(plan, Planted(transpose=transpose), Criteria())
    campaign.explore([[made]])
    [(_, result)] = campaign.results
    assert wrong_outputs(result) == ["Out"]


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_fault_33_cannot_arise_as_kernels_get_plain_arrays(order, dtype):
    def transpose(x, axis):
        return np.frombuffer(x.tobytes("A"), x.dtype.name).reshape(x.shape).transpose(axis)

    x = np.arange(6).reshape(2, 3).astype(dtype, order=order)
    call = bind("transpose", {"X": x}, {"axis": [1, 0]})
    assert Planted(transpose=transpose).run(call)["Out"].tolist() == [[0, 3], [1, 4], [2, 5]]


def test_fault_22_index_equal_to_the_size_reaches_no_kernel():
    inputs = {"Input": np.zeros((2, 3), np.float32), "Index": np.array([[3], [0]])}
    with pytest.raises(ValueError, match=r"Index holds 3, outside \[-3, 3\)"):
        CaseCheck(Case("large index", bind("take_along_axis", inputs, {"Axis": 1})))


def assert_all_pass(device, plan):
    for made in itertools.chain.from_iterable(plan.rounds()):
        result = CaseCheck(Case(str(made.number), made.call)).on(device)
        assert result.status == "pass", result


@pytest.mark.parametrize("op", TUNED_OPS)
def test_right_kernels_pass(op):
    assert_all_pass(Planted(), Plan(op, 0, 40))


@pytest.mark.slow
@pytest.mark.parametrize("op", TUNED_OPS)
@pytest.mark.parametrize("seed", range(1, 21))
def test_right_kernels_pass_at_the_defaults(op, seed):
    assert_all_pass(Planted(), Plan(op, seed, DEFAULT_CASES))


def test_the_window_loop_that_faults_are_planted_in_is_right():
    def pool2d(x, **attrs):
        reduce = (
            pooling_faults.average if attrs["pooling_type"] == "avg" else pooling_faults.largest
        )
        return pooling_faults.pool_by(reduce, x, **attrs)

    def pool2d_grad(pooling_type, **call):
        def spread(old, ties, g, divisor):
            is_max = pooling_type == "max"
            return old + (np.where(pooling_faults.first(ties), g, 0) if is_max else g / divisor)

        return pooling_faults.pool_grad_by(spread, **call)

    assert_all_pass(Planted(pool2d=pool2d, pool2d_grad=pool2d_grad), Plan("pool2d", 1, 60))
