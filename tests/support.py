"""What many test files share."""

from oprun import cases, catalog
from oprun.cases import Case
from oprun.checks.calls import random_calls
from oprun.checks.verify import CaseCheck
from oprun.sampling import Draw

BUNDLED = cases.find(cases.bundled_folder())
FORWARD_OPS = [name for name, kernel in catalog.kernels().items() if kernel.gradient_of is None]


def case_id(folder):
    return f"{folder.parent.name}/{folder.name}"


def assert_passes(device, case):
    result = CaseCheck(case).on(device)
    shapes = {slot: (array.shape, array.dtype.name) for slot, array in case.call.inputs.items()}
    assert result.status == "pass", (shapes, result)


def assert_agrees_with_ref(device, legacy):
    assert_passes(device, Case("generated", legacy))


def assert_random_calls_agree(device, op, seed, budget=2000, dtype=None):
    """One generated call of `op`, its gradient and its double grad, against `ref`."""
    for legacy in random_calls(op, Draw(seed, budget), dtype):
        assert_agrees_with_ref(device, legacy)
