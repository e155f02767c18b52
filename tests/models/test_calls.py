"""An op of either format makes the call that gives what the real release gave."""

import numpy as np
import pytest

from oprun import catalog
from oprun.core.errors import UnsupportedError
from oprun.core.known import as_meta
from oprun.core.tensors import INT64, Meta
from oprun.programs import calls, facts
from oprun.programs.execute import execute
from oprun.programs.graph import Attribute, Op, Variable
from oprun.programs.infer import follow
from oprun.programs.jobs import Tensor
from oprun.programs.loading import load
from oprun.releases import targets

from .building import EXPORTED


def run(program, inputs, release):
    """Every tensor of a program, as it was last written."""
    values = {variable: inputs[name] for name, variable in program.inputs.items()}

    def watch(op, read, written):
        values.update({v: x.array for v, x in written.items() if isinstance(x, Tensor)})

    execute(program, {name: Tensor(inputs[name]) for name in program.inputs}, release, watch)
    return values


@pytest.mark.parametrize(("sign", "factor"), [(1, 2), (-1, 3)])
def test_the_plumbing_runs_loops_branches_and_tensor_arrays(sign, factor):
    program, x = load(EXPORTED / "arrays_v1.pdmodel"), np.full((2, 4), sign, np.float32)
    values = run(program, {"x": x}, "1.8.5")
    passes = [x, np.tanh(x), np.tanh(np.tanh(x)), np.tanh(np.tanh(np.tanh(x)))]
    for variable, wanted in zip(
        program.outputs, (passes[-1], x * factor, np.vstack(passes)), strict=True
    ):
        np.testing.assert_allclose(values[variable], wanted, 1e-6)


def test_pir_calls_give_the_real_outputs_and_are_foreseen():
    folder, release = EXPORTED / "many_ops_v3", "3.3.1"
    program, real = load(folder), np.load(folder / "values.npz")
    values = run(program, real, release)
    assert len(program.outputs) > 50
    for column, variable in enumerate(program.outputs):
        wanted = real[f"arr_{column}"]
        assert (values[variable].shape, values[variable].dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(values[variable], wanted, 1e-4, 1e-5, err_msg=str(column))
    for shapes in ({}, {name: real[name].shape for name in program.inputs}):
        for step in follow(program, shapes, targets.release(release)):
            for variable, fact in step.given.items():
                if isinstance(values.get(variable), np.ndarray):
                    assert not facts.differs(fact.before, as_meta(values[variable])), step.op.label


def test_every_name_of_a_covered_pir_op_has_a_legacy_one():
    lost = []
    for op_type in catalog.measured("pir_forms"):
        for fields in catalog.by_release("pir_forms", op_type).values():
            attrs = dict.fromkeys(fields.get("attrs", ()), Attribute("pir i32", 1))
            operands = {str(n): (Variable("x"),) for n, _ in enumerate(fields.get("operands", ()))}
            results = {str(n): (Variable("y"),) for n, _ in enumerate(fields["results"])}
            op = Op(op_type, 0, 0, operands, results, attrs, is_pir=True)
            if calls.legacy_type(op) is None:
                continue
            try:
                call = calls.bind(op, lambda _: Meta((1,), INT64, (1,)))
            except UnsupportedError as error:
                lost.append((op_type, str(error)))
                continue
            given = {*call.inputs, *calls.output_variables(op, call)}
            needed = (*call.signature.required_inputs, *call.kernel.outputs)
            lost += [(op_type, name) for name in needed if name not in given]
    assert not sorted(set(lost))
