"""From the options of `oprun bench` to its workloads, and back."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from oprun import catalog
from oprun.checks import workloads
from oprun.checks.workloads import Planned
from oprun.core.errors import InputError, unknown_name
from oprun.core.tensors import ALL_DTYPES, DType
from oprun.sampling import Workload

from . import parsing


@dataclass(frozen=True)
class Choice:
    op: str
    grad: bool
    pattern: str | None
    scale: int
    case_folder: Path | None
    shape: str | None
    typed_attrs: Sequence[str]
    dtype_names: Sequence[str]
    sweep: bool
    seed: int | None

    def workloads(self) -> list[Planned]:
        if self.op == "all" and (self.case_folder or self.shape):
            raise InputError("--case and --shape describe one op; name it in place of `all`")
        if self.sweep and (self.case_folder or self.shape or self.scale > 1):
            raise InputError("--sweep draws its own shapes; drop --case, --shape and --scale")
        if self.seed is not None and not self.sweep:
            raise InputError("--seed needs --sweep; the other workloads are always the same")
        if self.case_folder:
            if self.shape or self.typed_attrs or self.dtype_names or self.grad or self.scale > 1:
                raise InputError("--case holds the whole call; drop the other workload options")
            case = parsing.stored_case(self.op, self.case_folder)
            return [Planned(case.call.op, case.name, lambda: case)]
        if self.shape:
            planned = [workloads.plan(op, self._own(), d) for d in self._dtypes for op in self._ops]
        elif self.typed_attrs:
            raise InputError("-a needs --shape; the built-in workloads have their own attributes")
        elif self.sweep:
            planned = workloads.sweep(self._ops, dtypes_named(self.dtype_names), self.seed or 0)
        else:
            planned = workloads.built_in(self._ops, self._dtypes, self.scale)
        if not planned:
            names = " or ".join(dtype.name for dtype in self._dtypes)
            kind = "layer to sweep" if self.sweep else "built-in workload"
            raise InputError(f"{self.op} has no {kind} in {names}; see --shape, --dtype")
        chosen = [workload for workload in planned if (self.pattern or "") in workload.name]
        if not chosen:
            raise unknown_name("workload", self.pattern, (workload.name for workload in planned))
        return chosen

    def arguments(self, workload: Planned) -> list[str]:
        """The command line that times this workload again."""
        if self.case_folder:
            return ["bench", self.op, "--case", str(self.case_folder)]
        words = ["--shape", self.shape] if self.shape else ["-k", workload.name]
        words += [word for attr in self.typed_attrs for word in ("-a", attr)]
        words += [f"--dtype={name}" for name in self.dtype_names]
        words += ["--sweep", f"--seed={self.seed or 0}"] * self.sweep
        return ["bench", workload.op, *words, *[f"--scale={self.scale}"] * (self.scale > 1)]

    @property
    def _ops(self) -> list[str]:
        if self.op == "all":
            tuned = filter(catalog.is_tuned, catalog.kernels().values())
            return [kernel.name for kernel in sorted(tuned, key=lambda k: bool(k.gradient_of))]
        return catalog.with_gradients(self.op) if self.grad else [self.op]

    @property
    def _dtypes(self) -> list[DType]:
        return dtypes_named(self.dtype_names or ["float32"])

    def _own(self) -> Workload:
        assert self.shape is not None
        first, *rest = parsing.shape(self.shape)
        sizes = (first * self.scale, *rest)
        attrs = parsing.attrs(self.op, self.typed_attrs)
        return workloads.of_shape(self.op, sizes, attrs)


def dtypes_named(typed: Sequence[str]) -> list[DType]:
    """From --dtype, which may be repeated or hold a list."""
    known = [dtype.name for dtype in ALL_DTYPES]
    names = parsing.words(typed) or typed  # an empty one must not stand for all
    for name in names:
        if name not in known:
            raise unknown_name("dtype", name, known)
    return [np.dtype(name) for name in dict.fromkeys(names)]
