import re

import numpy as np
import pytest

from oprun import catalog
from oprun.core.declaration import RELEASES
from oprun.core.tensors import OPEN, Meta
from oprun.releases import general, table
from oprun.releases.rows import Applies, Effect, Trigger
from scripts import release_differences
from tests.support import TUNED_KERNELS

from .examples import INVALID, OVERHANG, SAME, VALID
from .support import pool, take

ROWS = table.rows()
INCLUSIVE = {"pooling_type": "avg", "exclusive": False, "ksize": [3, 3], "strides": [2, 2]}


def rows_met(op, shape, attrs, dtype="float32"):
    call = catalog.bind(op, {"X": Meta(shape, np.dtype(dtype))}, attrs)
    answers = {row.id: row.applies(call) for row in table.rows_of(call.kernel.name) if row.kernels}
    return {name: answer for name, answer in answers.items() if answer is not Applies.NO}


def test_rows_are_numbered_without_a_gap():
    for letter in "PT":
        found = (re.fullmatch(rf"{letter}(\d+)[ab]?", name) for name in ROWS)
        numbers = sorted({int(match[1]) for match in found if match})
        assert numbers == list(range(1, len(numbers) + 1))


def test_no_two_rows_share_an_id():
    assert len(ROWS) == sum(map(len, (*table.families().values(), general.ROWS)))


@pytest.mark.parametrize("row", [row for row in ROWS.values() if row.kernels], ids=lambda r: r.id)
def test_row_is_complete(row):
    assert set(row.kernels) <= catalog.kernels().keys()
    assert bool(row.behaviours) == (row.trigger not in (Trigger.GPU, Trigger.TORCH))
    computes = any(behaviour.effect is Effect.COMPUTES for behaviour in row.behaviours)
    # The other ops' examples are bundled cases.
    if computes and TUNED_KERNELS.keys() >= set(row.kernels):
        assert row.id in {example.row for example in VALID + INVALID}


def test_overhang_is_judged_from_shapes_alone():
    ceil = INCLUSIVE | {"ceil_mode": True}
    assert rows_met("pool2d", (OPEN, 8, 16, 16), ceil)["P1"] is Applies.YES
    assert rows_met("pool2d", (OPEN, 8, 17, OPEN), ceil)["P1"] is Applies.DEPENDS_ON_SIZE
    assert "P1" not in rows_met("pool2d", (OPEN, 8, 17, 17), ceil)
    # A length of 2 still gets a window of 3, unless padding makes room for it.
    any_size = (OPEN, 8, OPEN, OPEN)
    assert rows_met("pool2d", any_size, INCLUSIVE)["P1"] is Applies.DEPENDS_ON_SIZE
    assert "P1" not in rows_met("pool2d", any_size, INCLUSIVE | {"paddings": [1, 1]})


def test_a_row_about_values_needs_data_to_be_settled():
    attrs = {"pooling_type": "max", "ksize": [1, 2]}
    assert rows_met("pool2d", (1, 1, 1, 2), attrs)["P4"] is Applies.DEPENDS_ON_VALUES
    assert ROWS["P4"].applies(pool([1, 2], "max", 2)) is Applies.NO
    assert ROWS["P4"].applies(pool([1, np.nan], "max", 2)) is Applies.YES


def test_a_huge_adaptive_size_is_judged_without_listing_its_windows():
    for kind, name in (("max", "P3"), ("avg", "P13")):
        attrs = {"pooling_type": kind, "ksize": [2**31 - 1] * 2, "adaptive": True}
        assert name in rows_met("pool2d", (1, 1, 2, 2), attrs)


def test_which_releases_behave_alike():
    call = SAME
    assert ROWS["P2a"].alike(call, "2.6.2", "3.3.1")
    assert not ROWS["P2a"].alike(call, "1.8.5", "3.3.1")


def test_releases_may_be_alike_on_only_some_calls_of_a_row():
    for length, stride, alike in ((4, 2, False), (5, 3, True)):
        call = pool([1] * length, "avg", 1, stride, exclusive=False, ceil_mode=True)
        assert ROWS["P7b"].alike(call, "1.8.5", "3.3.1") is alike


def test_only_unchecked_addresses_may_stray():
    negative = take([1, 2, 3], [-1])
    assert table.may_stray(negative, "2.6.2")
    assert not table.may_stray(negative, "3.3.1")
    assert table.may_stray(negative, "2.5.0")
    assert not any(table.may_stray(OVERHANG, release) for release in RELEASES)


def test_the_docs_pages_are_current():
    written, current = release_differences.written(), release_differences.pages()
    stale = [path.name for path in written | current if written.get(path) != current.get(path)]
    assert not stale, "run: python -m scripts.release_differences"
