"""No row leaves a migration without an answer."""

import itertools

import pytest

from oprun import catalog
from oprun.core.errors import InputError, KernelError
from oprun.devices import open_device
from oprun.releases import table
from oprun.releases.rows import Applies, Effect, Trigger
from scripts import survey

EXEMPT = (Trigger.ROUNDING, Trigger.ONEDNN, Trigger.GPU, Trigger.TORCH)


def gives_a_result(call, release):
    try:
        open_device(f"ref@{release}").run(call)
    except (InputError, KernelError):
        return False
    return True


def changes_a_result(row, call):
    """An op that is gone is left to its substitute, and an output that was empty is no loss."""
    if row.applies(call) is not Applies.YES:
        return False
    for old, new in itertools.combinations(sorted(call.signature.declared), 2):
        before, after = row.behaviour(call, old), row.behaviour(call, new)
        is_exempt = (before and before.effect is Effect.OMITS) or (
            after and after.effect is Effect.LACKS
        )
        if before != after and not is_exempt and gives_a_result(call, old):
            return True
    return False


@pytest.mark.parametrize("family", table.families())
def test_a_row_that_changes_a_result_has_a_rewrite_or_a_reason(family):
    rows = [
        row
        for row in table.families()[family]
        if not (row.rewrite or row.no_rewrite or row.trigger in EXEMPT)
    ]
    kernels = [catalog.kernels()[name] for name in {name for row in rows for name in row.kernels}]
    ops = {op for kernel in kernels for op in catalog.ops_of(kernel)}
    calls = [
        call
        for op in sorted(ops)
        if catalog.forward_op(op) == op
        for call in (*survey.bundled(op), *survey.generated(op, 10))
        if not call.is_grad
    ]
    assert [row.id for row in rows if any(changes_a_result(row, call) for call in calls)] == []


def test_a_row_without_a_rewrite_promises_none():
    rows = table.rows().values()
    assert [row.id for row in rows if row.no_rewrite and (row.rewrite or row.keep_old)] == []
