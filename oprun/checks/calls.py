"""Calls made from a kernel's spec: random ones, benchmark workloads, and their backward calls."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from oprun import catalog
from oprun.checks.default_sample import default_sample
from oprun.devices.ref import Reference
from oprun.errors import InputError
from oprun.kernel import Kernel
from oprun.mapping import LegacyCall
from oprun.sampling import Alter, Draw, Sample, Workload, normal
from oprun.tensors import Array, DType, Meta, Shape

Forward = Callable[[LegacyCall], Mapping[str, Array]]


def backward(
    legacy: LegacyCall,
    upstream: Callable[[Shape, DType], Array],
    forward: Forward | None = None,
) -> LegacyCall | None:
    """The call of the op's gradient at this point, or None if it has none here.

    `upstream` makes the incoming gradient, and `forward` (`ref` by default) the outputs it reads.
    """
    rule, call = catalog.translate(legacy)
    grad_rule = catalog.gradient_rule(rule)
    if grad_rule is None:
        return None
    kernel = catalog.kernels()[grad_rule.kernel]
    if call.kernel.gradient_of is not None:
        # A double grad takes only what arrives at the gradient's output.
        known = {kernel.inputs[0]: upstream(*call.outputs[call.kernel.outputs[0]])}
    else:
        known = {name: array for name, array in call.inputs.items() if array is not None}
        if any(name in call.outputs for name in kernel.inputs):
            outputs = (forward or Reference().run)(legacy)
            known |= {rule.kernel_names[slot]: array for slot, array in outputs.items()}
        for name, meta in call.outputs.items():
            if f"{name}_grad" in kernel.inputs:
                known[f"{name}_grad"] = upstream(*meta)
    inputs = grad_rule.to_legacy({name: known[name] for name in kernel.inputs if name in known})
    grad_call = LegacyCall(grad_rule.op, inputs, legacy.attrs)
    if call.kernel.gradient_of is not None and not is_valid(grad_call):
        return None  # a double grad may exist for some attributes only
    return grad_call


def forward_kernel(kernel: Kernel) -> Kernel:
    """The kernel that a gradient or double grad belongs to; a forward kernel itself."""
    while kernel.gradient_of is not None:
        kernel = catalog.kernels()[kernel.gradient_of]
    return kernel


def forward_op(op: str) -> str:
    """The legacy op that a gradient or double grad belongs to; a forward op itself."""
    stem = op.removesuffix("_grad")
    kernel = forward_kernel(catalog.kernels()[catalog.rule(op).kernel]).name
    return stem if stem in catalog.names_of(kernel) else kernel


def ops_named(op: str) -> list[str]:
    """What `OP|all` stands for in a command that generates calls."""
    if op == "all":
        return [name for name in catalog.rules() if forward_op(name) == name]
    return [catalog.rule(op).op]


class Recipe(NamedTuple):
    """How a generated call is made. A gradient's inputs depend on each other; these do not."""

    origin: LegacyCall
    """The call itself or, if there is an `upstream`, the call whose gradient it is."""
    upstream: Array | None = None
    alter: Alter | None = None
    omitted: frozenset[str] = frozenset()
    """Optional inputs to leave out, by kernel name."""

    def call(self) -> LegacyCall:
        """Raises `InputError` if the origin is not a valid call."""
        upstream = self.upstream
        if upstream is None:
            return self.origin
        legacy = backward(self.origin, lambda shape, dtype: upstream)
        assert legacy is not None
        rule = catalog.rule(legacy.op)
        inputs = {rule.kernel_names[slot]: array for slot, array in legacy.inputs.items()}
        if self.alter is not None:
            inputs |= self.alter(inputs)
        kept = {name: array for name, array in inputs.items() if name not in self.omitted}
        return legacy._replace(inputs=rule.to_legacy(kept))


def upstream_meta(legacy: LegacyCall) -> Meta:
    """What the gradient that comes in to a forward call looks like."""
    _, call = catalog.translate(legacy)
    return call.outputs[call.kernel.outputs[0]]


def is_valid(legacy: LegacyCall) -> bool:
    try:
        catalog.translate(legacy)
    except InputError:
        return False
    return True


def random_calls(op: str, draw: Draw, dtype: DType | None = None) -> Iterator[LegacyCall]:
    """A valid call of a forward op, then of its gradient, then of its double grad."""
    return (legacy for _, legacy in random_recipes(op, draw, dtype))


def random_recipes(
    op: str, draw: Draw, dtype: DType | None = None
) -> Iterator[tuple[Recipe, LegacyCall]]:
    """`random_calls`, each with how it was made."""
    rule = catalog.rule(op)
    kernel = catalog.kernels()[rule.kernel]
    dtype = draw.pick("dtype", kernel.dtypes) if dtype is None else dtype
    sample = (kernel.sample or partial(default_sample, kernel))(draw, dtype)
    origin = catalog.legacy_call(op, sample)
    if draw.flag("omit defaults"):
        origin = without_defaults(origin)
    yield Recipe(origin), origin

    gradient = catalog.gradient(kernel)
    if gradient is None:
        return
    make_upstream = sample.upstream or draw.values
    alter = None if draw.smooth else sample.alter
    recipe = Recipe(origin, make_upstream(*upstream_meta(origin)), alter)
    omitted = frozenset(name for name in gradient.optional if draw.flag(f"omit {name}", 3))
    legacy = recipe._replace(omitted=omitted).call()
    if not omitted or is_valid(legacy):
        recipe = recipe._replace(omitted=omitted)
    else:
        legacy = recipe.call()
    yield recipe, legacy

    if (double := backward(legacy, make_upstream)) is not None:
        yield Recipe(double), double


def without_defaults(legacy: LegacyCall) -> LegacyCall:
    """The same call, naming only the attributes that it has to."""
    rule = catalog.rule(legacy.op)
    values = rule.to_legacy(rule.map_attrs(legacy.attrs))
    needed = [attr.name for attr in rule.attrs if values[attr.name] != attr.default]
    return legacy._replace(attrs={name: legacy.attrs[name] for name in needed})


def onednn_switches(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are on. They choose Paddle's kernel, so a report shows them."""
    return {name: attrs[name] for name in ("use_mkldnn", "use_onednn") if attrs.get(name)}


def workload_call(op: str, workload: Workload, dtype: DType) -> LegacyCall:
    """The forward call of a benchmark, on seeded normal values."""
    rule = catalog.rule(op)
    kernel = catalog.kernels()[rule.kernel]
    attrs = rule.map_attrs(rule.to_legacy(workload.attrs))
    givens = {"rng": np.random.default_rng(0), "shape": workload.shape, "dtype": dtype}
    inputs = kernel.invoke(kernel.workload_inputs, attrs | givens)
    return catalog.legacy_call(op, Sample(inputs, dict(workload.attrs)))


def seeded_backward(legacy: LegacyCall, forward: Forward | None = None) -> LegacyCall | None:
    """`backward` with a normal upstream gradient that is the same on every run."""
    rng = np.random.default_rng(1)
    return backward(legacy, lambda shape, dtype: normal(rng, shape, dtype), forward)
