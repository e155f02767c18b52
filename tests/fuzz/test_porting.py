"""Ports that have one dtype, copy a release, keep paths for common sizes, or keep state."""

import itertools

import numpy as np
import pytest

from oprun import cases
from oprun.cases import Case
from oprun.catalog import bind
from oprun.checks.fuzz import history
from oprun.checks.fuzz.campaign import Campaign
from oprun.checks.fuzz.plan import COMMON_PLACE, PERIOD, Plan
from oprun.checks.verify import CaseCheck, Criteria
from oprun.core.errors import UnsupportedError
from oprun.core.tensors import FLOAT32
from oprun.devices import open_device
from oprun.sampling.draw import COMMON
from tests.releases.support import altered, check, pool, segment
from tests.support import assert_refused, oprun, oprun_json

from .kernels import RIGHT_FILE, Planted, kernel_file, right
from .test_planted_faults import DEFAULT_CASES


def common_calls(op, seed, count=DEFAULT_CASES):
    """Rounds are lazy, so the others cost nothing."""
    numbers = (n for n in range(1, count + 1) if n % PERIOD != COMMON_PLACE + 1)
    rounds = zip(numbers, Plan(op, seed, count, dtypes=(FLOAT32,)).rounds(), strict=True)
    return (made.call for n, calls in rounds if n % PERIOD == COMMON_PLACE for made in calls)


def test_calls_are_spent_on_what_the_device_runs():
    def transpose(x, axis):
        if x.dtype != np.float32 or x.ndim == 3:
            raise UnsupportedError("not ported")
        return right.transpose(x, axis)

    plan = Plan("transpose", 1, 26)
    campaign = Campaign(plan, Planted(transpose=transpose, transpose_grad=None), Criteria())
    campaign.menu.see(FLOAT32, ran=True)
    campaign.explore(plan.rounds(campaign.menu))
    assert {n for n, result in campaign.results if result.status == "pass"} == set(range(1, 27))
    for _ in range(12):
        campaign.menu.see(np.dtype("int8"), ran=False)
    assert campaign.menu.dropped == [np.dtype("int8")]


def test_dtype_chooses_and_one_that_is_skipped_fails(here):
    arguments = ("fuzz", "maxout", "--seed", 1, "--cases", 4, "--dtype", "float64", "-d")
    status, document = oprun_json(*arguments, RIGHT_FILE)
    dtypes = {diff["dtype"] for result in document["results"] for diff in result["outputs"]}
    assert (status, dtypes) == (0, {"float64"})
    assert "--dtype float64" in document["results"][0]["rerun"]
    outcome = oprun(*arguments, "ref@1.8.5", "--dtype", "bfloat16", "--accept", "like@1.8.5")
    assert (outcome.exit_code, "not checked: bfloat16 on" in outcome.stdout) == (1, True)
    assert_refused(oprun(*arguments, "ref", "--dtype", "int8"), "maxout does not take int8")
    assert_refused(oprun(*arguments, "ref", "--dtype", "float23"), "did you mean")


def test_every_common_window_and_size_is_met():
    calls = [call for call in common_calls("pool2d", 1) if call.op == "pool2d"]
    sliding = [call for call in calls if not (call["adaptive"] or call["global_pooling"])]
    met = {(call["pooling_type"], call["kernel_size"]) for call in sliding}
    assert met >= set(itertools.product(["max", "avg"], [(n, n) for n in COMMON[:5]]))
    assert not any(call["adaptive"] and call["global_pooling"] for call in calls)
    assert {call["x"].shape[2] for call in calls} >= set(COMMON[3:])


def with_a_short_constant(x, **attrs):
    out = right.pool2d(x, **attrs)
    is_fast = attrs["pooling_type"] == "avg" and attrs["kernel_size"] == (7, 7)
    return out * np.float32(0.020408 * 49) if is_fast else out


def with_an_epsilon(x, out, out_grad, **attrs):
    """Takes neighbouring floats for equal, where those are under 1e-7 of their size apart."""

    def blurred(a):
        return np.where(np.abs(np.frexp(a)[0]) > 0.6, (a.view("u4") | 1).view("f4"), a)

    return right.pool2d_grad(blurred(x), blurred(out), out_grad, **attrs)


