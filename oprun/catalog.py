"""Finds the kernels in ops/ and the rules in mappings/ on first use, and binds calls to them."""

import functools
import importlib
import importlib.util
import json
import pkgutil
from collections.abc import Collection, Iterator, Mapping
from importlib import resources
from types import ModuleType
from typing import Any

from oprun.core.call import Call
from oprun.core.declaration import RELEASES, Declaration
from oprun.core.errors import InputError, unknown_name
from oprun.core.kernel import Implementation, Kernel
from oprun.core.rule import Rule, Signature
from oprun.core.slots import flatten, slot_of
from oprun.core.tensors import DType
from oprun.sampling import Sample

_MAPPINGS = (dict, Mapping)  # the first is far quicker to test for


def modules(name: str) -> Iterator[ModuleType]:
    """The module, and if it is a package, all that it holds."""
    module = importlib.import_module(name)
    yield module
    for inner in pkgutil.iter_modules(getattr(module, "__path__", ()), f"{name}."):
        yield from modules(inner.name)


@functools.cache
def _families() -> dict[Kernel, str | None]:
    """Each kernel, with its family's package if that has tuned kernels."""
    found: dict[Kernel, str | None] = {}
    for family in pkgutil.iter_modules(importlib.import_module("oprun.ops").__path__, "oprun.ops."):
        if family.ispkg and importlib.util.find_spec(f"{family.name}.spec"):
            spec = importlib.import_module(f"{family.name}.spec")
            found |= dict.fromkeys(_kernels_in(spec), family.name)
            continue
        for module in modules(family.name):
            found |= dict.fromkeys(_kernels_in(module))
    return found


def _kernels_in(module: ModuleType) -> Iterator[Kernel]:
    """Those that it lists, and those that its references declare."""
    yield from (each for each in getattr(module, "KERNELS", ()) if isinstance(each, Kernel))
    for value in filter(callable, vars(module).values()):
        yield from getattr(value, "kernels", ())


@functools.cache
def kernels() -> dict[str, Kernel]:
    return {kernel.name: kernel for kernel in sorted(_families(), key=lambda k: k.name)}


def is_tuned(kernel: Kernel) -> bool:
    """Whether its family has kernels besides the reference. Loads none of them."""
    return _families()[kernel] is not None


@functools.cache
def implementation(kernel: Kernel, device: str) -> Implementation | None:
    """What computes `kernel` in its family's `cpu` or `gpu` module or package."""
    name = f"{_families()[kernel]}.{device}"
    for module in modules(name) if is_tuned(kernel) and importlib.util.find_spec(name) else ():
        for value in vars(module).values():
            found = getattr(value, "implementation", None)
            if isinstance(found, Implementation) and kernel.name in found.kernels:
                return found
    return None


def dtypes(kernel: Kernel, device: str) -> tuple[DType, ...]:
    """Those that `ref`, `cpu` or `gpu` takes."""
    if device == "ref":
        return kernel.dtypes
    found = implementation(kernel, device)
    return () if found is None else found.dtypes or kernel.dtypes


def declared(name: str) -> Iterator[tuple[str, Any]]:
    """The global `name` of each module in mappings/ that has one, after its family's name."""
    for module in modules("oprun.mappings"):
        if hasattr(module, name):
            yield module.__name__.split(".")[2], getattr(module, name)


@functools.cache
def measured(table: str) -> Any:
    """A table in mappings/measured/."""
    path = resources.files("oprun.mappings") / "measured" / f"{table}.json"
    return json.loads(path.read_text("utf-8"))


def releases_in(span: str) -> tuple[str, ...]:
    """How the tables name releases: `2.6.2`, `2.6.2-3.3.1`, or several of those with spaces."""
    ends = [(part.partition("-")[0], part.rpartition("-")[2]) for part in span.split()]
    return tuple(name for name in RELEASES if any(low <= name <= high for low, high in ends))


def releases_having(op: str) -> tuple[str, ...]:
    """Those that can run a legacy op, whether oprun has it or not."""
    return releases_in(measured("legacy_ops").get(op, ""))


def by_release(table: str, op: str) -> dict[str, dict[str, Any]]:
    """An op's fields in a measured table, oldest release first. One that lacks it is left out."""
    fields: dict[str, dict[str, Any]] = {release: {} for release in RELEASES}
    for field, by_span in measured(table).get(op, {}).items():
        for span, value in by_span.items():
            for release in releases_in(span):
                fields[release][field] = tuple(value) if isinstance(value, list) else value
    return {release: found for release, found in fields.items() if found}


@functools.cache
def declarations(op: str) -> dict[str, Declaration]:
    return {name: Declaration(**found) for name, found in by_release("declarations", op).items()}


