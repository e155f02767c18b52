import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oprun import cases
from oprun.checks.calls import random_calls
from oprun.checks.verify import CaseCheck
from oprun.compare.trial import Trial
from oprun.core.declaration import RELEASES
from oprun.core.errors import InputError, KernelCrashError, UnsupportedError
from oprun.devices import open_device
from oprun.releases import table
from oprun.releases.imitation import Faults, imitate
from oprun.releases.rows import Behaviour, Effect
from oprun.sampling import Draw
from scripts.mutations import mutated_call
from tests.support import TUNED_CASES

from .examples import INVALID, VALID, assert_gives_example, on_each_release, transposed
from .support import OPS, REF, grad, outcome, pool, put, take


@pytest.mark.parametrize(("example", "release"), on_each_release(VALID + INVALID))
def test_model_gives_what_the_release_gave(example, release):
    assert_gives_example(open_device(f"ref@{release}"), example)


@pytest.mark.parametrize(("example", "release"), on_each_release(VALID))
def test_the_row_alone_is_named(example, release):
    assert outcome(open_device(f"ref@{release}"), example.call) == ("mismatch", [example.row])


@pytest.mark.parametrize(("example", "release"), on_each_release(INVALID))
def test_an_accepted_invalid_call_gets_its_row(example, release):
    check = CaseCheck(cases.Case("invalid", example.call, error="it is invalid"))
    assert check.on(REF).status == "pass"
    result = check.on(open_device(f"ref@{release}"))
    assert (result.status, result.causes) == ("mismatch", [example.row])


@pytest.mark.parametrize("op", [op for op in OPS if op.startswith(("pool", "max_", "take", "put"))])
@settings(max_examples=30)
@given(seed=st.integers(0, 2**32))
def test_with_its_rows_off_a_model_is_the_reference(op, seed):
    no_row = {"none": Behaviour((), Effect.COMPUTES, "makes the model run")}
    for call in random_calls(op, Draw(seed, budget=100)):
        trial = Trial(call)
        outputs = imitate(call, Faults("3.3.1", no_row))
        assert trial.agree(call.signature.to_legacy(outputs), trial.reference)


@pytest.mark.parametrize("op", OPS)
@settings(max_examples=40)
@given(seed=st.integers(0, 2**32), release=st.sampled_from(RELEASES))
def test_a_damaged_call_ends_in_outputs_or_a_verdict(op, seed, release):
    call = mutated_call(op, seed)
    assert isinstance(table.may_stray(call, release), bool)
    with contextlib.suppress(InputError, KernelCrashError):
        outputs = open_device(f"ref@{release}").run(call)
        assert all(isinstance(array, np.ndarray) for array in outputs.values())


@pytest.mark.parametrize("release", RELEASES)
def test_every_failure_on_the_bundled_cases_has_a_cause(release):
    device = open_device(f"ref@{release}")
    results = [CaseCheck(cases.load(folder)).on(device) for folder in TUNED_CASES]
    failures = [result for result in results if result.status not in ("pass", "skipped")]
    assert failures
    assert [result.case for result in failures if not result.causes] == []


@pytest.mark.parametrize(
    ("release", "call", "error", "words"),
    [
        ("1.8.5", take([1], [0]), UnsupportedError, "no take_along_axis op"),
        ("2.6.2", pool([1], "max", 1, dtype="f2"), UnsupportedError, "kernel for float16"),
        ("3.3.1", take([1], [0], axis=-1), UnsupportedError, "stray memory.*T1"),
        ("2.6.2", take([1], [-1]), UnsupportedError, "stray memory.*T2"),
        ("3.3.1", grad(put([0], [0], [1], "mul", np.int32)), KernelCrashError, "T8"),
        ("1.8.5", transposed(1, []), InputError, "T21"),
        ("3.3.1", pool([1], "max", 1, stride=0), InputError, "strides"),
        ("3.3.1", pool([1], "max", 1, ksizes=[1, 1]), InputError, "did you mean 'ksize'"),
    ],
)
def test_no_result(release, call, error, words):
    with pytest.raises(error, match=words):
        open_device(f"ref@{release}").run(call)


def test_an_unmeasured_release_is_refused():
    with pytest.raises(InputError, match=r"choose from ref@1\.8\.5"):
        open_device("ref@2.5.0")


def test_an_op_that_was_not_measured_is_skipped_and_not_called_missing(monkeypatch):
    monkeypatch.setattr(table, "is_measured", lambda op: False)
    call = pool([1, 2], "max", 2)
    assert table.lacking(call, "3.3.1") is None
    with pytest.raises(UnsupportedError, match="has not been measured"):
        open_device("ref@3.3.1").run(call)
