import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oprun import cases, catalog
from oprun.checks.calls import random_calls
from oprun.compare.trial import tolerances
from oprun.devices import open_device
from oprun.sampling import Draw
from tests.support import BUNDLED, FORWARD_OPS, assert_passes, case_id

REF = open_device("ref")


@pytest.mark.parametrize("folder", BUNDLED, ids=case_id)
def test_bundled_case(folder):
    assert_passes(REF, cases.load(folder))


@pytest.mark.parametrize("op", FORWARD_OPS)
@given(seed=st.integers(0, 2**32))
def test_inference_and_tolerance_fit_what_the_reference_returns(op, seed):
    for legacy in random_calls(op, Draw(seed, budget=300)):
        rule, call = catalog.translate(legacy)
        outputs = REF.run(legacy)
        assert {slot: (a.shape, a.dtype) for slot, a in outputs.items()} == rule.to_legacy(
            call.outputs
        )
        for slot, tolerance in tolerances(rule, call).items():
            assert np.isfinite(np.broadcast_to(tolerance.error, outputs[slot].shape)).all()
