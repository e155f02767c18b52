"""Rows as causes, and what --accept lets through."""

import numpy as np
import pytest

from oprun.cases import Case
from oprun.checks.verify import CaseCheck
from oprun.compare.causes import cause_names, describe_cause
from oprun.core.errors import InputError, KernelCrashError
from oprun.devices import open_device

from .examples import ABSORBED, ADAPTIVE_MAX, OVERHANG, SAME, transposed
from .support import REF, Fake, altered, check, f32, outcome, pool, returning, row, segment, take

OLD, MIDDLE, NEW = (open_device(f"ref@{release}") for release in ("1.8.5", "2.6.2", "3.3.1"))
TWO_FAULTS = pool([np.nan, 1, 2, 4, 5, 6], "max", 2, adaptive=True)


def raising(error, release=None):
    def run(call, fill):
        raise error

    return Fake(run, release)


def test_a_kernel_that_copies_a_fault_gets_its_row_and_a_note():
    result = check(returning(Out=row([1.5, 2.5, 3.5, 4])), SAME)
    assert (result.status, result.cause) == ("mismatch", "P2a")
    assert f"P2a: {describe_cause('P2a')}" in result.notes


@pytest.mark.parametrize("release", [None, "3.3.1"])
@pytest.mark.parametrize(
    "values", [[1.5, 2.5, 3.5, 4.001], [1.501, 2.5, 3.5, 4], [1.5, 2.5, 3.5, 0]]
)
def test_a_new_fault_cannot_hide_behind_a_known_one(release, values):
    device = returning(release, Out=row(values))
    assert outcome(device, SAME, *cause_names()) == ("mismatch", [])


def test_a_release_is_not_excused_by_another_release_s_row():
    assert outcome(altered(np.copy, OLD, "3.3.1"), OVERHANG) == ("mismatch", [])


def test_a_row_that_changes_nothing_does_not_widen_the_tolerance():
    call = pool([1, 3], "avg", 2, dtype=np.float64)
    assert outcome(altered(lambda x: x * (1 + 1e-15), release="3.3.1"), call)[1] == ["rounding"]


def test_accept_must_name_every_cause():
    assert outcome(NEW, TWO_FAULTS, "P3") == ("mismatch", ["P3", "P4"])
    result = check(NEW, TWO_FAULTS, "P3", "P4")
    assert (result.status, result.cause, result.causes) == ("pass", "P3", ["P3", "P4"])
    assert "accepted (mismatch)" in result.notes


def test_an_accepted_run_does_not_excuse_the_next():
    runs = iter([[1.5, 2.5, 3.5, 4], [9, 9, 9, 9]])
    device = Fake(lambda call, fill: {"Out": row(next(runs))})
    assert check(device, SAME, "P2a").status == "mismatch"


def test_both_directions():
    assert outcome(NEW, OVERHANG, against=OLD) == ("mismatch", ["P1"])
    assert outcome(OLD, OVERHANG, against=NEW) == ("mismatch", ["P1"])
    assert outcome(NEW, ADAPTIVE_MAX, against=OLD) == ("pass", [])


def test_a_row_that_both_sides_share_is_no_cause():
    nan_kept = returning(Out=row([np.nan, 2]))
    assert outcome(nan_kept, TWO_FAULTS, against=NEW) == ("mismatch", ["P4"])


def test_both_sides_must_be_explained():
    assert outcome(NEW, SAME, against=returning(Out=row([0, 0, 0, 0]))) == ("mismatch", [])


def test_a_case_recorded_from_a_release():
    result = CaseCheck(Case("recorded", OVERHANG, OLD.run(OVERHANG))).on(REF)
    assert (result.status, result.causes) == ("mismatch", ["P1"])


def test_stray_memory_excuses_only_that_release():
    call, garbage = take([1, 2, 3], [-1]), f32([77])
    assert outcome(returning("2.6.2", Result=garbage), call) == ("mismatch", ["T2"])
    for release in (None, "3.3.1", "2.5.0"):
        assert outcome(returning(release, Result=garbage), call) == ("mismatch", [])


def test_an_address_inside_the_tensor_must_match_the_model():
    call = take([[1, 2], [3, 4]], [[0], [-1]], axis=1)
    assert outcome(returning("2.6.2", Result=f32([[1], [77]])), call) == ("mismatch", [])


def test_stray_memory_on_both_sides_is_not_rounding():
    one, other = returning("2.6.2", Result=f32([7])), returning("3.3.1", Result=f32([8]))
    other.name = "other"
    assert outcome(one, take([1], [0], axis=-1), against=other) == ("mismatch", ["T1"])


def test_failures_get_a_row_only_if_they_are_of_its_kind():
    crash, refusal, scalar = KernelCrashError("killed"), InputError("no"), transposed(1, [])
    assert outcome(raising(refusal, "1.8.5"), scalar) == ("error", ["T21"])
    assert outcome(raising(crash, "1.8.5"), scalar) == ("crash", [])
    assert outcome(raising(refusal), scalar) == ("error", [])
    assert outcome(raising(crash, "3.3.1"), take([1], [0], axis=-1)) == ("crash", ["T1"])
    assert outcome(raising(crash, "3.3.1"), SAME) == ("crash", [])


def test_nothing_to_compare_with_never_passes():
    scalar = transposed(1, [])
    assert outcome(NEW, scalar, against=OLD) == ("error", ["T21"])
    assert outcome(NEW, scalar, "T21", against=OLD) == ("skipped", ["T21"])
    assert outcome(raising(InputError("no"), "1.8.5"), scalar, against=OLD)[0] == "skipped"
    assert outcome(raising(KernelCrashError("killed")), scalar, against=OLD)[0] == "error"


def test_a_missing_output():
    assert outcome(MIDDLE, segment([[], []], "SUM")) == ("mismatch", ["T15"])
    assert outcome(returning(), segment([[], []], "SUM")) == ("mismatch", [])


def test_an_accepted_invalid_call_must_return_what_the_model_does():
    check = CaseCheck(Case("invalid", pool([1, 2], "min", 2), error="no such type"))
    assert check.on(returning("3.3.1", Out=row([np.inf]))).causes == ["P16"]
    assert check.on(returning("3.3.1", Out=row([1]))).causes == []


def test_a_running_sum_is_rounding_outside_paddle():
    assert outcome(altered(np.copy, NEW), pool(ABSORBED, "avg", 256)) == ("mismatch", ["rounding"])


def test_the_search_can_be_skipped():
    assert outcome(NEW, SAME, explain=False) == ("mismatch", [])


def test_a_kernel_that_varies_between_runs():
    def twice(*values):
        runs = iter(values)
        return Fake(lambda call, fill: {"Out": row([next(runs)])})

    call = pool([1, 3], "avg", 2)
    assert "varies between runs" in check(twice(2, 3), call).reason
    assert check(twice(2, 2.0000002), call).notes == ["varies between runs, within the tolerance"]
    assert check(twice(2, 2), call).notes == []
