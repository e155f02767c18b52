"""`tie-break` needs a winner that is a candidate, and a gradient that follows it."""

import numpy as np
import pytest

from oprun.catalog import bind
from oprun.core.errors import UnsupportedError

from .support import REF, Fake, f32, grad, outcome, pool, put, returning, row, with_index

TIE_BREAK, UNEXPLAINED = ("mismatch", ["tie-break"]), ("mismatch", [])


def two_ops(forward, backward=None):
    def run(call, fill):
        if not call.op.endswith("_grad"):
            return forward
        if backward is None:
            raise UnsupportedError("no gradient")
        return backward(call)

    return Fake(run)


@pytest.mark.parametrize(
    ("x_grad", "verdict"),
    [
        ([0, 0, 6], TIE_BREAK),
        ([0, 6, 0], UNEXPLAINED),
        ([6, 0, 6], UNEXPLAINED),
        ([3, 0, 3], UNEXPLAINED),
        ([0, 0, 0], UNEXPLAINED),
        ([0, 0, 7], UNEXPLAINED),
    ],
)
def test_one_maximum_gets_the_whole_gradient(x_grad, verdict):
    assert outcome(returning(X_grad=row(x_grad)), grad(pool([2, 1, 2], "max", 3), 6)) == verdict
    maxout = bind("maxout", {"X": row([2, 1, 2])}, {"groups": 3, "axis": 3})
    assert outcome(returning(X_grad=row(x_grad)), grad(maxout, 6)) == verdict


def test_a_tie_in_another_window_is_no_candidate():
    call = grad(pool([2, 2, 2, 2], "max", 2, 2), [5, 7])
    assert outcome(returning(X_grad=row([0, 5, 7, 0])), call) == TIE_BREAK
    assert outcome(returning(X_grad=row([0, 7, 5, 0])), call) == UNEXPLAINED


@pytest.mark.parametrize("seed", range(5))
def test_overlapping_windows_with_winners_drawn_at_random(seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 2, (2, 2, 7, 7)).astype(np.float32)
    attrs = {"pooling_type": "max", "ksize": [3, 3], "strides": [2, 2]}
    call = grad(bind("pool2d", {"X": x}, attrs), rng.standard_normal(36))
    x_grad = np.zeros_like(x)
    for (n, c, i, j), g in np.ndenumerate(call.inputs["Out@GRAD"]):
        window = np.s_[n, c, 2 * i : 2 * i + 3, 2 * j : 2 * j + 3]
        x_grad[window][tuple(rng.choice(np.argwhere(x[window] == x[window].max())))] += g
    assert outcome(returning(X_grad=x_grad), call) == TIE_BREAK
    x_grad.flat[np.flatnonzero(x_grad)[-1]] *= 1.001
    assert outcome(returning(X_grad=x_grad), call) == UNEXPLAINED


def test_the_last_tie_on_a_large_constant_input():
    attrs = {"pooling_type": "max", "ksize": [3, 3]}
    x = np.ones((1, 1, 40, 40), np.float32)
    call = grad(bind("pool2d", {"X": x}, attrs), np.arange(1, 1445))
    x_grad = np.roll(REF.run(call)["X@GRAD"], (2, 2), (2, 3))
    assert outcome(returning(X_grad=x_grad), call) == TIE_BREAK


@pytest.mark.parametrize(("mask", "verdict"), [(2, TIE_BREAK), (1, UNEXPLAINED), (3, UNEXPLAINED)])
def test_mask_names_a_maximum_of_its_own_window(mask, verdict):
    device = two_ops({"Out": row([2]), "Mask": row([mask], np.int32)}, REF.run)
    assert outcome(device, with_index([2, 1, 2, 2], 3, 3)) == verdict


def test_a_gradient_that_ignores_mask_does_not_follow():
    def to_first(call):
        return REF.run(call.replace(inputs={**call.inputs, "Mask": row([0], np.int32)}))

    forward = {"Out": row([2]), "Mask": row([1], np.int32)}
    assert outcome(two_ops(forward, to_first), with_index([2, 2], 2)) == UNEXPLAINED
    assert outcome(two_ops(forward), with_index([2, 2], 2)) == TIE_BREAK


REPEATED = put([1, 2], [0, 0], [8, 9])


def first_write_wins(call):
    g = call.inputs["Result@GRAD"]
    return {"Input@GRAD": f32([0, g[1]]), "Value@GRAD": f32([g[0], 0])}


def test_any_write_may_stay_but_not_the_old_value():
    assert outcome(two_ops({"Result": f32([8, 2])}), REPEATED) == TIE_BREAK
    assert outcome(two_ops({"Result": f32([1, 2])}), REPEATED) == UNEXPLAINED


def test_the_write_that_stays_gets_the_gradient():
    first, last = {"Result": f32([8, 2])}, {"Result": f32([9, 2])}
    assert outcome(two_ops(first, first_write_wins), REPEATED) == TIE_BREAK
    assert outcome(two_ops(first, first_write_wins), grad(REPEATED)) == TIE_BREAK
    assert outcome(two_ops(first, REF.run), REPEATED) == UNEXPLAINED
    assert outcome(two_ops(last, first_write_wins), grad(REPEATED)) == UNEXPLAINED
