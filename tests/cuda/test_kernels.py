"""Every family's CUDA kernels against `ref`, on the shim and on a card."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oprun.cases import Case
from oprun.checks.verify import CaseCheck
from tests.cuda import support
from tests.cuda.support import FAMILIES, every_path, randomly_lowered
from tests.support import TUNED_OPS, assert_passes, assert_random_calls_agree


@pytest.mark.parametrize("family", FAMILIES)
def test_bundled_cases(backend, family):
    for seed, case in enumerate(support.bundled_cases(family)):
        assert_passes(support.lowered(backend), case)
        assert_passes(randomly_lowered(backend, seed), case)


@pytest.mark.parametrize("op", TUNED_OPS)
@settings(max_examples=40)
@given(seed=st.integers(0, 2**32))
def test_random_calls(backend, op, seed):
    assert_random_calls_agree(randomly_lowered(backend, seed), op, seed, budget=1000)


def check_every_path(backend, family):
    for call in support.path_calls(family):
        check = CaseCheck(Case("path", call))
        for device in every_path(backend, call):
            result = check.on(device)
            shapes = {slot: (x.shape, x.dtype.name) for slot, x in call.inputs.items()}
            assert result.status == "pass", (shapes, device.thresholds, result)


@pytest.mark.card
@pytest.mark.parametrize("family", FAMILIES)
def test_every_path_on_a_card(card_backend, family):
    card_backend.prepare(support.instances(family))
    check_every_path(card_backend, family)


@pytest.mark.cuda_host
@pytest.mark.parametrize("family", FAMILIES)
def test_every_instance_and_nearly_every_line_runs_rightly(shim_backend, family):
    from tests.cuda.shim.build import library

    libraries = [library(template) for template in support.templates(family)]
    for kernels in libraries:
        kernels.take_coverage()  # forgets what other tests ran
    shim_backend.launched.clear()

    check_every_path(shim_backend, family)

    assert [str(i) for i in support.instances(family) if i not in shim_backend.launched] == []
    ours = {path for template in support.templates(family) for path in template.source.files}
    lines = {}
    for kernels in libraries:
        for (path, number), ran in kernels.take_coverage().items():
            if path in ours:
                place = f"{path.name}:{number}"
                lines[place] = lines.get(place, False) or ran
    missed = [place for place, ran in lines.items() if not ran]
    print(f"{family}: {len(lines) - len(missed)} of {len(lines)} lines ran; not {missed}")
    assert lines
    assert len(missed) <= 0.05 * len(lines), missed


@pytest.mark.card
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("op", TUNED_OPS)
def test_large_random_calls(card_backend, op, seed):
    for step, budget in enumerate([30_000, 100_000, 300_000, 2_000_000]):
        assert_random_calls_agree(support.lowered(card_backend), op, 4 * seed + step, budget)
