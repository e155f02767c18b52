"""Drops the branches that constant arguments rule out, before Numba types and lowers them."""

import operator
from typing import Any

from numba import types
from numba.core import ir
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.ir_utils import build_definitions

from oprun.jit.ranges import plain_range

_UNKNOWN = object()


@register_pass(mutates_CFG=True, analysis_only=False)
class FoldConstants(FunctionPass):  # type: ignore[misc]
    """It also gives `range` the meaning that it has in kernels."""

    _name = "oprun_fold_constants"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        function = state.func_ir
        for block in function.blocks.values():
            for assignment in block.find_insts(ir.Assign):
                if isinstance(assignment.value, ir.Global) and assignment.value.value is range:
                    assignment.value = ir.Global("plain_range", plain_range, assignment.loc)
        while _prune(function, state.args):
            for label in compute_cfg_from_blocks(function.blocks).dead_nodes():
                del function.blocks[label]
        function._definitions = build_definitions(function.blocks)
        return True


def _prune(function: Any, arguments: tuple[Any, ...]) -> bool:
    """Tells whether it found a branch to drop, which may leave more names with one definition."""
    definitions, pruned = build_definitions(function.blocks), False

    def definition(node: Any) -> Any:
        while isinstance(node, ir.Var) and len(definitions[node.name]) == 1:
            (node,) = definitions[node.name]
        return node

    def value(node: Any) -> Any:
        match node := definition(node):
            case ir.Arg(index=index):
                kind = arguments[index]
                return None if kind == types.none else getattr(kind, "literal_value", _UNKNOWN)
            case ir.Const(value=known) | ir.Global(value=known):
                return known
            case ir.Expr(op="binop") if node.fn in (operator.is_, operator.is_not):
                is_of_argument = isinstance(definition(node.lhs), ir.Arg)
                return node.fn(value(node.lhs), value(node.rhs)) if is_of_argument else _UNKNOWN
            case ir.Expr(op="binop"):
                apply, operands = node.fn, [node.lhs, node.rhs]
            case ir.Expr(op="call") if value(node.func) is bool:
                apply, operands = bool, node.args
            case _:
                return _UNKNOWN
        values = list(map(value, operands))
        return _UNKNOWN if _UNKNOWN in values else apply(*values)

    for block in function.blocks.values():
        end = block.terminator
        if isinstance(end, ir.Branch) and (holds := value(end.cond)) is not _UNKNOWN:
            block.body[-1], pruned = ir.Jump(end.truebr if holds else end.falsebr, end.loc), True
    return pruned
