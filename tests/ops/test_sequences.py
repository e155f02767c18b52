"""Sequence offsets: what the ops need of them, and which they hand on."""

import numpy as np
import pytest

import oprun
from oprun.catalog import bind
from oprun.compare.causes.ties import is_tie_break
from oprun.compare.trial import Trial
from oprun.core.errors import InputError
from oprun.core.tensors import FLOAT32, OPEN, Meta
from oprun.releases.imitation import foresee

COLUMN = np.array([[1], [3], [8]], "float32")


@pytest.mark.parametrize(
    ("lod", "kept"), [([[0, 2, 2, 3]], ()), ([[0, 1, 3], [0, 2, 2, 3]], ((0, 1, 3),))]
)
def test_pooling_drops_the_innermost_offsets(lod, kept):
    pooled = bind("sequence_pool", {"X": COLUMN}, {"pad_value": -1.0}, lod={"X": lod}).compute()
    assert pooled["out"].ravel().tolist() == [2, -1, 8]
    assert pooled["out_lod"] == kept


def test_a_run_without_offsets_is_refused():
    with pytest.raises(InputError, match="X needs sequence offsets"):
        oprun.run("sequence_pool", {"X": COLUMN})


def test_known_values_do_not_make_unknown_offsets_missing():
    call = bind("sequence_pool", {"X": Meta((3, 1), FLOAT32, (1.0, 3.0, 8.0))}, {})
    assert foresee(call, "3.3.1")["out"].shape == (OPEN, 1)


def test_only_a_path_with_the_best_score_is_a_tie():
    inputs = {"Emission": np.array([[1.0, 1, 0], [0, 2, 0]]), "Transition": np.zeros((5, 3))}
    trial = Trial(bind("crf_decoding", inputs, {}, lod={"Emission": [[0, 2]]}))
    assert trial.reference["ViterbiPath"].tolist() == [[0], [1]]
    assert is_tie_break(trial, None, {"ViterbiPath": np.array([[1], [1]])})
    assert not is_tie_break(trial, None, {"ViterbiPath": np.array([[2], [1]])})
