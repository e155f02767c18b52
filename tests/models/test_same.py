"""`same` is held against the releases' models, which work from values and not from conditions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oprun.checks.calls import ops_named, random_calls
from oprun.checks.scan.verdict import judge
from oprun.compare.outputs import compare
from oprun.core.errors import InputError, KernelError
from oprun.core.slots import slot_of
from oprun.core.tensors import OPEN, Meta
from oprun.core.tolerance import Tolerance
from oprun.devices import open_device
from oprun.releases import table, targets
from oprun.releases.imitation import NoResultError, foretell
from oprun.releases.rows import Applies, Trigger
from oprun.sampling import Draw
from tests.releases.support import OPS

MOVES = [("1.8.5", "2.6.2"), ("1.8.5", "3.3.1"), ("2.6.2", "3.3.1"), ("3.3.1", "1.8.5")]


def declared(legacy, rng, share_open):
    inputs = {
        slot: Meta(tuple(OPEN if rng.random() < share_open else n for n in x.shape), x.dtype)
        for slot, x in legacy.inputs.items()
    }
    return legacy.replace(inputs=inputs)


def meets_a_noted_row(legacy, verdict):
    """Values or rounding that the verdict's notes speak of."""
    noted = [table.rows()[note.partition(",")[0]] for note in verdict.notes]
    return any(
        row.trigger is not Trigger.GPU and row.applies(legacy) is Applies.YES for row in noted
    )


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


def outputs_or_none(call, release):
    try:
        return foretell(call, release)
    except (InputError, NoResultError):
        return None


@pytest.mark.parametrize("op", [op for op in ops_named("all") if op not in OPS])
def test_open_sizes_hide_no_row_that_a_call_meets(op):
    counting = (Trigger.ALWAYS, Trigger.VALUES)
    for seed in range(8):
        call = next(random_calls(op, Draw(seed, budget=40)))
        if call.lod or not all(x.size for x in call.inputs.values()):
            continue
        before, after = (table.departures(call, release) for release in ("1.8.5", "3.3.1"))
        rows = [name for name in {*before, *after} if before.get(name) != after.get(name)]
        if not any(table.rows()[name].trigger in counting for name in rows):
            continue
        if outputs_or_none(call, "1.8.5") is None:
            continue
        names = call.signature.kernel_names
        opened = {
            name: Meta((OPEN,) * x.ndim, x.dtype)
            for name, x in call.inputs.items()
            if names.get(slot_of(name)) in set(call.kernel.inputs) - set(call.kernel.sizes)
        }
        outline = call.replace(inputs={**call.inputs, **opened})
        verdict = judge(outline, targets.release("1.8.5"), targets.release("3.3.1"))
        assert verdict.status != "same", (seed, rows)
