"""Each rewrite against the op that it replaces. Narrow it with `-k ROW`."""

from itertools import islice

import numpy as np
import pytest

from oprun.checks.calls import random_calls
from oprun.core.errors import InputError, KernelError
from oprun.core.tensors import FLOAT32
from oprun.devices import open_device
from oprun.releases import table
from oprun.releases.rewriting import NoRewriteError, detours, rewritten
from oprun.releases.targets import release
from oprun.sampling import Draw
from scripts.check_rewrites import DECLINED, HELD, difference, names, outcomes, outlines, run
from tests.support import swept


def assert_holds(found):
    assert [each for each in found if not each[0].startswith((HELD, DECLINED))][:1] == []


@pytest.mark.parametrize("most", [6, *swept(None)])
@pytest.mark.parametrize("name", names())
def test_a_rewrite_gives_the_old_result(name, most):
    assert_holds(islice(outcomes(name, 3 if most else 100), most))
    assert any(outcome == HELD for outcome, _ in outcomes(name, 100))


@pytest.mark.parametrize("detour", detours(), ids=lambda detour: detour.ops[0])
def test_a_detour_gives_what_the_op_gives(detour):
    latest, device, held = release("3.3.1"), open_device("ref@3.3.1"), 0
    rng = np.random.default_rng(0)
    for seed in range(12):
        call = next(iter(random_calls(detour.ops[0], Draw(seed, 60), FLOAT32)))
        if any(str(fault).startswith("LOD") for fault in detour.faults):
            if not call.x.ndim or next(iter(call.outputs.values())).shape[:1] != call.x.shape[:1]:
                continue
            call = call.replace(lod={call.signature.inputs[0]: [[0, len(call.x)]]})
        for outline in outlines(call, rng) if call.x.size else ():
            try:
                wanted = device.run(call)
                found = rewritten(outline, (), latest, latest, detour=detour)
            except (InputError, KernelError, NoRewriteError):
                continue
            outputs, held = run(found, call, device), held + 1
            assert [difference(outputs[n], x) for n, x in wanted.items()] == [None], call
    assert held


def test_a_row_with_a_rewrite_says_what_it_does():
    assert [row.id for row in table.rows().values() if row.rewrite and not row.keep_old] == []


@pytest.mark.peers
def test_the_rewrites_give_the_old_results_on_the_latest_release(peer_python):
    with open_device(f"paddle@{peer_python('3.3.1')}") as real:
        assert_holds([each for name in names() for each in islice(outcomes(name, 6, real), 8)])
