"""Numba's compiler, with `Const` arguments folded in before anything else is worked out."""

from typing import Any

from numba import types
from numba.core import ir
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.ir_utils import build_definitions
from numba.core.untyped_passes import IRProcessing


@register_pass(mutates_CFG=False, analysis_only=False)
class _FoldConstants(FunctionPass):  # type: ignore[misc]
    """Lets Numba drop the branches that a `Const` rules out, unseen and uncompiled."""

    _name = "oprun_fold_constants"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        blocks = state.func_ir.blocks
        for assignment in blocks[min(blocks)].find_insts(ir.Assign):
            if isinstance(assignment.value, ir.Arg):
                kind = state.args[assignment.value.index]
                if isinstance(kind, types.IntegerLiteral):
                    assignment.value = ir.Const(kind.literal_value, assignment.loc)
        state.func_ir._definitions = build_definitions(blocks)
        return True


class Pipeline(CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        passes = DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(_FoldConstants, IRProcessing)
        passes.finalize()
        return [passes]
