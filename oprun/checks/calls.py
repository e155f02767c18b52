"""Calls made from a kernel's spec: random ones, benchmark workloads, and their backward calls."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from oprun import catalog
from oprun.devices.ref import Reference
from oprun.errors import InputError
from oprun.kernel import Kernel
from oprun.mapping import LegacyCall
from oprun.sampling import Draw, Sample, Workload, normal
from oprun.tensors import Array, DType, Shape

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
    if call.kernel.gradient_of is not None:
        try:
            catalog.translate(grad_call)
        except InputError:
            return None  # a double grad may exist for some attributes only
    return grad_call


def forward_kernel(kernel: Kernel) -> Kernel:
    """The kernel that a gradient or double grad belongs to; a forward kernel itself."""
    while kernel.gradient_of is not None:
        kernel = catalog.kernels()[kernel.gradient_of]
    return kernel


def random_calls(op: str, draw: Draw, dtype: DType | None = None) -> Iterator[LegacyCall]:
    """A valid call of a forward op, then of its gradient, then of its double grad."""
    kernel = catalog.kernels()[catalog.rule(op).kernel]
    if kernel.sample is None:
        raise InputError(f"the spec of {kernel.name} has no `sample` to generate calls with")
    dtype = draw.choice(kernel.dtypes) if dtype is None else dtype
    legacy: LegacyCall | None = catalog.legacy_call(op, kernel.sample(draw, dtype))
    while legacy is not None:
        yield legacy
        legacy = backward(legacy, draw.values)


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
