"""`same` is held against the releases' models, which work from values and not from conditions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oprun.programs.covered import Call

from oprun import catalog
from oprun.checks.calls import random_calls
from oprun.checks.scan.verdict import judge
from oprun.compare.outputs import compare
from oprun.core.call import Call
from oprun.core.errors import InputError, KernelError
from oprun.core.tensors import OPEN, Meta
from oprun.core.tolerance import Tolerance
from oprun.devices import open_device
from oprun.programs import targets
from oprun.releases import table
from oprun.releases.rows import Applies, Trigger
from oprun.sampling import Draw
from tests.releases.support import OPS

MOVES = [("1.8.5", "2.6.2"), ("1.8.5", "3.3.1"), ("2.6.2", "3.3.1"), ("3.3.1", "1.8.5")]


def declared(legacy, rng, share_open):
    inputs = {
        slot: Meta(tuple(OPEN if rng.random() < share_open else n for n in x.shape), x.dtype)
        for slot, x in legacy.inputs.items()
    }
    return Call(catalog.signature(legacy.op, legacy.inputs), inputs, legacy.attrs)


def meets_a_noted_row(legacy, verdict):
    """Values or rounding that the verdict's notes speak of."""
    noted = [table.rows()[note.partition(",")[0]] for note in verdict.notes]
    call = Call.from_call(legacy)
    return any(row.trigger is not Trigger.GPU and row.applies(call) is Applies.YES for row in noted)


@pytest.mark.parametrize("op", OPS)
@settings(max_examples=25)
@given(seed=st.integers(0, 2**32), share_open=st.sampled_from([0, 0.5, 1]))
def test_a_call_that_is_called_same_gives_the_same_result(op, seed, share_open):
    rng = np.random.default_rng(seed)
    for legacy in random_calls(op, Draw(seed, budget=60)):
        is_empty = not all(x.size for x in legacy.inputs.values())
        call = declared(legacy, rng, 0 if is_empty else share_open)
        for old, new in MOVES:
            verdict = judge(call, targets.release(old), targets.release(new))
            if verdict.status != "same" or meets_a_noted_row(legacy, verdict):
                continue
            try:
                before = open_device(f"ref@{old}").run(legacy)
            except (InputError, KernelError):
                continue  # no working model makes this call
            after = open_device(f"ref@{new}").run(legacy)
            for slot, wanted in before.items():
                assert compare(slot, after.get(slot), wanted, Tolerance(0.0)).matches, legacy