@functools.cache
def rules() -> dict[str, list[Rule]]:
    """By legacy op. An op has several rules where releases gave its slots different names."""
    by_op: dict[str, list[Rule]] = {}
    for _, group in declared("RULES"):
        for rule in group:
            by_op.setdefault(rule.op, []).append(rule)
    mapped = {rule.kernel or rule.op for group in by_op.values() for rule in group}
    for name, kernel in kernels().items():
        if name not in mapped:
            by_op[name] = [Rule(name, forward=kernel.gradient_of)]
    return dict(sorted(by_op.items()))


@functools.cache
def signature_of(rule: Rule) -> Signature:
    kernel = kernels()[rule.kernel or rule.op]
    return Signature(
        rule, kernel, declarations((rule.runs_as or rule).op), declarations(rule.forward or rule.op)
    )


@functools.cache
def _signatures(op: str) -> list[Signature]:
    """A kernel's name stands for its first op, unless Paddle has another op of that name."""
    candidates = rules().get(op)
    if candidates is None and not releases_having(op):
        candidates = next((group for group in rules().values() if group[0].kernel == op), None)
    return list(map(signature_of, candidates or ()))


def has(op: str) -> bool:
    return bool(_signatures(op))


def signature(op: str, slots: Collection[str] = ()) -> Signature:
    """That of a legacy op or a kernel's name, given the input slots in use."""
    candidates = _signatures(op) if isinstance(op, str) else []
    if not candidates:
        raise unknown_name("op", op, rules())
    if len(candidates) == 1:
        return candidates[0]
    return next((each for each in candidates if each.takes(slots)), candidates[0])


def bind(op: str, inputs: Mapping[str, Any], attrs: Mapping[str, Any], **fields: Any) -> Call:
    """The call, valid or not. A slot that takes several tensors may be given a list."""
    found = signature(op, inputs)
    if not found.lists.isdisjoint(inputs):
        listed = {s: list(x) for s, x in inputs.items() if s in found.lists and _is_sequence(x)}
        inputs = {s: x for s, x in inputs.items() if s not in listed} | flatten(listed)
    return Call(op, inputs, attrs, found, **fields)


def bind_given(op: str, inputs: object, attrs: object, lod: object = None) -> Call:
    """From the arguments of the Python interface."""
    attrs = {} if attrs is None else attrs
    if not isinstance(inputs, _MAPPINGS):
        raise InputError(f"inputs must be a dict of arrays by slot, not {type(inputs).__name__}")
    if not isinstance(attrs, _MAPPINGS):
        raise InputError(f"attrs must be a dict of values by name, not {type(attrs).__name__}")
    if lod is None:
        return bind(op, inputs, attrs)
    if not isinstance(lod, _MAPPINGS):
        raise InputError(f"lod must be a dict of offsets by input, not {type(lod).__name__}")
    return bind(op, inputs, attrs, lod=lod)


def _is_sequence(value: object) -> bool:
    return type(value) in (list, tuple)


def mapped_if_valid(saved: Call) -> Call:
    """An op of a saved model, with its mapping if it has one that takes the call."""
    if saved.op not in rules() or not all(isinstance(name, str) for name in saved.writes or ()):
        return saved
    call = saved.replace(mapping=signature(saved.op, saved.inputs))
    known = {*call.signature.outputs, *call.signature.ignored_outputs}
    is_taken = known.issuperset(map(slot_of, call.writes or ())) and call.refusal is None
    return call if is_taken else saved


def call_of(op: str, sample: Sample) -> Call:
    """The call of `op` that maps to `sample`."""
    found = signature(op)
    inputs, attrs = found.to_legacy(flatten(sample.inputs)), found.to_legacy_attrs(sample.attrs)
    return Call(found.op, inputs, attrs, found, found.to_legacy(sample.lod))


def gradient(forward: Signature) -> Signature | None:
    if f"{forward.op}_grad" in rules():
        return signature(f"{forward.op}_grad")
    kernel = next((k for k in kernels().values() if k.gradient_of == forward.kernel.name), None)
    return signature(kernel.name) if kernel else None


def with_gradients(op: str) -> list[str]:
    """`op`, then its gradient and its double grad as far as it has them."""
    following = gradient(signature(op))
    return [op, *(with_gradients(following.op) if following else ())]


def forward_op(op: str) -> str:
    """The legacy op that a gradient or double grad belongs to; a forward op itself."""
    found = signature(op)
    return found.rule.forward or found.op


def ops_of(kernel: Kernel) -> list[str]:
    """The legacy ops that map to it."""
    return [op for op, group in rules().items() if (group[0].kernel or op) == kernel.name]


def names_of(op: str) -> list[str]:
    """The legacy ops that `op` stands for: itself, or all that map to it if it names a kernel."""
    kernel = signature(op).kernel
    return ops_of(kernel) if kernel.name == op else [op]
