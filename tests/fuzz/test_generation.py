import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oprun import catalog
from oprun.catalog import forward_op
from oprun.checks.calls import ops_named, random_calls
from oprun.checks.default_sample import default_sample
from oprun.checks.fuzz.plan import BEYOND_INT32, STRETCHED_BUDGET, STRETCHED_CALLS, Plan
from oprun.core.errors import InputError
from oprun.sampling import Coverage, Draw
from tests.support import TUNED_OPS


def planned(op, seed=5, cases=8):
    return [made.call for made in itertools.chain.from_iterable(Plan(op, seed, cases).rounds())]


def contents(calls):
    return [(c.op, c.attrs, [(x.shape, x.tobytes()) for x in c.inputs.values()]) for c in calls]


@pytest.mark.parametrize("op", TUNED_OPS)
@given(seed=st.integers(0, 2**32), budget=st.sampled_from([1, 7, 60, 2000, 20_000]))
def test_calls_are_valid_and_keep_to_their_budget(op, seed, budget):
    for call in random_calls(op, Draw(seed, budget)):
        call.validated()
        sizes = [tensor.size for tensor in (*call.inputs.values(), *call.outputs.values())]
        assert max(sizes) <= 6 * budget + 8
        assert budget < 20_000 or max(sizes) >= budget / 20


@pytest.mark.parametrize("op", TUNED_OPS)
def test_every_axis_of_the_input_and_the_output_passes_65535(op):
    coverage = Coverage()
    draws = (Draw(n, STRETCHED_BUDGET, coverage, stretched=True) for n in STRETCHED_CALLS)
    calls = [next(random_calls(op, draw)).validated() for draw in draws]
    for shapes in ([c["x"].shape for c in calls], [c.outputs["out"].shape for c in calls]):
        rank = max(map(len, shapes))
        assert {np.argmax(shape) for shape in shapes if max(shape) > 65_535} == set(range(rank))


def test_a_seed_repeats_its_calls_and_more_cases_only_add_to_them():
    few, more = contents(planned("put_along_axis")), contents(planned("put_along_axis", cases=9))
    assert few == more[: len(few)]
    assert few != contents(planned("put_along_axis", seed=6))


def test_a_gradient_op_gets_the_calls_that_its_forward_op_brings():
    backward = [call for call in planned("pool2d") if call.op != "pool2d"]
    assert {call.op for call in backward} == {"pool2d_grad", "pool2d_grad_grad"}
    assert contents(planned("pool2d_grad")) == contents(backward)


def test_all_stands_for_every_forward_legacy_op():
    assert set(ops_named("all")) >= {*TUNED_OPS, "transpose2", "relu"}
    assert not [op for op in ops_named("all") if op.endswith("_grad")]
    assert forward_op("transpose2_grad") == "transpose2"
    assert forward_op("pool2d_double_grad") == forward_op("pool2d_grad_grad") == "pool2d"


def test_first_picks_go_through_their_whole_product_without_repeats():
    coverage = Coverage()
    draws = (Draw(seed, coverage=coverage) for seed in range(24))
    assert len({(d.pick("a", "wxyz"), d.pick("b", range(3)), d.flag("c")) for d in draws}) == 24


@pytest.fixture(scope="module")
def put_calls():
    return planned("put_along_axis", cases=200)


def test_every_dtype_meets_every_mode(put_calls):
    calls = [call.validated() for call in put_calls]
    met = {(c.dtype, c["reduce"].replace("tiply", ""), c["include_self"]) for c in calls}
    assert len(met) == 8 * 6 * 2
    assert {call["x"].ndim for call in calls} == set(range(1, 10))


def test_defaults_and_optional_inputs_are_both_given_and_left_out(put_calls):
    assert {call.attrs.get("Include_self") for call in put_calls} == {True, False, None}
    gradients = [call for call in put_calls if call.op.endswith("grad")]
    assert len({frozenset(call.inputs) for call in gradients}) == 4


def test_large_reaches_past_int32_only_with_a_one_byte_dtype(monkeypatch):
    monkeypatch.setattr("oprun.checks.fuzz.plan.memory_limit", lambda: 64e9)
    assert Plan("take_along_axis", 1, 1, large=True).sizes()[-1] == (BEYOND_INT32, np.uint8)
    assert np.prod(Draw(1, BEYOND_INT32).shape(3)) > 2**31
    assert Plan("renorm", 1, 1, large=True).why_not_beyond_int32 == "it takes no one-byte dtype"
    monkeypatch.setattr("oprun.checks.fuzz.plan.memory_limit", lambda: 8e9)
    assert max(budget for budget, _ in Plan("transpose", 1, 1, large=True).sizes()) < 2**31


@pytest.mark.parametrize("op", ["maxout", "renorm", "transpose", "put_along_axis"])
def test_a_spec_without_a_sample_gets_valid_and_varied_calls(op):
    signature = catalog.signature(op)
    samples = [default_sample(signature, Draw(seed, 200), np.dtype("float32")) for seed in range(8)]
    calls = [catalog.call_of(op, sample).validated() for sample in samples]
    assert len({(call["x"].shape, *call.settings.values()) for call in calls}) > 5


def test_a_spec_whose_calls_cannot_be_guessed_is_asked_for_a_sample():
    with pytest.raises(InputError, match=r"pooling_type.*give the kernel's spec a `sample`"):
        default_sample(catalog.signature("pool2d"), Draw(1, 20), np.dtype("float32"))
