"""An op of either format makes the call that gives what the real release gave."""

import numpy as np
import pytest

from oprun import catalog
from oprun.core.errors import UnsupportedError
from oprun.core.known import as_meta
from oprun.core.roles import Role
from oprun.core.tensors import INT64, Meta
from oprun.programs import calls, facts, roles
from oprun.programs.graph import Attribute, Op, Variable
from oprun.programs.infer import follow
from oprun.programs.loading import load
from oprun.releases import targets
from oprun.releases.imitation import foretell

from .building import EXPORTED

MODELS = [(EXPORTED / "many_ops_v3", "3.3.1")]


def run(program, inputs, release):
    """Every variable of a program that has no bodies."""
    values = {variable: inputs[name] for name, variable in program.inputs.items()}
    for op in program.ops:
        if (plumbing := roles.plumbing(op)) is None:
            call = calls.bind(op, values.get)
            values |= calls.written(op, call, foretell(call, release))
        elif plumbing.role is Role.CARRY:
            carried = plumbing.carry(roles.Given(op, values.get, np.asarray))
            values.update(zip(roles.carried_to(op), carried, strict=True))
    return values


@pytest.mark.parametrize(("folder", "release"), MODELS)
def test_the_calls_give_the_real_outputs_and_are_foreseen(folder, release):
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
