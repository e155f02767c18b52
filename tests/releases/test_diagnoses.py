"""Each diagnosis is given for its own fault, and for none that only resembles it."""

import numpy as np
import pytest

from oprun.catalog import bind
from oprun.compare.causes import cause_names
from oprun.core.tolerance import Override

from .examples import transposed
from .support import REF, Fake, altered, check, outcome, pool, returning, row

CUBE = np.random.default_rng(0).uniform(1, 2, (2, 4, 4, 4)).astype(np.float32)
AVERAGE = bind("pool2d", {"X": CUBE}, {"pooling_type": "avg", "ksize": [2, 2]})
UNEXPLAINED = ("mismatch", [])


def changed(call, inputs=None, **attrs):
    return call.replace(inputs=inputs or call.inputs, attrs={**call.attrs, **attrs})


def test_rounding():
    def noisy(share):
        signs = np.random.default_rng(0).choice(np.float32([-share, share]), (2, 4, 3, 3))
        return altered(lambda x: x * (1 + signs))

    assert outcome(noisy(3e-6), AVERAGE)[1] == ["rounding"]
    assert outcome(noisy(1e-4), AVERAGE) == UNEXPLAINED


@pytest.mark.parametrize("call", [AVERAGE, pool([1, 2.3], "avg", 2), pool([-1.1] * 40, "avg", 2)])
@pytest.mark.parametrize("share", [3e-6, -3e-6])
def test_an_error_that_leans_one_way_is_not_rounding(call, share):
    assert outcome(altered(lambda x: x * np.float32(1 + share)), call, "rounding") == UNEXPLAINED
    assert outcome(altered(lambda x: x + abs(x) * np.float32(share)), call) == UNEXPLAINED


def test_rounding_under_a_tighter_tolerance():
    nudged = altered(lambda x: np.nextafter(x, 9))
    assert outcome(nudged, AVERAGE, override=Override()) == ("mismatch", ["rounding"])


def test_float64_worked_out_in_float32():
    call = changed(AVERAGE, {"X": CUBE.astype(np.float64) / 3})
    assert outcome(altered(lambda x: x.astype("f4").astype("f8")), call)[1] == ["rounding"]
    assert outcome(altered(lambda x: x * (1 + 1e-8)), call) == UNEXPLAINED


@pytest.mark.parametrize("call", [transposed(CUBE, [1, 0, 2, 3]), pool([1, 2], "max", 2)])
def test_a_value_that_is_only_moved_is_never_rounded(call):
    assert outcome(altered(lambda x: np.nextafter(x, 9)), call) == UNEXPLAINED


def test_nan_is_not_rounding():
    assert outcome(returning(Out=row([np.nan])), pool([1, 2], "avg", 2)) == UNEXPLAINED


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: np.moveaxis(x, 1, -1),
        lambda x: np.moveaxis(x, 1, -1).reshape(x.shape),
        lambda x: x.T.reshape(x.shape),
    ],
)
def test_an_output_in_another_layout(mistake):
    assert outcome(altered(mistake), AVERAGE) == ("mismatch", ["layout"])
    assert outcome(altered(lambda x: mistake(x) * np.float32(1.01)), AVERAGE) == UNEXPLAINED


def test_channels_last_read_as_channels_first():
    ignoring = Fake(lambda call, fill: REF.run(changed(call, data_format="NCHW")))
    assert outcome(ignoring, changed(AVERAGE, data_format="NHWC")) == ("mismatch", ["layout"])
    maxout = bind("maxout", {"X": CUBE}, {"groups": 2, "axis": 3})
    ignoring = Fake(lambda call, fill: REF.run(changed(call, axis=1)))
    assert outcome(ignoring, maxout) == ("mismatch", ["layout"])


@pytest.mark.parametrize("mistake", [np.flip, np.ravel, lambda x: np.roll(x, 1), np.sort])
def test_another_order_is_not_another_layout(mistake):
    assert outcome(altered(mistake), AVERAGE) == UNEXPLAINED


def test_a_misreading_of_another_size_is_never_computed(monkeypatch):
    computed, run = [], type(REF).run
    monkeypatch.setattr(type(REF), "run", lambda *x: computed.append(x[1].outputs) or run(*x))
    attrs = {"pooling_type": "avg", "adaptive": True, "ksize": [9, 1]}
    call = bind("pool2d", {"X": CUBE.reshape(1, 1, -1, 1)}, attrs)
    assert outcome(altered(np.negative), call) == UNEXPLAINED
    assert {outputs["out"].size for outputs in computed} == {9}


def skipping_last_row(fill_used=lambda fill: fill, scale=1):
    def run(call, fill):
        out = REF.run(call)["Out"] * np.float32(scale)
        out.view(np.uint8)[..., -1, :] = fill_used(fill)
        return {"Out": out}

    return Fake(run)


def test_unwritten():
    assert outcome(skipping_last_row(), AVERAGE) == ("mismatch", ["unwritten"])
    assert outcome(skipping_last_row(), AVERAGE, fill_turn=1) == ("mismatch", ["unwritten"])
    assert outcome(skipping_last_row(scale=2), AVERAGE) == UNEXPLAINED


@pytest.mark.parametrize("byte", [0, 0xFF])
def test_a_constant_is_not_unwritten(byte):
    assert outcome(skipping_last_row(lambda fill: byte), AVERAGE) == UNEXPLAINED


def clobbering(scale):
    def run(call, fill):
        out = REF.run(call)["Out"] * np.float32(scale)
        call.inputs["X"][...] = 0
        return {"Out": out}

    return Fake(run)


def test_input_modified_is_accepted_only_with_right_outputs():
    assert outcome(clobbering(1), AVERAGE) == ("mismatch", ["input-modified"])
    assert outcome(clobbering(1), AVERAGE, "input-modified") == ("pass", ["input-modified"])
    assert check(clobbering(2), AVERAGE, *cause_names()).status == "mismatch"
