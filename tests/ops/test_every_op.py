"""What holds for any op, whatever it declares. Narrow it with `-k OP`."""

import functools

import numpy as np
import pytest

from oprun import catalog
from oprun.compare.trial import Trial
from oprun.core import known
from oprun.core.declaration import RELEASES
from oprun.core.errors import InputError
from oprun.core.rule import BACK_END_HINTS
from oprun.core.tensors import FLOATS, OPEN, Meta, UnknownError, entries
from oprun.devices import open_device
from oprun.releases import table
from oprun.releases.imitation import NoResultError, foresee, foretell
from oprun.releases.rows import Applies, Effect, Trigger
from scripts import survey

OPS = [op for op in catalog.rules() if catalog.forward_op(op) == op]
PLAIN = [op for op in OPS if not catalog.is_tuned(catalog.signature(op).kernel)]
ENDS = (RELEASES[0], RELEASES[-1])


@functools.cache
def calls(op):
    made = [*survey.bundled(op), *survey.generated(op, 20)]
    return [call for call in made if call.op == op and call.refusal is None]


def outlined(call, rng, share):
    """Without data, and with some sizes open. What holds sizes keeps its length and some values."""
    signature, inputs = call.signature, {}
    for name, x in call.inputs.items():
        slot = name.partition(".")[0]
        if slot not in signature.inputs or signature.kernel_names[slot] in call.kernel.sizes:
            values = tuple(OPEN if rng.random() < share else value for value in entries(x))
            inputs[name] = Meta(x.shape, x.dtype, values)
        elif name in call.lod:  # a model leaves the rows of sequences open
            inputs[name] = Meta((OPEN, *x.shape[1:]), x.dtype)
        elif known.is_small(x) and rng.random() < 0.3:
            values = tuple(OPEN if rng.random() < 0.3 else value for value in entries(x))
            inputs[name] = Meta(x.shape, x.dtype, values)
        else:
            inputs[name] = Meta(
                tuple(OPEN if rng.random() < share else n for n in x.shape), x.dtype
            )
    return call.replace(inputs=inputs, lod={})


def assert_foreseen(metas, arrays, call):
    for name, meta in metas.items():
        array = arrays[name]
        assert (meta.dtype, meta.ndim) == (array.dtype, array.ndim), (name, call)
        assert all(n in (OPEN, m) for n, m in zip(meta.shape, array.shape, strict=True)), call
        if meta.values is not None:
            pairs = zip(meta.values, entries(array), strict=True)
            assert all(told in (OPEN, true) or true != true for told, true in pairs), call
        assert not (meta.natural and np.any(array < 0)), call


@pytest.mark.parametrize("op", OPS)
def test_all_that_a_release_declares_is_mapped_or_knowingly_ignored(op):
    signature = catalog.signature(op)
    extra = {name for each in signature.declared.values() for name in each.extra}
    idle = {*signature.rule.ignored_attrs, *BACK_END_HINTS, *extra}
    if not catalog.is_tuned(signature.kernel):
        assert signature.hints.keys() <= idle
    for declared in signature.declared.values():
        assert signature.accepted_inputs >= set(declared.inputs)


@pytest.mark.parametrize("op", PLAIN)
def test_generated_calls_are_valid_and_a_wrong_result_fails(op):
    assert [call.refusal for call in survey.generated(op, 20)] == [None] * 20
    caught = []
    for call in calls(op):
        before = {name: x.tobytes() for name, x in call.inputs.items()}
        trial = Trial(call)
        assert trial.agree(trial.reference, open_device("ref").run(call))
        assert before == {name: x.tobytes() for name, x in call.inputs.items()}
        for slot, right in trial.reference.items():
            if right.dtype in FLOATS[2:] and np.any(np.isfinite(right) & (np.abs(right) > 1e-3)):
                with np.errstate(over="ignore"):
                    caught.append(not trial.agree({slot: right * 1.002}, trial.reference))
    assert sum(caught) >= 0.7 * len(caught)


@pytest.mark.parametrize("op", OPS)
def test_what_is_told_without_data_is_true(op):
    rng = np.random.default_rng(0)
    for call in calls(op):
        for release in ENDS:
            try:
                true = foretell(call, release)
            except (InputError, NoResultError):
                continue
            for share in (0, 0.4):
                outline = outlined(call, rng, share)
                assert outline.refusal is None, outline
                try:
                    foreseen = foresee(outline, release)
                except UnknownError:
                    assert share, outline
                    continue
                answers = {row.applies(outline) for row in bearing_on_shapes(call, release)}
                if answers <= {Applies.YES, Applies.NO}:
                    assert_foreseen(foreseen, true, outline)


def bearing_on_shapes(call, release):
    return [
        row
        for row in table.rows_of(call.kernel.name)
        if (found := row.behaviour(call, release)) and (found.given or found.shaped)
    ]


@pytest.mark.parametrize("op", OPS)
def test_no_row_is_sure_of_what_open_sizes_leave_open(op):
    rng = np.random.default_rng(1)
    rows = [row for row in table.rows_of(catalog.signature(op).kernel.name) if row.kernels]
    for call in calls(op):
        outline = outlined(call, rng, 0.4)
        try:
            _ = outline.outputs
        except UnknownError:
            continue
        for row in rows:
            if row.trigger is not Trigger.INVALID:
                told = row.applies(outline)
                assert told not in (Applies.YES, Applies.NO) or told is row.applies(call), (
                    row.id,
                    outline,
                )


@pytest.mark.parametrize("op", PLAIN)
def test_each_row_has_an_example_among_the_bundled_cases(op):
    kernel = catalog.signature(op).kernel
    met = {
        name
        for each in catalog.ops_of(kernel)
        for call in survey.bundled(each)
        for release in RELEASES
        if release in call.signature.declared
        for name in table.departures(call, release)
    }
    for row in table.rows_of(kernel.name):
        unshown = (Effect.OMITS, Effect.LACKS)
        is_shown = any(b.effect not in unshown and not b.spared for b in row.behaviours)
        assert row.id in met or not (is_shown and row.kernels[0] == kernel.name), row.id


@pytest.fixture(scope="module", params=RELEASES)
def real(request, peer_python):
    with open_device(f"paddle@{peer_python(request.param)}") as device:
        yield device


@pytest.mark.peers
@pytest.mark.parametrize("op", PLAIN)
def test_the_imitation_gives_what_the_release_gives(real, op):
    """On the bundled cases, which hold each row's example, and on a seeded sample."""
    ask = functools.partial(survey.answer_of, real)
    for call in (*survey.bundled(op), *survey.generated(op, 6, seed=RELEASES.index(real.version))):
        problem = survey.disagreement(call, real.version, ask)
        if problem and problem.startswith("Paddle crashes"):
            # An earlier call may have damaged the heap. Now a new process answers.
            problem = survey.disagreement(call, real.version, ask)
        assert problem in (None, survey.UNFORESEEABLE), (problem, call)
