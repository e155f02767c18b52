"""Where values enter and leave a program, and which of them can reach an output."""

from collections import defaultdict
from collections.abc import Iterable

from oprun.core.roles import Role

from . import roles
from .graph import Op, Program, Variable


def marked(program: Program, role: Role) -> list[Op]:
    """The feeds or the fetches, in their order."""
    columns = {
        op: op.attr(plumbing.column)
        for op in program.ops
        if (plumbing := roles.plumbing(op)) and plumbing.role is role
    }
    return sorted(columns, key=lambda op: col if type(col := columns[op]) is int else 0)


def output_name(fetch: Op) -> str:
    """PIR's values have no names, so there the op gives one."""
    return str(fetch.attr("name") or fetch.attr("output_name") or fetch.reads[0].name)


def find_ends(program: Program) -> None:
    """Inputs are fed, or else read before any op writes them, as in a training program."""
    program.inputs = {v.name: v for op in marked(program, Role.FEED) for v in op.writes}
    program.outputs = [v for op in marked(program, Role.FETCH) for v in op.reads]
    written = {variable for op in program.ops for variable in op.writes}
    for op in program.ops:
        for variable in op.reads:
            is_weight_or_result = variable.persistable or variable in written
            if not is_weight_or_result and variable.shape is not None and op.block == 0:
                program.inputs.setdefault(variable.name, variable)


def reaching_outputs(program: Program) -> set[Variable]:
    """Those that an output, or a weight that is updated, may depend on. It errs towards more."""
    updated = [v for op in program.ops for v in op.writes if v.is_weight]
    return reaching(program.ops, [*program.outputs, *updated])


def reaching(ops: Iterable[Op], wanted: Iterable[Variable]) -> set[Variable]:
    """The wanted variables, and those that they may depend on through these ops."""
    needs: dict[Variable | Op, list[Variable | Op]] = defaultdict(list)
    for op in ops:
        needs[op] += op.reads
        for variable in roles.changed_by(op):
            needs[variable].append(op)
        for body in op.bodies:
            needs[op] += [inner for inner in body.ops if roles.role(inner) is Role.YIELD]
            for inner in body.ops:
                needs[inner].append(op)
            for argument in body.arguments:
                needs[argument].append(op)
    pending: list[Variable | Op] = [*wanted]
    reached = set(pending)
    for node in pending:
        fresh = set(needs[node]) - reached
        reached |= fresh
        pending += fresh
    return {node for node in reached if isinstance(node, Variable)}
