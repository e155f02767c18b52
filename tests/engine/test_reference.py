import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oprun import cases
from oprun.checks.calls import random_calls
from oprun.compare.trial import tolerances
from oprun.core.tensors import Meta
from oprun.devices import open_device
from oprun.sampling import Draw
from tests.support import BUNDLED, TUNED_OPS, assert_passes, case_id

REF = open_device("ref")


@pytest.mark.parametrize("folder", BUNDLED, ids=case_id)
def test_bundled_case(folder):
    assert_passes(REF, cases.load(folder))


@pytest.mark.parametrize("op", TUNED_OPS)
@given(seed=st.integers(0, 2**32))
def test_inference_and_tolerance_fit_what_the_reference_returns(op, seed):
    for call in random_calls(op, Draw(seed, budget=300)):
        outputs = REF.run(call)
        inferred = call.signature.to_legacy(call.outputs)
        assert {slot: Meta.of(array) for slot, array in outputs.items()} == inferred
        for slot, tolerance in tolerances(call).items():
            assert np.isfinite(np.broadcast_to(tolerance.error, outputs[slot].shape)).all()
