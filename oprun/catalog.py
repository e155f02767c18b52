"""Finds the kernels, implementations and rules in ops/ and mappings/ on first use."""

import functools
import importlib
import importlib.util
import pkgutil
from collections.abc import Collection, Iterator
from typing import Any

from oprun.errors import InputError, unknown_name
from oprun.kernel import Call, Implementation, Kernel
from oprun.mapping import LegacyCall, Rule, default_rule
from oprun.sampling import Sample
from oprun.tensors import DType


def _submodules(package: str, *, packages: bool) -> list[str]:
    found = pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}.")
    return [module.name for module in found if module.ispkg == packages]


def _globals_of(module: str) -> Iterator[Any]:
    if importlib.util.find_spec(module) is not None:
        yield from vars(importlib.import_module(module)).values()


@functools.cache
def _families() -> dict[Kernel, str]:
    return {
        kernel: family
        for family in _submodules("oprun.ops", packages=True)
        for kernel in importlib.import_module(f"{family}.spec").KERNELS
    }


@functools.cache
def kernels() -> dict[str, Kernel]:
    return {kernel.name: kernel for kernel in sorted(_families(), key=lambda k: k.name)}


def gradient(kernel: Kernel) -> Kernel | None:
    return next((k for k in kernels().values() if k.gradient_of == kernel.name), None)


@functools.cache
def implementation(kernel: Kernel, module: str) -> Implementation | None:
    """What computes `kernel` in its family's `reference`, `cpu` or `gpu` module."""
    for value in _globals_of(f"{_families()[kernel]}.{module}"):
        found = getattr(value, "implementation", None)
        if isinstance(found, Implementation) and kernel.name in found.kernels:
            return found
    return None


def dtypes(kernel: Kernel, module: str) -> tuple[DType, ...]:
    found = implementation(kernel, module)
    return () if found is None else found.dtypes or kernel.dtypes


@functools.cache
def rules() -> dict[str, list[Rule]]:
    """By op name. An op has several rules where releases gave its slots different names."""
    declared = [
        rule
        for module in _submodules("oprun.mappings", packages=False)
        for rule in getattr(importlib.import_module(module), "RULES", ())
    ]
    by_op: dict[str, list[Rule]] = {}
    for rule in declared:
        by_op.setdefault(rule.op, []).append(rule)
    for name, kernel in kernels().items():
        # A kernel's own name always works as an op name.
        renamed = [rule for rule in declared if rule.kernel == name]
        by_op.setdefault(name, renamed or [default_rule(kernel)])
    return dict(sorted(by_op.items()))


def rule(op: str, slots: Collection[str] = ()) -> Rule:
    """The rule for a legacy or kernel name, given the input slots in use."""
    candidates = rules().get(op)
    if candidates is None:
        raise unknown_name("op", op, rules())
    for candidate in candidates:
        if candidate.accepted_inputs.issuperset(slots):
            return candidate
    return candidates[0]


def gradient_rule(forward: Rule) -> Rule | None:
    if f"{forward.op}_grad" in rules():
        return rule(f"{forward.op}_grad")
    kernel = gradient(kernels()[forward.kernel])
    return rule(kernel.name) if kernel else None


def translate(legacy: LegacyCall, *, check_values: bool = True) -> tuple[Rule, Call]:
    """Map a legacy call to its kernel's, and validate it."""
    found = rule(legacy.op, legacy.inputs)
    kernel = kernels()[found.kernel]
    try:
        inputs = found.map_inputs(legacy.inputs, kernel.optional)
        call = kernel.bind(inputs, found.map_attrs(legacy.attrs))
        if check_values:
            call.check_values()
    except InputError as error:
        raise found.explain(error) from None
    return found, call


def legacy_call(op: str, sample: Sample) -> LegacyCall:
    """The call of `op` that maps to `sample`."""
    found = rule(op)
    return LegacyCall(found.op, found.to_legacy(sample.inputs), found.to_legacy(sample.attrs))


def with_gradients(op: str) -> list[str]:
    """`op`, then its gradient and its double grad as far as it has them."""
    following = gradient_rule(rule(op))
    return [op, *(with_gradients(following.op) if following else ())]


def names_of(op: str) -> list[str]:
    """The legacy ops that `op` stands for: itself, or all that map to it if it names a kernel."""
    return [name for name, found in rules().items() if op in (name, found[0].kernel)]
