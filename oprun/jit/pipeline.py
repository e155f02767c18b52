"""Numba's compiler, without the work that kernels of explicit vectors do not need.

This is the one module that overrides Numba's private methods.
"""

import copy
from typing import Any

from numba.core import typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase
from numba.core.compiler_machinery import PassManager, register_pass
from numba.core.lowering import Lower

from oprun.jit.folding import FoldConstants
from oprun.jit.handoff import write_entry
from oprun.jit.work import WorkType


class _Lower(Lower):  # type: ignore[misc]
    def setup_function(self, described: Any) -> None:
        """The code of a kernel that takes `Work` lies behind an entry that shares it out."""
        if described.argtypes[:1] == (WorkType(),):
            entry = self.context.declare_function(self.module, described)
            described = copy.copy(described)
            described.mangled_name += ".body"
            body = self.context.declare_function(self.module, described)
            body.linkage = "internal"
            write_entry(self.context, entry, body, described.argtypes, described.restype)
        super().setup_function(described)


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    """Numba would optimise the code three times. The last, with its helpers, does it all."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager(loop_vectorize=False)
        passes.run(self._final_module, builder)


class _HelperLibrary(_KernelLibrary):
    """A helper is only ever inlined, so it needs no machine code of its own."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):  # type: ignore[misc]
    _name = "oprun_lowering"
    lowering_class = _Lower

    def run_pass(self, state: Any) -> Any:
        kind = _HelperLibrary if state.flags.forceinline else _KernelLibrary
        state.library = kind(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        if state.flags.forceinline:
            # Numba looks a function up by its entry point, so any unique built-in method will do.
            token = object().__sizeof__
            state.targetctx = state.targetctx.subtarget(get_executable=lambda *_: token)
        return super().run_pass(state)


class Pipeline(CompilerBase):  # type: ignore[misc]
    """Only the passes that kernels need: they have no arrays, closures or `with`."""

    def define_pipelines(self) -> list[Any]:
        manager = PassManager("oprun")
        for step in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            FoldConstants,
            untyped_passes.GenericRewrites,
            untyped_passes.ReconstructSSA,
            typed_passes.NopythonTypeInference,
            typed_passes.PreLowerStripPhis,
            typed_passes.IRLegalization,
            _Lowering,
            typed_passes.NoPythonBackend,
        ):
            manager.add_pass(step)
        manager.finalize()
        return [manager]