@pytest.mark.parametrize(
    "fault", [{"pool2d": with_a_short_constant}, {"pool2d_grad": with_an_epsilon}]
)
def test_a_subtle_fault_is_caught_and_not_excused(fault):
    device, calls = Planted(**fault), (c for c in common_calls("pool2d", 2) if c.op in fault)
    results = (check(device, call, "rounding", "like@3.3.1") for call in calls)
    assert next(result for result in results if result.status != "pass").causes == []


CACHES_BY_SHAPE = """
plans = {}
def transpose(x, axis):
    planned = plans.setdefault(x.shape, axis)
    return right.transpose(x, planned).reshape(right.transpose(x, axis).shape)
"""


def test_a_failure_that_needs_an_earlier_call_is_saved_with_it(here):
    faulty = kernel_file(here, CACHES_BY_SHAPE)
    arguments = ("fuzz", "transpose", "-d", faulty, "--seed", 1, "--cases", 14, "--dtype=float32")
    outcome = oprun(*arguments, "-o", "found", "--html", "page.html")
    assert (outcome.exit_code, "It passes alone, and fails after" in outcome.stdout) == (1, True)
    page = (here / "page.html").read_text()
    assert page.index('<table id="causes"') < page.index('<table id="grid"')

    folder = cases.find(here / "found")[0]
    case = cases.load(folder)
    [earlier] = case.earlier
    assert earlier.inputs["X"].shape == case.call.inputs["X"].shape
    assert oprun("verify-all", folder, "-d", faulty).exit_code == 1
    assert oprun("verify-all", "found", "-d", "ref").exit_code == 0
    with open_device(faulty) as device:
        assert CaseCheck(Case("alone", case.call)).on(device).status == "pass"

    (folder / "earlier/1/X.npy").unlink()
    assert_refused(oprun("verify-all", folder, "-d", "ref"), "earlier/1", "X is required")
    cases.save(Case("alone", case.call), folder, force=True)
    assert cases.load(folder).earlier == ()


def test_only_the_earlier_calls_that_matter_are_kept():
    calls = tuple(pool([1] * n, "max", 1) for n in range(1, 30))
    culprits = (calls[3], calls[17])
    assert history.needed(calls, calls[0], lambda some: {*culprits} <= {*some}) == culprits
    assert history.needed(calls, calls[0], lambda some: False) is None


def test_like_passes_what_is_right_or_as_that_release_has_it():
    call = pool([1, np.nan, 0], "max", 3)
    port = altered(np.copy, open_device("ref@3.3.1"))
    assert "Paddle 1.8.5 to 3.3.1 does the same" in " ".join(check(port, call).notes)
    assert check(port, call, "like@3.3.1").status == "pass"
    assert check(altered(np.copy), call, "like@3.3.1").status == "pass"
    assert check(altered(np.ones_like), call, "like@3.3.1").status == "mismatch"


def test_like_goes_by_the_release_and_not_by_the_name_of_a_cause():
    x = np.arange(9, dtype=np.float32).reshape(1, 1, 3, 3)
    attrs = {"ksize": [2, 2], "strides": [2, 2], "ceil_mode": True}
    call, old = bind("max_pool2d_with_index", {"X": x}, attrs), open_device("ref@2.6.2")
    for device in (old, altered(np.copy, old)):
        statuses = [check(device, call, f"like@{each}").status for each in ("1.8.5", "3.3.1")]
        assert statuses == ["pass", "mismatch"]
    in_float32 = altered(lambda x: x.astype("f4").astype("f8"))
    result = check(in_float32, segment([[0.1], [0.7]], "SUM", np.float64), "like@3.3.1")
    assert (result.status, result.causes) == ("mismatch", ["rounding"])
    assert_refused(oprun("verify-all", "--accept", "like@3.3"), "like@3.3.1")


def test_a_channels_last_heat_map_is_height_by_width():
    attrs = {"pooling_type": "max", "ksize": [1, 1], "data_format": "NHWC"}
    call = bind("pool2d", {"X": np.ones((2, 4, 5, 3), np.float32)}, attrs)
    assert check(altered(np.negative), call).outputs[0].heat_map.axes == (1, 2)
