"""The table and the models against Paddle itself."""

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
from tests.support import BUNDLED

from .examples import INVALID, VALID, assert_gives_example
from .support import OPS

pytestmark = pytest.mark.peers


@pytest.fixture(scope="module", params=RELEASES)
def paddle(request, peer_python):
    with open_device(f"paddle@{peer_python(request.param)}") as device:
        yield device


def test_examples(paddle):
    for example in VALID + INVALID:
        if paddle.paddle_release in example.releases:
            assert_gives_example(paddle, example)


def test_every_failure_on_the_bundled_cases_has_a_cause(paddle):
    model = open_device(f"ref@{paddle.paddle_release}")
    failures = 0
    for folder in BUNDLED:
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
            for legacy in random_calls(op, Draw(seed, budget=(12, 60, 600)[seed % 3])):
                try:
                    model.run(legacy)
                except UnsupportedError:
                    continue
                except (InputError, KernelError):
                    pass
                yield legacy


@pytest.mark.parametrize("count", [250, pytest.param(2000, marks=pytest.mark.slow)])
def test_model_agrees_on_generated_calls(paddle, count):
    model = open_device(f"ref@{paddle.paddle_release}")
    agreed = 0
    for legacy in itertools.islice(modelled_calls(model), 2 * count):
        case = cases.Case("generated", legacy)
        result = CaseCheck(case, Criteria(against=model)).on(paddle)
        # It is skipped where both fail by the same row.
        assert result.status in ("pass", "skipped"), (legacy, result)
        plain = CaseCheck(case).on(paddle)
        assert plain.causes or plain.status in ("pass", "skipped"), (legacy, plain)
        agreed += result.status == "pass"
        if agreed == count:
            break
    assert agreed == count
