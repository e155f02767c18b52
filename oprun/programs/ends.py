"""Where values enter and leave a program, and which of them can reach an output."""

from collections import defaultdict

from oprun.core.roles import Role

from . import roles
from .graph import Op, Program, Variable


def find_ends(program: Program) -> None:
    """Inputs are fed, or else read before any op writes them, as in a training program."""

    def marked(role: Role) -> list[Op]:
        columns = {
            op: op.attr(plumbing.column)
            for op in program.ops
            if (plumbing := roles.plumbing(op)) and plumbing.role is role
        }
        return sorted(columns, key=lambda op: col if type(col := columns[op]) is int else 0)

    program.inputs = {v.name: v for op in marked(Role.FEED) for v in op.writes}
    program.outputs = [v for op in marked(Role.FETCH) for v in op.reads]
    written = {variable for op in program.ops for variable in op.writes}
    for op in program.ops:
        for variable in op.reads:
            is_weight_or_result = variable.persistable or variable in written
            if not is_weight_or_result and variable.shape is not None and op.block == 0:
                program.inputs.setdefault(variable.name, variable)


def reaching_outputs(program: Program) -> set[Variable]:
    """Those that an output, or a weight that is updated, may depend on. It errs towards more."""
    needs: dict[Variable | Op, list[Variable | Op]] = defaultdict(list)
    for op in program.ops:
        needs[op] += op.reads
        for variable in op.writes:
            needs[variable].append(op)
        for body in op.bodies:
            needs[op] += [inner for inner in body.ops if roles.role(inner) is Role.YIELD]
            for inner in body.ops:
                needs[inner].append(op)
            for argument in body.arguments:
                needs[argument].append(op)
    pending: list[Variable | Op] = [*program.outputs]
    pending += [v for op in program.ops for v in op.writes if v.is_weight]
    reached = set(pending)
    for node in pending:
        fresh = set(needs[node]) - reached
        reached |= fresh
        pending += fresh
    return {node for node in reached if isinstance(node, Variable)}
