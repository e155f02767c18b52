"""The table and the models against Paddle itself."""

import functools
import itertools

import numpy as np
import pytest

from oprun import cases
from oprun.catalog import bind
from oprun.checks.calls import random_calls
from oprun.checks.verify import CaseCheck, Criteria
from oprun.core.declaration import RELEASES
from oprun.core.errors import InputError, KernelError, UnsupportedError
from oprun.devices import open_device
from oprun.sampling import Draw
from scripts import survey
from tests.support import SWEPT_RELEASES, TUNED_CASES

from .examples import INVALID, VALID, WITHOUT_VALUES, assert_gives_example
from .support import OPS

pytestmark = pytest.mark.peers


@pytest.fixture(scope="module", params=SWEPT_RELEASES)
def paddle(request, peer_python):
    with open_device(f"paddle@{peer_python(request.param)}") as device:
        yield device


@pytest.mark.parametrize("paddle", RELEASES, indirect=True)
def test_examples(paddle):
    """Those of the other releases show that no row is placed too narrowly."""
    release, ask = paddle.paddle_release, functools.partial(survey.answer_of, paddle)
    for example in VALID + INVALID:
        if release in example.releases:
            assert_gives_example(paddle, example)
        else:
            assert survey.disagreement(example.call, release, ask) in (None, survey.UNFORESEEABLE)
    for call in WITHOUT_VALUES:
        assert survey.disagreement(call, release, ask) is None


def test_every_failure_on_the_bundled_cases_has_a_cause(paddle):
    model = open_device(f"ref@{paddle.paddle_release}")
    failures = 0
    for folder in TUNED_CASES:
        check = CaseCheck(cases.load(folder))
        real, foretold = check.on(paddle), check.on(model)
        if real.status not in ("pass", "skipped"):
            failures += 1
            assert real.causes, real
        if "skipped" not in (real.status, foretold.status):
            assert (real.status, real.causes) == (foretold.status, foretold.causes), real
    assert failures


@pytest.mark.parametrize(("rank", "layout"), [(3, "NCHW"), (3, "NHWC"), (2, "NCDHW"), (2, "NDHWC")])
def test_accepting_the_other_ranks_layout_has_a_cause(paddle, rank, layout):
    x = np.random.default_rng(0).normal(size=(2, 3, 4, 5, 6)[: rank + 2])
    attrs = {"pooling_type": "avg", "ksize": [2] * rank, "data_format": layout}
    case = cases.Case("layout", bind(f"pool{rank}d", {"X": x}, attrs), error="wrong rank")
    result = CaseCheck(case).on(paddle)
    assert (result.status, result.causes) == ("mismatch", ["P19"])


def modelled_calls(model):
    """Generated calls without end, less those that the model skips."""
    for seed in itertools.count():
        for op in OPS:
            for call in random_calls(op, Draw(seed, budget=(12, 60, 600)[seed % 3])):
                try:
                    model.run(call)
                except UnsupportedError:
                    continue
                except (InputError, KernelError):
                    pass
                yield call


@pytest.mark.parametrize("count", [250, pytest.param(2000, marks=pytest.mark.slow)])
def test_model_agrees_on_generated_calls(paddle, count):
    model = open_device(f"ref@{paddle.paddle_release}")
    agreed = 0
    for call in itertools.islice(modelled_calls(model), 2 * count):
        case = cases.Case("generated", call)
        result = CaseCheck(case, Criteria(against=model)).on(paddle)
        # It is skipped where both fail by the same row.
        assert result.status in ("pass", "skipped"), (call, result)
        plain = CaseCheck(case).on(paddle)
        assert plain.causes or plain.status in ("pass", "skipped"), (call, plain)
        agreed += result.status == "pass"
        if agreed == count:
            break
    assert agreed == count
