import numpy as np
import pytest

from oprun.checks.fuzz import campaign as campaign_module
from oprun.checks.fuzz.campaign import Campaign
from oprun.checks.fuzz.plan import Plan
from oprun.checks.fuzz.symptoms import elements
from oprun.checks.verify import CaseCheck, Criteria
from oprun.core.errors import KernelCrashError, KernelTimeoutError
from oprun.devices.ref import Reference

from . import pooling_faults, tensor_faults
from .kernels import Planted, right


def explored(op, device, cases=24):
    campaign = Campaign(Plan(op, 1, cases), device, Criteria())
    campaign.explore(campaign.plan.rounds())
    return campaign


def findings(op, device, cases=24):
    campaign = explored(op, device, cases)
    return [found for symptom in campaign.counts for found in campaign.findings(symptom)]


@pytest.mark.parametrize(
    ("kernel", "fault", "most_elements"),
    [
        ("pool2d", pooling_faults.exclusive_ignored, 1),
        ("maxout", pooling_faults.groups_taken_by_stride, 4),
        ("max_pool3d_with_index", pooling_faults.mask_counts_within_the_batch, 2),
        ("take_along_axis_grad", tensor_faults.gradient_keeps_one_term, 6),
        ("put_along_axis", tensor_faults.include_self_ignored, 3),
        ("segment_pool", tensor_faults.segment_max_starts_from_zero, 2),
        ("renorm_grad", tensor_faults.scale_taken_as_constant, 4),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_failure_shrinks_to_a_case_that_only_the_faulty_kernel_fails(kernel, fault, most_elements):
    device = Planted(**{kernel: fault})
    found = findings(kernel, device)
    assert min(elements(case.call) for case, _ in found) <= most_elements
    for case, result in found:
        replayed = CaseCheck(case).on(device)
        assert (replayed.status, replayed.causes) == ("mismatch", result.causes)
        assert CaseCheck(case).on(Reference()).status == "pass"
        assert CaseCheck(case).on(Planted()).status == "pass"


def test_shrinking_stops_at_the_size_that_the_fault_needs():
    def transpose(x, axis):
        if max(x.shape, default=0) > 32 and x.size:
            raise IndexError("past the tile")
        return right.transpose(x, axis)

    (case, result), *_ = findings("transpose", Planted(transpose=transpose))
    assert result.reason == "IndexError: past the tile"
    assert case.call.attrs == {"axis": [0]}
    assert case.call.inputs["X"].tolist() == [0] * 33


def test_two_faults_in_one_output_give_two_cases():
    def segment_pool(x, segment_ids, pooltype):
        if pooltype == "MIN":
            return np.minimum(right.segment_pool(x, segment_ids, pooltype), 0)
        return tensor_faults.segment_max_starts_from_zero(x, segment_ids, pooltype)

    found = findings("segment_pool", Planted(segment_pool=segment_pool))
    assert {case.call.attrs["pooltype"] for case, _ in found} == {"MAX", "MIN"}


def test_a_common_known_cause_does_not_hide_a_rare_unexplained_failure():
    def maxout_grad(**call):
        x_grad = pooling_faults.maxout_gradient_goes_to_tie(pooling_faults.last, **call)
        return x_grad * 2 if call["groups"] == 5 else x_grad

    found = findings("maxout_grad", Planted(maxout_grad=maxout_grad), cases=40)
    groups = {result.cause: case.call.attrs["groups"] for case, result in found}
    assert groups == {"tie-break": 2, None: 5}


def test_a_failure_that_does_not_come_back_is_kept_and_marked():
    faults = iter([1])

    def maxout(x, **attrs):
        return right.maxout(x, **attrs)[..., next(faults, 0) :]

    [(_, result)] = findings("maxout", Planted(maxout=maxout), cases=4)
    assert result.status == "mismatch"
    assert "It did not fail in this way when it was run again." in result.notes


def test_calls_like_those_that_hung_are_skipped_and_the_others_still_run():
    def renorm(x, **attrs):
        if x.dtype == np.float64:
            raise KernelTimeoutError("no answer")
        return right.renorm(x, **attrs)

    results = [result for _, result in explored("renorm", Planted(renorm=renorm), 20).results]
    statuses = [result.status for result in results if result.op == "renorm"]
    assert statuses.count("timeout") == 2
    assert set(statuses[-8:]) == {"pass", "skipped"}


def test_shrinking_a_slow_crash_ends_on_time(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: clock[0])

    def pool3d(**call):
        clock[0] += 30
        raise KernelCrashError("killed")

    campaign = explored("pool3d", Planted(pool3d=pool3d), cases=8)
    [symptom], start = campaign.counts, clock[0]
    assert [result.status for _, result in campaign.findings(symptom)] == ["crash"]
    assert clock[0] - start <= max(campaign_module.SHRINK_SECONDS) + 30


def test_an_op_that_the_device_lacks_is_given_up(monkeypatch):
    monkeypatch.setattr(campaign_module, "GIVE_UP_AFTER", 4)
    campaign = explored("maxout", Planted(maxout=None, maxout_grad=None))
    assert len(campaign.results) == 8
    assert campaign.notes == ["maxout: stopped after 4 cases, as planted skipped all"]
    assert len(explored("maxout", Planted(maxout=None)).results) == 48
